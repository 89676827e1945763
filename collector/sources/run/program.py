"""Starts the program, passes signals on to it, and ends as it ended."""

import errno
import os
import resource
import shutil
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NoReturn

import psutil

PASSED_ON = {
    signal.SIGALRM,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_HELD = {*PASSED_ON, signal.SIGCHLD}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


@contextmanager
def holding_signals() -> Iterator[None]:
    """Keeps signals for `wait_for_program`. Enter it before starting any thread."""
    signal.signal(signal.SIGCHLD, lambda *_: None)  # an ignored signal may not be kept
    signal.pthread_sigmask(signal.SIG_BLOCK, _HELD)
    try:
        yield
    finally:
        while late := signal.sigpending() & _HELD:  # these were meant for the program
            signal.sigwait(late)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _HELD)


def start_program(words: list[str], environment: Mapping[str, str]) -> int:
    """Starts the program with our files, terminal and process group, and returns its id."""
    try:
        return os.posix_spawnp(
            words[0], words, environment, setsigmask=(), setsigdef=_IGNORED_BY_PYTHON
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # It is a script with no #! line, which a shell would run.
    return start_program(["/bin/sh", shutil.which(words[0]) or words[0], *words[1:]], environment)


def wait_for_program(pid: int) -> int:
    """Returns the program's exit status, or the negative number of the signal that ended it."""
    while True:
        number, from_terminal = _next_signal()
        if number == signal.SIGCHLD:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        elif not from_terminal:  # which has sent it to the program too
            with suppress(PermissionError):  # as after sudo
                os.kill(pid, number)


def _next_signal() -> tuple[int, bool]:
    """Returns the next signal, and whether a key at the terminal sent it."""
    keys = (signal.SIGINT, signal.SIGQUIT)
    if sys.platform == "darwin":  # it does not tell the sender
        number = signal.sigwait(_HELD)
        return number, number in keys and os.isatty(0)
    received = signal.sigwaitinfo(_HELD)
    return received.si_signo, received.si_signo in keys and received.si_pid == 0


def is_programs_socket(address: tuple[str, int]) -> bool:
    """Returns whether the program, or a process that it started, has a socket at this address."""
    host, port = address
    spellings = {(host, port), (f"::ffff:{host}", port)}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(each.laddr in spellings for each in process.net_connections("tcp")):
                return True
    return False


def exit_like(status: int) -> NoReturn:
    """Ends this process with the status that `wait_for_program` returned."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # it would replace the program's own dump
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)  # a container's first process outlives that


def say(message: str) -> None:
    """Prints a line to standard error, unless that is closed."""
    with suppress(OSError):
        os.write(2, f"quotamark: {message}\n".encode(errors="replace"))
