"""Derives quotas, incidents and the ledger from what was recorded, one API and slice at a time."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from django.db import transaction
from django.db.models import Max, Q, QuerySet

from dashboard.catalog.dimensions import Dimensions
from dashboard.core.grains import MINUTE, floor_to
from dashboard.core.locks import installation_lock
from dashboard.incidents.evidence import (
    due_incidents,
    gather_evidence,
    mark_evidence_stale,
    stale_incidents,
)
from dashboard.incidents.grouping import close_silent_incidents, derive_incidents
from dashboard.models import (
    Api,
    DirtyRange,
    Incident,
    Quota,
)
from dashboard.ops.slices import (
    LATE_S,
    SLICE_SERIES,
    Stage,
    first_accounts,
    next_ranges,
    slice_end,
    split_by_account,
)
from dashboard.quotas.counts import derive_peaks
from dashboard.quotas.falls import MARGIN_S, derive_falls, is_filling
from dashboard.quotas.gauge import read_gauges
from dashboard.quotas.identity import Scope, identify
from dashboard.quotas.joining import join_credentials
from dashboard.quotas.refusals import attribute_refusals
from dashboard.quotas.shared_counters import tell_counters_apart
from dashboard.quotas.state import derive_states

RANGES_AT_ONCE = 20_000
EVIDENCE_TURN_S = 0.3  # for which an API's evidence is gathered before the next API's turn
EVIDENCE = "evidence"
# Gauges do not wait for this work, so each pauses for so many times as long as it last took.
PAUSES = {Stage.COUNTERS: 30, Stage.LEDGER: 10, EVIDENCE: 8}
MAX_PAUSE_S = 20
MAX_REST_S = 0.2  # after a turn, as gauges stand still meanwhile
EXTRA_TURNS = 3  # of a command, for what its own work has marked
RETRY_AFTER_S = 2  # for an API whose derivation failed

log = logging.getLogger(__name__)


@dataclass
class _Pace:
    """When an API next gets a turn, on the monotonic clock."""

    turn_at: float = 0
    work_at: dict[str, float] = field(default_factory=dict)  # by the keys of `PAUSES`
    last_error: str = ""

    def allows(self, work: str) -> bool:
        return time.monotonic() >= self.work_at.get(work, 0)

    def pause(self, work: str, began: float) -> None:
        ended = time.monotonic()
        self.work_at[work] = ended + min(MAX_PAUSE_S, PAUSES.get(work, 0) * (ended - began))


class Deriver:
    """The worker's job: it gives each API that has work a bounded turn."""

    def __init__(self) -> None:
        self._paces: dict[int, _Pace] = {}

    def __call__(self, now: float) -> None:
        began = time.monotonic()
        close_silent_incidents(now)
        for api_id in _apis_with_work(now):
            pace = self._paces.setdefault(api_id, _Pace())
            if pace.turn_at <= (turn_began := time.monotonic()):
                done = _guarded_turn(api_id, now + turn_began - began, pace)
                # It rests for as long as it worked, so that it never starves the recorder.
                ended = time.monotonic()
                rest_s = min(ended - turn_began, MAX_REST_S) if done else RETRY_AFTER_S
                pace.turn_at = ended + rest_s


def derive_all(now: float) -> None:
    """Derives everything that is out of date, for a command that cannot wait for a worker."""
    close_silent_incidents(now)
    for api_id in _apis_with_work(now):
        dirty = DirtyRange.objects.filter(api=api_id).order_by("pk")
        due = _due(now).filter(api=api_id)
        live = Q(start__range=(now - LATE_S, now + LATE_S))
        # Under live traffic there is always a new range, and that is the worker's.
        waiting, turns = dirty.filter(~live | Q(start__lte=_latest_start(dirty.filter(live)))), 0
        while _guarded_turn(api_id, now, None) and turns < EXTRA_TURNS:
            if not (dirty.exists() or due.exists()):
                break
            turns += not (waiting.exists() or due.exists())


def _due(now: float) -> QuerySet[Quota]:
    return Quota.objects.filter(due_at__lte=now, retired=False)


def _latest_start(ranges: QuerySet[DirtyRange]) -> float:
    return ranges.aggregate(at=Max("start"))["at"] or 0


def _apis_with_work(now: float) -> list[int]:
    dirty = DirtyRange.objects.values_list("api", flat=True).distinct()
    due = _due(now).values_list("api", flat=True)
    stale = Incident.objects.filter(evidence_stale=True).values_list("api", flat=True)
    return sorted({*dirty, *due.distinct(), *stale.distinct()})


