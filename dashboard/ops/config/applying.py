"""Applies a configuration file: all of it, or none of it if it has a mistake."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from django.db import transaction

from dashboard.installation import publish_settings
from dashboard.models import Api, Change
from dashboard.ops.config.alerts import apply_channel, apply_public_url, apply_thresholds
from dashboard.ops.config.apis import apply_api, apply_limit, apply_response_rule
from dashboard.ops.config.document import ConfigError, Table, dotted
from dashboard.ops.config.exporting import stored_config
from dashboard.ops.config.forward_proxy import apply_forward_proxy
from dashboard.ops.config.polls import apply_poll
from dashboard.ops.config.prices import apply_price
from dashboard.ops.config.teams import apply_team
from dashboard.users.audit import logged_as

WHO = "quotamark config"


class Applied(NamedTuple):
    changes: list[Change]
    warnings: list[str]


def apply_config(document: Table, now: float, *, dry_run: bool = False) -> Applied:
    """Applies a file and returns its changes, or raises ConfigError with every mistake."""
    with logged_as(WHO), transaction.atomic():
        run = _Run(now)
        run.apply(document)
        if run.mistakes:
            raise ConfigError(*dict.fromkeys(run.mistakes))
        transaction.set_rollback(dry_run)
    if run.changes and not dry_run:  # this cannot be taken back
        publish_settings()
    return Applied(run.changes, run.warnings)


class _Run:
    """One pass over a file, which gathers its changes and its mistakes."""

    def __init__(self, now: float) -> None:
        self.now = now
        self.mistakes: list[str] = []
        self.warnings: list[str] = []
        self.changes: list[Change] = []

    def apply(self, document: Table) -> None:
        with self._one_setting():
            self.warnings += [f"public_url: {text}" for text in apply_public_url(document)]
        for table in self._named(document, "teams"):
            with self._one_setting():
                apply_team(table)
        for table in self._named(document, "prices"):
            with self._one_setting():
                apply_price(table)
        base_urls = dict(Api.objects.values_list("slug", "base_url"))
        for table in self._named(document, "apis"):
            with self._one_setting():
                self._warn(table, apply_api(table))
            if api := Api.objects.filter(slug=table.name.lower()).first():
                self._apply_parts(table, api, moved=api.base_url != base_urls.get(api.slug))
        with self._one_setting():  # after the APIs, which its certificate names
            table = document.table("forward_proxy")
            self._warn(table, apply_forward_proxy(table))
        for table in self._named(document, "channels"):
            with self._one_setting():
                apply_channel(table, self.now)

    def _apply_parts(self, table: Table, api: Api, *, moved: bool) -> None:
        for limit in self._named(table, "limits"):
            with self._one_setting():
                self._warn(table, apply_limit(limit, api))
        for rule in self._named(table, "response_rules"):
            with self._one_setting():
                apply_response_rule(rule, api)
        for poll in self._named(table, "polls"):
            with self._one_setting():
                apply_poll(poll, api, self.now, api_moved=moved)
        with self._noting_mistakes():
            thresholds = table.table("thresholds")
            with self._one_setting():
                apply_thresholds(thresholds, api)
            for quota in thresholds.named("quotas"):
                with self._one_setting():
                    apply_thresholds(quota, api, quota.name)

    def _warn(self, table: Table, warnings: list[str]) -> None:
        self.warnings += [f"{dotted(*table.path)}: {warning}" for warning in warnings]

    def _named(self, table: Table, key: str) -> list[Table]:
        with self._noting_mistakes():
            return table.named(key)
        return []

    @contextmanager
    def _noting_mistakes(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.mistakes += error.args

    @contextmanager
    def _one_setting(self) -> Iterator[None]:
        """Undoes a block that changes no setting, as saving also retries polls and channels."""
        logged = Change.objects.filter(who=WHO).order_by("pk")
        with self._noting_mistakes(), transaction.atomic():
            latest = logged.values_list("pk", flat=True).last() or 0
            yield
            changes = list(logged.filter(pk__gt=latest))
            self.changes += changes
            transaction.set_rollback(not changes)


def left_out(document: Table) -> list[str]:
    """Returns the keys of the stored settings that a file does not mention."""
    mentioned = {_plain(path) for path in _setting_paths(document)}
    missing = [
        path for path in _setting_paths(Table((), stored_config())) if _plain(path) not in mentioned
    ]
    return [dotted(*path) for path in missing if len(path) == 2 or path[:2] not in missing]


def _plain(path: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip().lower() for name in path)


def _setting_paths(document: Table) -> Iterator[tuple[str, ...]]:
    for api in document.named("apis"):
        thresholds = api.table("thresholds")
        own = [thresholds] if thresholds.values.keys() - {"quotas"} else []
        named = [one for key in ("limits", "response_rules", "polls") for one in api.named(key)]
        parts = [*named, *own, *thresholds.named("quotas")]
        yield from (table.path for table in (api, *parts))
    for key in ("teams", "prices", "channels"):
        yield from (table.path for table in document.named(key))
