"""The audit log, which says who changed which setting, from what to what.

A request or a command says who is acting with `logged_as`. Code that changes a setting does so
inside `log_change`. A new kind of setting needs a case in `_describe`, which lists what may be
shown of it.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256

from django.contrib.auth.models import User
from django.db.models import Model
from django.http import HttpRequest, HttpResponse

from collector.settings import ResponseRule
from dashboard.core.formatting import count, describe_window
from dashboard.core.secrets import variable_of
from dashboard.models import (
    Account,
    Api,
    Change,
    Channel,
    Client,
    DeclaredLimit,
    ForwardProxy,
    Installation,
    Key,
    Name,
    Poll,
    Price,
    Role,
    Route,
    SavedReport,
    SignOn,
    Silence,
    StoredResponseRule,
    Team,
    Thresholds,
    Upload,
)

FieldValues = dict[str, object]

_actor: ContextVar[str | None] = ContextVar("actor", default=None)


@dataclass(frozen=True, slots=True)
class RouteList:
    """An API's routes of one origin. They are replaced together, so they are one setting."""

    slug: str
    origin: str


@dataclass(frozen=True, slots=True, repr=False)
class _Hidden:
    """A secret, which can be compared but is never shown."""

    stored: str

    def __str__(self) -> str:
        return self.stored if variable_of(self.stored) else "(secret)"


@contextmanager
def logged_as(who: str) -> Iterator[None]:
    """Logs the block's changes under a name. What quotamark does by itself is not logged."""
    token = _actor.set(who)
    try:
        yield
    finally:
        _actor.reset(token)