def _guarded_turn(api_id: int, now: float, pace: _Pace | None) -> bool:
    """Returns whether the turn went well. One API's error must cost the others nothing."""
    try:
        # Settings are read inside the lock, so no work with an older limit can come after this.
        with installation_lock(f"derive-{api_id}"):
            _turn(api_id, now, pace)
    except Exception as error:
        # In an outage this raises too, and then the worker waits for the database.
        Api.objects.filter(pk=api_id).update(deriving_failed_at=now)
        if pace is None or repr(error) != pace.last_error:
            log.exception("The quotas and incidents of API %s could not be derived", api_id)
        if pace:
            pace.last_error = repr(error)
        return False
    return True


def _turn(api_id: int, now: float, pace: _Pace | None) -> None:
    """Derives the live calls and one slice of the backlog in each stage, then what is due."""
    # An edit marks its range after it is stored, so ranges are read before settings.
    ranges = list(DirtyRange.objects.filter(api=api_id).order_by("pk")[:RANGES_AT_ONCE])
    if (api := Api.objects.filter(pk=api_id).first()) is None:
        DirtyRange.objects.filter(api=api_id).delete()
        return
    dimensions = Dimensions(api)
    for stage in Stage:
        if pace is None or pace.allows(stage):
            began = time.monotonic()
            for alike, last in list(next_ranges(api, ranges, stage, now)):
                if not (stage == Stage.LEDGER and pace and is_filling(api, alike[0].start, now)):
                    ranges += _derive_slice(dimensions, alike, last, now)
            if pace:
                pace.pause(stage, began)
    due = _due(now).filter(api=api).order_by("due_at")
    if accounts := list(due.values_list("account", flat=True)[: SLICE_SERIES[Stage.QUOTAS]]):
        scope = Scope(dimensions, first_accounts(list(filter(None, accounts)), Stage.QUOTAS))
        derive_states(scope, identify(scope), inf, now)
    if pace is None:
        if not DirtyRange.objects.filter(api=api, start__lt=now - LATE_S).exists():
            for incident in stale_incidents(api):
                gather_evidence(dimensions, incident, now)
    elif pace.allows(EVIDENCE):
        began = time.monotonic()
        for incident in due_incidents(api, now):
            gather_evidence(dimensions, incident, now)
            if time.monotonic() > began + EVIDENCE_TURN_S:
                break
        pace.pause(EVIDENCE, began)
    if api.deriving_failed_at:
        Api.objects.filter(pk=api_id).update(deriving_failed_at=None)


def _derive_slice(
    dimensions: Dimensions, ranges: Sequence[DirtyRange], last: float, now: float
) -> list[DirtyRange]:
    """Derives the first slice of some ranges up to `last`, and returns the ranges that follow."""
    api, stage, first = dimensions.api, ranges[0].stage, ranges[0].start
    start = floor_to(first, MINUTE)
    end = slice_end(api, start, last)
    accounts: list[int] | None = None
    follow: list[DirtyRange] = []
    if stage == Stage.COUNTERS:
        join_credentials(dimensions, start, end)
        tell_counters_apart(dimensions, start, end)
    else:
        accounts, follow = split_by_account(api, ranges)
        scope = Scope(dimensions, accounts)
        if stage == Stage.QUOTAS:
            _derive_quotas(scope, first, end, now)
            ledger = {"stage": Stage.LEDGER, "start": first - MARGIN_S, "end": end - 1}
            follow.append(DirtyRange(api=api, accounts=accounts, **ledger))
        else:
            derive_falls(dimensions, read_gauges(dimensions, scope.rows, now), start, end, now)
        mark_evidence_stale(scope.rows, start, end)
    if end <= last:
        rest = {"stage": stage, "start": end, "end": max(one.end for one in ranges)}
        follow.append(DirtyRange(api=api, accounts=accounts, **rest))
    with transaction.atomic():
        DirtyRange.objects.filter(pk__in=[one.pk for one in ranges]).delete()
        return DirtyRange.objects.bulk_create(follow)


def _derive_quotas(scope: Scope, first: float, end: int, now: float) -> None:
    api, start = scope.api, floor_to(first, MINUTE)
    if start < max(now, api.last_call_at or 0) - LATE_S or not api.history_stamp:
        api.history_stamp = time.time_ns()
        Api.objects.filter(pk=api.pk).update(history_stamp=api.history_stamp)
    derive_peaks(scope, start, end, now)
    quotas = identify(scope)
    changed_from = attribute_refusals(scope, quotas, start, end, now)
    derive_incidents(scope, quotas, changed_from, end, now)
    derive_states(scope, quotas, first, now)
