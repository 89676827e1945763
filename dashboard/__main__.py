"""The entry point of `quotamark`."""

import sys


def main() -> None:
    # Each child process imports this module again, and the proxy's must not load Django.
    if sys.argv[1:2] == ["run"]:  # nor does its program wait for Django
        from dashboard.ops.running import main as run_command

        run_command(sys.argv[2:])
    from dashboard.management.cli import run

    run(sys.argv[1:])


if __name__ == "__main__":
    main()
