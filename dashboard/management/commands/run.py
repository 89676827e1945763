from django.core.management import CommandParser

from dashboard.management.base import QuotamarkCommand
from dashboard.ops import running


class Command(QuotamarkCommand):
    """`run` for `manage.py`. `quotamark run` starts without Django."""

    help = running.HELP
    migrates_first = False

    def add_arguments(self, parser: CommandParser) -> None:
        running.add_arguments(parser)

    def run_from_argv(self, argv: list[str]) -> None:
        running.main(argv[2:])
