"""The proxy, which forwards calls untouched and spools what it saw."""

from collector.sources.proxy.server import run_proxy

__all__ = ["run_proxy"]
