"""`quotamark`, which is `manage.py` with a short list of commands and one-line errors."""

import os
import sys
import traceback
from difflib import get_close_matches
from importlib.metadata import version

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, execute_from_command_line
from django.db import DatabaseError

from dashboard.ops.processes import loading

COMMANDS = {
    "serve": "run the proxy, the pages and the background jobs",
    "run": "run any program unchanged, and record its API calls",
    "demo": "the same on throw-away data, with stand-in APIs under live traffic",
    "api": "add an API, name its endpoints, or declare a limit",
    "import": "record HAR files and access logs",
    "follow": "record an access log as it grows",
    "explain": "say what a response means, storing nothing",
    "key": "make a key for a program",
    "certificate": "print the certificate of the forward proxy's authority",
    "poll": "ask an API for its quotas at intervals",
    "status": "show every quota now",
    "incidents": "list incidents, with who spent each quota",
    "report": "write a usage report",
    "mcp": "answer an assistant's questions over MCP",
    "user": "invite someone, or reset a password",
    "config": "export the configuration as a file, or apply one",
    "collect": "run the proxy alone",
    "web": "run the pages alone",
    "work": "run the background jobs alone",
    "backup": "copy all stored data into one file",
    "restore": "load a backup",
    "doctor": "check the installation",
}
FROM_DJANGO = ("changepassword", "check", "createsuperuser", "makemigrations", "migrate", "shell")
NEED_NO_DATABASE = ("demo", "explain")  # so that a wrong URL does not stop them
USAGE = "usage: quotamark [-h] [--version] COMMAND ..."
HELP = """{usage}

A dashboard for API rate limits.

positional arguments:
  COMMAND
{commands}

options:
  -h, --help  show this help message and exit
  --version   show program's version number and exit"""

# These come of the input or the machine. Any other is a bug, and keeps its traceback.
_EXPECTED = (CommandError, ImproperlyConfigured, OSError, DatabaseError, UnicodeEncodeError)


def run(words: list[str]) -> None:
    name, *arguments = words or ["help"]
    if name in ("help", "-h", "--help"):
        commands = "\n".join(f"    {each:<13}{summary}" for each, summary in COMMANDS.items())
        print(HELP.format(usage=USAGE, commands=commands))
    elif name == "--version":
        print(version("quotamark"))
    elif name in (*COMMANDS, *FROM_DJANGO):
        _execute(name, arguments)
    else:
        meant = get_close_matches(name.lower(), COMMANDS, 1)
        hint = f"Did you mean {meant[0]}?" if meant else "See quotamark --help."
        print(
            f"{USAGE}\nquotamark: error: There is no command named {name}. {hint}", file=sys.stderr
        )
        sys.exit(2)


def _execute(name: str, arguments: list[str]) -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    if name in NEED_NO_DATABASE:
        os.environ.pop("QUOTAMARK_DATABASE_URL", None)
    try:
        with loading():
            django.setup()
        if name == "shell":  # which, like our own commands, finds the database migrated
            from dashboard.ops.schema import migrate

            migrate()
        # With --traceback, Django leaves a CommandError for us to print.
        execute_from_command_line(["quotamark", name, "--traceback", *arguments])
    except BrokenPipeError:  # as in `quotamark report | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if isinstance(error, _EXPECTED):
            print(f"quotamark: {_cause(error)}", file=sys.stderr)
        else:
            traceback.print_exc()
        # To a monitor, 1 and 2 are verdicts on the quotas, and 3 is that there is none.
        sys.exit(3 if name == "status" and "--check" in arguments else 1)


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeEncodeError):
        return "A letter cannot be read or written. Set the terminal and the locale to UTF-8."
    if isinstance(error, OSError) and error.filename:
        if str(error.filename).startswith(("http:/", "https:/")):
            return "That is a URL. Download the file first, and give its path."
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, DatabaseError):
        return f"the database: {' '.join(str(error).split())}"
    return str(error)
