"""Derives quotas, incidents and the ledger from what was recorded, one API and slice at a time."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from django.db import transaction
from django.db.models import F, Max

from dashboard.catalog.dimensions import Dimensions
from dashboard.catalog.limits import limits_of
from dashboard.core.grains import MINUTE, QUARTER, ceil_to, floor_to
from dashboard.core.locks import installation_lock
from dashboard.core.period import overlapping
from dashboard.incidents.evidence import due_incidents, gather_evidence, mark_evidence_stale
from dashboard.incidents.grouping import close_silent_incidents, derive_incidents
from dashboard.models import Api, DirtyRange, Incident, MinuteTotal, Quota, Series, Total
from dashboard.quotas.counts import derive_peaks
from dashboard.quotas.falls import MARGIN_S, derive_falls, is_filling
from dashboard.quotas.gauge import read_gauges
from dashboard.quotas.identity import Scope, identify
from dashboard.quotas.joining import join_credentials
from dashboard.quotas.refusals import attribute_refusals
from dashboard.quotas.shared_counters import tell_counters_apart
from dashboard.quotas.state import derive_states

RANGES_AT_ONCE = 20_000
SLICE_CALLS = 20_000
SLICE_BUCKETS = 3000  # quarter-hours with calls: about a month
TURN_S = 0.5  # for which an API's evidence is gathered before the next API's turn
LEDGER_PAUSE = 10  # times as long as its last slice took
MAX_REST_S = 0.2  # after a turn, as gauges stand still meanwhile
LIVE_TURNS = 3
RETRY_AFTER_S = 2  # for an API whose derivation failed
LATE_S = 5 * MINUTE  # older calls may change the windows that forecasts compare with

log = logging.getLogger(__name__)


@dataclass
class _Pace:
    """When an API next gets a turn, on the monotonic clock."""

    turn_at: float = 0
    ledger_at: float = 0
    last_error: str = ""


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
        dirty, turns = DirtyRange.objects.filter(api=api_id), 0
        # Under live traffic there is always a new range, and that is the worker's.
        while _guarded_turn(api_id, now, None) and dirty.exists() and turns < LIVE_TURNS:
            turns += not dirty.exclude(start__range=(now - LATE_S, now + LATE_S)).exists()


def _apis_with_work(now: float) -> list[int]:
    dirty = DirtyRange.objects.values_list("api", flat=True).distinct()
    due = Quota.objects.filter(due_at__lte=now, retired=False).values_list("api", flat=True)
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
    for stage in DirtyRange.Stage:
        if stage == DirtyRange.Stage.LEDGER and pace and time.monotonic() < pace.ledger_at:
            continue
        began = time.monotonic()
        for alike, last in list(_next_ranges(api, ranges, stage, now)):
            if stage == DirtyRange.Stage.LEDGER and pace and is_filling(api, alike[0].start, now):
                continue
            ranges += _derive_slice(dimensions, alike, last, now)
        if stage == DirtyRange.Stage.LEDGER and pace:
            pace.ledger_at = time.monotonic() + LEDGER_PAUSE * (time.monotonic() - began)
    due = Quota.objects.filter(api=api, due_at__lte=now, retired=False)
    if accounts := set(due.values_list("account", flat=True)):
        scope = Scope(dimensions, filter(None, accounts))
        derive_states(scope, identify(scope), now)
    until = time.monotonic() + TURN_S if pace else inf
    is_behind = not pace and DirtyRange.objects.filter(api=api, start__lt=now - LATE_S).exists()
    for incident in [] if is_behind else due_incidents(api, now, paced=bool(pace)):
        gather_evidence(dimensions, incident, now)
        if time.monotonic() > until:
            break
    if api.deriving_failed_at:
        Api.objects.filter(pk=api_id).update(deriving_failed_at=None)


def _next_ranges(
    api: Api, ranges: Sequence[DirtyRange], stage: str, now: float
) -> Iterator[tuple[list[DirtyRange], float]]:
    """Yields the live ranges and then the oldest others, with how far their effect reaches."""
    own = [one for one in ranges if one.stage == stage]
    live = [one for one in own if abs(one.start - now) <= LATE_S]
    backlog = [one for one in own if abs(one.start - now) > LATE_S]
    for group, reach_s in ((live, 2 * LATE_S), (backlog, _longest_window_s(api) if backlog else 0)):
        # A late call changes what follows it for up to a window. Ledger ranges hold that already.
        reach_s = reach_s if stage == DirtyRange.Stage.QUOTAS else 0
        for first in _joined(group, reach_s)[:1]:
            end = max(one.end for one in first)
            yield first, max(end, min(api.last_call_at or 0, end + reach_s))


def _joined(ranges: Sequence[DirtyRange], reach_s: float) -> list[list[DirtyRange]]:
    return overlapping(ranges, lambda one: (one.start, max(one.start, one.end + reach_s) + MINUTE))


def _derive_slice(
    dimensions: Dimensions, ranges: Sequence[DirtyRange], last: float, now: float
) -> list[DirtyRange]:
    """Derives the first slice of some ranges up to `last`, and returns the ranges that follow."""
    api, stage, first = dimensions.api, ranges[0].stage, ranges[0].start
    everyone = any(one.accounts is None for one in ranges)
    accounts = None if everyone else sorted({pk for one in ranges for pk in one.accounts or ()})
    start = floor_to(first, MINUTE)
    end = _slice_end(api, start, last)
    if stage == DirtyRange.Stage.QUOTAS:
        join_credentials(dimensions, start, end)
    scope = Scope(dimensions, accounts)
    follow = []
    if stage == DirtyRange.Stage.QUOTAS:
        _derive_quotas(scope, start, end, now)
        follow.append(
            DirtyRange(stage=DirtyRange.Stage.LEDGER, start=first - MARGIN_S, end=end - 1)
        )
    else:
        derive_falls(dimensions, read_gauges(dimensions, scope.rows, now), start, end, now)
    mark_evidence_stale(api, start, end)
    if end <= last:
        follow.append(DirtyRange(stage=stage, start=end, end=max(one.end for one in ranges)))
    for one in follow:
        one.api, one.accounts = api, accounts
    with transaction.atomic():
        DirtyRange.objects.filter(pk__in=[one.pk for one in ranges]).delete()
        return DirtyRange.objects.bulk_create(follow)


def _derive_quotas(scope: Scope, start: int, end: int, now: float) -> None:
    api = scope.api
    if start < max(now, api.last_call_at or 0) - LATE_S or not api.history_stamp:
        api.history_stamp = time.time_ns()
        Api.objects.filter(pk=api.pk).update(history_stamp=api.history_stamp)
    tell_counters_apart(scope.dimensions, start, end)
    derive_peaks(scope, start, end, now)
    quotas = identify(scope)
    changed_from = attribute_refusals(scope, quotas, start, end, now)
    derive_incidents(scope, quotas, changed_from, end, now)
    derive_states(scope, quotas, now)


def _longest_window_s(api: Api) -> float:
    series = Series.objects.filter(api=api)
    seen = series.aggregate(stated=Max("window_s"), open=Max(F("reset_at") - F("read_at")))
    windows = [limit.window_s for limit in limits_of(api).values()]
    return float(max([*windows, *(length or 0 for length in seen.values())])) + QUARTER


def _slice_end(api: Api, start: int, last: float) -> int:
    """Returns the minute before which a slice from `start` holds a bounded number of calls."""
    end, calls = floor_to(last, MINUTE) + MINUTE, 0
    quarters = Total.objects.filter(api=api, grain=QUARTER, at__gt=start - QUARTER, at__lt=end)
    rows = quarters.order_by("at").values_list("at", "calls")[: SLICE_BUCKETS + 1]
    for n, (at, in_quarter) in enumerate(rows):
        calls += in_quarter
        if n and (calls > SLICE_CALLS or n == SLICE_BUCKETS):
            return int(at)
        if calls > SLICE_CALLS:  # one quarter-hour alone is too much
            return _minutes_end(api, start, min(end, ceil_to(start + 1, QUARTER)))
    return end


def _minutes_end(api: Api, start: int, end: int) -> int:
    minutes = MinuteTotal.objects.filter(api=api, at__gte=start, at__lt=end).order_by("at")
    calls = 0
    for n, (at, in_minute) in enumerate(minutes.values_list("at", "calls")):
        calls += in_minute
        if n and calls > SLICE_CALLS:
            return int(at)
    return end
