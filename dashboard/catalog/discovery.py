"""Finds the API that a URL belongs to, for calls that did not come through the proxy."""

import ipaddress
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from urllib.parse import unquote, urlsplit

from django.db import transaction

from collector.exchange import Exchange
from collector.providers import GENERAL, PROVIDERS, find_provider
from collector.reading import read_call
from collector.settings import KEY_PREFIX, WatchedApi
from dashboard.models import Api
from dashboard.users.audit import log_added

RESERVED_SLUGS = ("healthz",)  # the proxy's own path
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_USUAL_BASE_URLS = frozenset(provider.base_url for provider in PROVIDERS.values())


def split_origin(url: str) -> tuple[str, str]:
    """Returns the origin in one spelling, with no user name or password, and the path."""
    parts = urlsplit(url)
    host = (
        parts.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS.get(parts.scheme, ""))
    )
    return f"{parts.scheme}://{host}", parts.path


class ApiFinder:
    """Looks up stored APIs by URL."""

    def __init__(self) -> None:
        self._bases: dict[str, list[tuple[str, Api]]] = {}
        stored = Api.objects.order_by("pk").prefetch_related("response_rules")
        apis = sorted(stored, key=lambda api: -len(api.base_url))
        rules = (rule for api in apis for rule in api.watched().rules)
        self.rule_headers = sorted({name for rule in rules for name in rule.headers})
        for api in apis:
            for url in {api.base_url, api.real_base_url}:  # a hook sends the one with no secret
                origin, path = split_origin(url)
                self._bases.setdefault(origin, []).append((f"{path}/", api))
        # A provider's host is one API, though a few of its paths, such as OAuth's, lie elsewhere.
        for api in apis:
            if api.base_url in _USUAL_BASE_URLS:
                self._bases[split_origin(api.base_url)[0]].append(("/", api))

    def find(self, url: str) -> Api | None:
        """Returns the API with the longest base URL above the URL, else its host's usual one."""
        origin, path = split_origin(url)
        return next(
            (api for base, api in self._bases.get(origin, ()) if f"{path}/".startswith(base)), None
        )

    def on_host(self, url: str, provider: str) -> Api | None:
        """Returns an API on a URL's host, in either scheme. One of that provider comes first."""
        rest = url.partition("://")[2]
        origins = (split_origin(f"{scheme}://{rest}")[0] for scheme in ("https", "http"))
        apis = [api for origin in origins for _, api in self._bases.get(origin, ())]
        return max(apis, key=lambda api: api.provider.name == provider, default=None)


@dataclass(frozen=True, slots=True)
class OwnProxy:
    """Recognises the URLs of our own proxy, which has recorded those calls itself."""

    slugs: Collection[str]  # of the APIs that it forwards to
    web_host: str  # where the pages are reached, which is its machine too
    port: int | None  # None where it is not known

    def is_called_by(self, url: str) -> bool:
        origin, path = split_origin(url)
        name, port = _split_host(origin.partition("://")[2])
        is_near = _is_loopback(name) or name == _split_host(self.web_host)[0]
        is_its_port = port == str(self.port)
        if path.startswith(f"/{KEY_PREFIX}") or (is_near and is_its_port):
            return True
        return self.names_an_api(url) and (is_near or is_its_port or "@" in _first_segment(path))

    def names_an_api(self, url: str) -> bool:
        """Returns whether a URL has an API's slug where the proxy looks for one."""
        origin, path = split_origin(url)
        label, _, domain = _split_host(origin.partition("://")[2])[0].partition(".")
        slug = label if domain == "localhost" else _first_segment(path).partition("@")[0]
        return slug in self.slugs


def _first_segment(path: str) -> str:
    return unquote(path[1:].partition("/")[0])


def _split_host(host: str) -> tuple[str, str]:
    name, _, port = host.rpartition(":")
    return (name, port) if port.isdigit() else (host, "")


def _is_loopback(name: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(name.strip("[]")).is_loopback
    return f".{name}".endswith(".localhost")


def guess_api(url: str) -> WatchedApi:
    """Returns the API that a URL's host would become. The host stands in for its slug."""
    origin, _ = split_origin(url)
    host = origin.partition("://")[2]
    provider = find_provider(host) or GENERAL
    base_url = provider.base_url or origin
    on_its_host = split_origin(base_url)[0] == origin
    return WatchedApi(host, base_url if on_its_host else origin, provider.name)


def shows_limits(exchange: Exchange, guess: WatchedApi) -> bool:
    """Returns whether a call went to a known provider, reports a quota or was refused."""
    if guess.provider != GENERAL.name:
        return True
    call = read_call(exchange, guess, b"")
    return bool(
        call.provider != GENERAL.name or call.readings or (call.failure and call.failure.kind)
    )


@transaction.atomic
def add_found_api(base_url: str, provider_name: str) -> Api:
    """Adds an API that was seen in traffic. The proxy forwards to it once an admin says so."""
    if known := Api.objects.filter(base_url=base_url).first():
        return known
    taken = {*RESERVED_SLUGS, *Api.objects.values_list("slug", flat=True)}
    host = re.sub(r"^(api|www)\.", "", urlsplit(base_url).netloc)
    stem = re.sub(r"[^a-z0-9]+", "-", host)[:56].strip("-") or "api"
    own_host = not PROVIDERS[provider_name].base_url
    slugs = [stem] if own_host else [provider_name, stem]
    slug = next((slug for slug in slugs if slug not in taken), None) or next(
        f"{stem}-{n}" for n in count(2) if f"{stem}-{n}" not in taken
    )
    api = Api.objects.create(
        slug=slug, base_url=base_url, provider_name=provider_name, proxied=False
    )
    log_added(api)
    return api
