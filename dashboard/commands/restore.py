"""Load a backup into this installation's database, be it SQLite or PostgreSQL."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dashboard.commands.common import say
from dashboard.operations.backup import restore
from dashboard.processes.supervisor import nothing_running
from dashboard.storage.installation import publish_settings
from dashboard.storage.secret_key import secret_key_fits


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--replace", action="store_true", help="discard the data that is there")
    parser.add_argument("file", type=Path)


def run(options: Namespace) -> None:
    with nothing_running():
        restore(options.file, replace=options.replace)
    publish_settings()
    say(f"Restored {options.file}.")
    if not secret_key_fits():
        say(
            "It was made with another secret key. Put that secret.key in the data folder, or enter"
            " the credentials of polls and channels again."
        )