class AuditMiddleware:
    """Logs a request's changes under the name of whoever is signed in."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if request.method != "POST" or not request.user.is_authenticated:
            return self._get_response(request)
        with logged_as(request.user.get_username()):
            return self._get_response(request)


@contextmanager
def log_change(*settings: Model | RouteList) -> Iterator[None]:
    """Logs a line for each of the settings that the block adds, changes or removes."""
    before = [_read(setting) for setting in settings]
    yield
    for setting, old in zip(settings, before, strict=True):
        _write(old, _read(setting))


def log_added(row: Model) -> None:
    """Logs a row that was just created."""
    _write(None, _read(row))


def _read(setting: Model | RouteList) -> tuple[str, FieldValues] | None:
    """Describes a setting as it is stored, since a form may have changed it in memory."""
    if _actor.get() is None:
        return None
    if isinstance(setting, RouteList):
        return _describe_routes(setting)
    stored = setting._meta.model._default_manager.filter(pk=setting.pk).first()
    return _describe(stored) if stored else None


def _write(old: tuple[str, FieldValues] | None, new: tuple[str, FieldValues] | None) -> None:
    before, after = old[1] if old else {}, new[1] if new else {}
    pairs = {name: (_plain(before.get(name)), _plain(after.get(name))) for name in before | after}
    fields = [(name, str(was), str(now)) for name, (was, now) in pairs.items() if was != now]
    if (described := new or old) and (fields or not (old and new)):
        Change.objects.create(
            at=time.time(),
            who=str(_actor.get()),
            action="changed" if old and new else "added" if new else "removed",
            thing=described[0],
            fields=fields,
        )


def _plain(value: object) -> str | _Hidden:
    match value:
        case None | False | _Hidden(""):
            return ""
        case _Hidden():
            return value
        case True:
            return "yes"
        case float():
            return f"{value:.15g}"
        case dict():
            return ", ".join(f"{name} = {_plain(part)}" for name, part in sorted(value.items()))
        case list():
            return ", ".join(map(str, value))
        case _:
            return str(value)


def _describe(row: Model) -> tuple[str, FieldValues]:
    """Returns what the log calls a row, and its settings in words."""
    match row:
        case Api():
            return f"API {row.slug}", {
                "base URL": row.base_url,
                "secret in the base URL": _Hidden(row.secret_base_url),
                "provider": row.provider_name,
                "plan": row.plan,
                "proxy": "forwards to it" if row.proxied else "does not forward to it",
                "state": "archived" if row.archived else "watched",
            }
        case DeclaredLimit():
            return _title("limit", row.quota, row.api), _limit_values(row)
        case StoredResponseRule():
            names = [name for name in ResponseRule.__struct_fields__ if name != "window_s"]
            window = row.window_s and describe_window(row.window_s)
            return _title("response rule", row.name, row.api), _fields(row, *names[1:]) | {
                "window": window
            }
        case Name():
            joined_to = row.joined_to if isinstance(row, Account) else None
            return _title(row._meta.model_name or "", row.name, row.api), {
                "label": row.label,
                "critical": isinstance(row, Client) and row.critical,
                "merged into": row.merged_into and row.merged_into.name,
                "joined to": joined_to and joined_to.name,
            }
        case Team():
            return _title("team", row.name), _fields(row, "clients")
        case Price():
            rates = {field.name: getattr(row, field.name) for field in row._meta.fields[2:]}
            return _title("price of", row.model), {
                name.replace("_", " "): rate for name, rate in rates.items()
            }
        case Poll():
            return _title("poll", row.name, row.api), {
                **_fields(row, "name", "kind"),
                **{name.replace("_", " "): value for name, value in row.options.items()},
                "credential": _Hidden(row.credential),
                "sent to": row.origin,
                "every": row.every_s and f"{row.every_s:.15g} s",
            }
        case Thresholds():
            return _title("thresholds", row.quota, row.api), {
                "quota": row.quota,
                "near the limit at (%)": row.near_percent,
                "refusals before a warning": row.refusals,
                "minutes of refusals before critical": row.critical_minutes,
                "failed calls before a warning (%)": row.error_percent,
                "minutes before firing": row.hold_minutes,
                "minutes before resolving": row.keep_minutes,
            }
        case Silence():
            return _title("silence", row.quota, row.api), {
                "alert": row.get_rule_display() or "all",
                "until": f"{datetime.fromtimestamp(row.ends_at, UTC):%Y-%m-%d %H:%M:%S} UTC",
                "reason": row.reason,
            }
        case Channel():
            mail = ("recipients", "sender", "host", "port", "security", "username")
            return _title("channel", row.name), {
                **_fields(row, "name", "type", *(mail if row.type == row.Type.EMAIL else ())),
                "URL": _Hidden(row.url),
                "secret": _Hidden(row.secret),
                "sends": "critical alerts" if row.critical_only else "all alerts",
                "APIs": row.apis or "all",
                "team": row.team,
            }
        case SavedReport():
            return _title("saved report", row.name), {
                **_fields(row, "name", "schedule", "channel", "recipients", "formats"),
                **row.query,
            }
        case Key():
            use = "read" if row.reads else "run a collector" if row.collects else "send calls"
            return _title("key", row.name), {"it may": use}
        case Installation():
            return "address of the pages", {"public URL": row.public_url}
        case ForwardProxy():
            return "forward proxy", {
                "state": "on" if row.enabled else "off",
                "tunnels to": row.tunnel_hosts,
                "certificate for": row.certified_hosts,
                "authority's key": _Hidden(row.sealed_key),
            }
        case Upload():
            return "file import", {}
        case SignOn():
            return "single sign-on", {
                **_fields(row, "issuer", "allowed"),
                "client ID": row.client_id,
                "client secret": _Hidden(row.client_secret),
                "role of a newcomer": row.role,
                "groups": row.groups,
            }
        case User():
            return f"person {row.username}", {
                "role": Role.of(row),
                "state": "active" if row.is_active else "deactivated",
                "password": row.has_usable_password() and _Hidden(row.password),
            }
    raise TypeError(f"The audit log cannot describe a {type(row).__name__}.")


def _limit_values(limit: DeclaredLimit) -> FieldValues:
    by_clock = not limit.sliding or limit.zone != "UTC"
    return {
        "size": limit.typed_size,
        "team": limit.team,
        "window": f"{describe_window(limit.window_s)}{', sliding' if limit.sliding else ''}",
        "endpoints": "all" if limit.endpoints == "*" else limit.endpoints,
        "counted for": f"{'each account' if limit.per_account else 'all accounts together'}"
        f"{' and each endpoint' if limit.per_endpoint else ''}",
        "resets": by_clock and f"at {limit.reset_time:%H:%M} {limit.zone}",
        "day of the month": limit.reset_day != 1 and limit.reset_day,
    }


def _describe_routes(routes: RouteList) -> tuple[str, FieldValues] | None:
    rows = Route.objects.filter(api__slug=routes.slug, origin=routes.origin).order_by("pk")
    templates = list(rows.values_list("template", flat=True))
    if not templates or routes.origin == Route.Origin.LEARNED:
        return None
    if routes.origin == Route.Origin.RULE:
        return f"routes of {routes.slug}", {"routes": templates}
    version = sha256(", ".join(templates).encode()).hexdigest()[:6]
    summary = f"{count(len(templates), 'route')} (version {version})"
    return f"OpenAPI description of {routes.slug}", {"routes": summary}


def _title(noun: str, name: str, api: Api | None = None) -> str:
    quoted = f'"{name}"' if " " in name else name
    return f"{noun} {quoted}".strip() + (f" of {api.slug}" if api else "")


def _fields(row: Model, *names: str) -> FieldValues:
    return {name.replace("_", " "): getattr(row, name) for name in names}
