"""One run, from starting its proxy to printing its summary."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import msgspec
import uvloop
from yarl import URL

from collector.hook.quotamark_hook.describing.headers import rule_headers
from collector.hook.quotamark_hook.sender import BatchSender, Target
from collector.settings import APIS_PATH, WatchedApi
from collector.sources.proxy.environment import outbound_proxy
from collector.sources.proxy.problems import ProxyError
from collector.sources.proxy.server import allow_many_connections, serving
from collector.sources.run.hooks import RUN_URL_VARIABLE, serve_hooks
from collector.sources.run.policy import RunPolicy
from collector.sources.run.program import holding_signals, say, start_program, wait_for_program
from collector.sources.run.reporting import MakeSender, RunReporter
from collector.sources.run.scope import Scope
from collector.sources.run.summary import Summary
from collector.sources.run.trust import Trust
from collector.sources.run.variables import has_ambiguous_proxy, proxy_variables

LIST_WAIT_S = 5  # for a remote installation's APIs, before the program starts
REMOTE_WAIT_S = 10  # for it to take the last calls
GRACE_S = 1  # for calls still in flight when the program has ended
TURN_S = 0.0005  # the longest that another thread keeps the proxy's waiting


@dataclass(frozen=True, slots=True)
class Destination:
    """The installation that a run reports to."""

    apis: Sequence[WatchedApi]
    make_sender: MakeSender
    wait_s: float  # for the last calls to be delivered


def remote_destination(url: str, key: str, client: str | None) -> Destination:
    target = Target.parse(url, key, client)
    request = Request(target.url + APIS_PATH)
    request.add_unredirected_header("Authorization", f"Bearer {target.key}")
    apis: list[WatchedApi] = []
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=LIST_WAIT_S) as answer:
            apis = msgspec.json.decode(answer.read(), type=list[WatchedApi])
    except (OSError, msgspec.DecodeError) as error:
        if isinstance(error, HTTPError) and error.code == 401:
            raise ValueError(
                f"{target.url} refused QUOTAMARK_KEY. Make one with: quotamark key add NAME"
            ) from None
        say(f"{target.url} did not list its APIs ({error}), so only known providers are read.")
    return Destination(apis, partial(BatchSender, target), REMOTE_WAIT_S)


def run_watched(words: list[str], find_destination: Callable[[], Destination]) -> int:
    """Runs the program, whether or not it can be watched, and returns its exit status."""
    environment = dict(os.environ)
    _log_plainly()
    status: int = -signal.SIGINT
    with suppress(KeyboardInterrupt), ExitStack() as ending, holding_signals():
        try:
            if RUN_URL_VARIABLE in environment:
                say("The run that started this one records its calls, under its own name.")
            else:
                environment |= ending.enter_context(_watching(find_destination))
        except Exception as error:
            say(f"The program runs unwatched. {error}")
        try:
            pid = start_program(words, environment)
        except OSError as error:
            say(f"{words[0]}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126
        allow_many_connections()  # only now, as the program would inherit the limit
        status = wait_for_program(pid)
    return status


@contextmanager
def _watching(find_destination: Callable[[], Destination]) -> Iterator[dict[str, str]]:
    """Yields the program's new variables. At the end it delivers the calls, and sums them up."""
    try:
        for scheme in ("http", "https"):
            outbound_proxy(URL(f"{scheme}://api.invalid"))
    except ProxyError:
        raise ValueError("Its outbound proxy is not an HTTP proxy.") from None
    sys.setswitchinterval(TURN_S)
    destination, summary, token = find_destination(), Summary(), secrets.token_hex(16)
    scope = Scope(destination.apis)
    rule_headers.update(scope.rule_headers)
    reporter = RunReporter(destination.make_sender, scope, summary)
    with (
        tempfile.TemporaryDirectory(prefix="quotamark-", ignore_cleanup_errors=True) as name,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        trust, port = Trust(os.environ, Path(name)), listener.getsockname()[1]
        variables = proxy_variables(os.environ, scope, port, token, trust.java_store)
        variables |= trust.variables | serve_hooks(reporter, token, scope.rule_headers)
        with _proxy(listener, RunPolicy(token, scope, trust, reporter, summary)):
            yield variables
        for line in summary.lines():
            say(line)
        if has_ambiguous_proxy(os.environ):
            say("Plain HTTP was not read, as HTTP_PROXY is set and http_proxy is not.")
        if lost := reporter.finish(destination.wait_s):
            say(f"Calls that could not be delivered: {lost:,}")


@contextmanager
def _proxy(listener: socket.socket, policy: RunPolicy) -> Iterator[None]:
    """Serves the listener from a thread, as the main one waits for signals."""
    started: Future[None] = Future()
    stopped: Future[None] = Future()

    async def serve() -> None:
        async with serving(listener, policy, forward=policy, grace_s=GRACE_S):
            started.set_result(None)
            await asyncio.wrap_future(stopped)

    def run() -> None:
        try:
            uvloop.run(serve())
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    started.result()
    try:
        yield
    finally:
        stopped.set_result(None)
        thread.join(2 * GRACE_S)  # a slow name lookup is not waited for


def _log_plainly() -> None:
    """Makes warnings plain lines, also once Django has set up its own logging."""
    for name in ("collector", "quotamark_hook"):
        logging.getLogger(name).addHandler(logging.StreamHandler())
        logging.getLogger(name).propagate = False
