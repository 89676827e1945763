"""Make a key for a program. It is printed once, and only its hash is kept."""

import time
from argparse import ArgumentParser, Namespace

from dashboard.commands.common import valid
from dashboard.setup.keys import KeyForm


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_subparsers(required=True, metavar="ACTION").add_parser(
        "add", help="make a key"
    )
    add.add_argument("name")
    add.add_argument(
        "--read", dest="reads", action="store_true", help="for reading, not for sending calls"
    )


def run(options: Namespace) -> None:
    print(valid(KeyForm(vars(options))).save(time.time()))
