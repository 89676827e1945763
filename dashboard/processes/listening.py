"""Opens the two ports. They stay open while a process restarts, so callers wait and do not fail."""

import errno
import ipaddress
import os
import socket
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.core.management import CommandError

BACKLOG_CONNECTIONS = 2048


@dataclass(frozen=True)
class Ports:
    host: str
    web: socket.socket
    proxy: socket.socket

    def __str__(self) -> str:
        return f"Pages  {self.web_url}\nProxy  {self.proxy_url}"

    @property
    def beyond_loopback(self) -> bool:
        return not ipaddress.ip_address(self.proxy.getsockname()[0]).is_loopback

    @property
    def url_host(self) -> str:
        if ipaddress.ip_address(self.web.getsockname()[0]).is_unspecified:
            return "[::1]" if self.web.family == socket.AF_INET6 else "127.0.0.1"
        return f"[{self.host}]" if ":" in self.host else self.host

    @property
    def web_url(self) -> str:
        return f"http://{self.url_host}:{self.web.getsockname()[1]}"

    @property
    def proxy_url(self) -> str:
        return f"http://{self.url_host}:{self.proxy.getsockname()[1]}"


def add_port_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="default: this machine only")
    parser.add_argument("--port", type=_port, default=8000, help="of the pages (default: 8000)")
    parser.add_argument("--proxy-port", type=_port, default=8001, help="default: 8001")


@contextmanager
def listen(host: str, port: int, proxy_port: int) -> Iterator[Ports]:
    with _open(host, port, "--port") as web, _open(host, proxy_port, "--proxy-port") as proxy:
        yield Ports(host, web, proxy)


def _open(host: str, port: int, option: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG_CONNECTIONS)
    except OSError as fault:
        if fault.errno == errno.EADDRINUSE:
            raise CommandError(
                f"Port {port} is already in use. Choose another with {option}."
            ) from None
        cause = os.strerror(fault.errno) if fault.errno and fault.errno > 0 else "no such host"
        raise CommandError(f"Cannot listen on {host}, port {port}: {cause}.") from None


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError(f"{text} is not a port from 0 to 65535.")
    return int(text)
