"""Derives quotas, incidents and the ledger from what was recorded, one API and slice at a time."""

import logging
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, zip_longest
from math import inf

from django.db import transaction
from django.db.models import Count, F, Max, Q, QuerySet

from dashboard.catalog.admission import AT_RISK_SHARE
from dashboard.catalog.dimensions import Dimensions
from dashboard.catalog.limits import limits_of
from dashboard.core.grains import HOUR, MINUTE, QUARTER, ceil_to, floor_to
from dashboard.core.locks import installation_lock
from dashboard.core.period import overlapping
from dashboard.incidents.evidence import (
    due_incidents,
    gather_evidence,
    mark_evidence_stale,
    stale_incidents,
)
from dashboard.incidents.grouping import close_silent_incidents, derive_incidents
from dashboard.models import (
    Account,
    Api,
    DirtyRange,
    Incident,
    MinuteTotal,
    Quota,
    Series,
    Total,
    Usage,
)
from dashboard.quotas.counts import derive_peaks
from dashboard.quotas.falls import MARGIN_S, derive_falls, is_filling
from dashboard.quotas.gauge import read_gauges
from dashboard.quotas.identity import Scope, identify
from dashboard.quotas.joining import join_credentials
from dashboard.quotas.refusals import attribute_refusals
from dashboard.quotas.shared_counters import tell_counters_apart
from dashboard.quotas.state import derive_states

Stage = DirtyRange.Stage

RANGES_AT_ONCE = 20_000
SLICE_CALLS = 20_000
SLICE_BUCKETS = 3000  # quarter-hours with calls: about a month
SLICE_SERIES = {Stage.QUOTAS: 300, Stage.LEDGER: 3000}  # unless one account has more
TURN_S = 0.3  # for which an API's evidence is gathered before the next API's turn
EVIDENCE = "evidence"
# Gauges do not wait for this work, so each pauses for so many times as long as it last took.
PAUSES = {Stage.COUNTERS: 30, Stage.LEDGER: 10, EVIDENCE: 8}
MAX_PAUSE_S = 20
MAX_REST_S = 0.2  # after a turn, as gauges stand still meanwhile
EXTRA_TURNS = 3  # of a command, for what its own work has marked
RETRY_AFTER_S = 2  # for an API whose derivation failed
LATE_S = 5 * MINUTE  # older calls may change the windows that forecasts compare with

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
        due = Quota.objects.filter(api=api_id, due_at__lte=now, retired=False)
        live = Q(start__range=(now - LATE_S, now + LATE_S))
        # Under live traffic there is always a new range, and that is the worker's.
        waiting, turns = dirty.filter(~live | Q(start__lte=_latest_start(dirty.filter(live)))), 0
        while _guarded_turn(api_id, now, None) and turns < EXTRA_TURNS:
            if not (dirty.exists() or due.exists()):
                break
            turns += not (waiting.exists() or due.exists())


def _latest_start(ranges: QuerySet[DirtyRange]) -> float:
    return ranges.aggregate(at=Max("start"))["at"] or 0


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
    for stage in Stage:
        if pace is None or pace.allows(stage):
            began = time.monotonic()
            for alike, last in list(_next_ranges(api, ranges, stage, now)):
                if not (stage == Stage.LEDGER and pace and is_filling(api, alike[0].start, now)):
                    ranges += _derive_slice(dimensions, alike, last, now)
            if pace:
                pace.pause(stage, began)
    due = Quota.objects.filter(api=api, due_at__lte=now, retired=False).order_by("due_at")
    if accounts := list(due.values_list("account", flat=True)[: SLICE_SERIES[Stage.QUOTAS]]):
        scope = Scope(dimensions, _first_accounts(list(filter(None, accounts)), Stage.QUOTAS))
        derive_states(scope, identify(scope), inf, now)
    if pace is None:
        if not DirtyRange.objects.filter(api=api, start__lt=now - LATE_S).exists():
            for incident in stale_incidents(api):
                gather_evidence(dimensions, incident, now)
    elif pace.allows(EVIDENCE):
        began = time.monotonic()
        for incident in due_incidents(api, now):
            gather_evidence(dimensions, incident, now)
            if time.monotonic() > began + TURN_S:
                break
        pace.pause(EVIDENCE, began)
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
        reach_s = reach_s if stage == Stage.QUOTAS else 0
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
    start = floor_to(first, MINUTE)
    end = _slice_end(api, start, last)
    accounts: list[int] | None = None
    follow: list[DirtyRange] = []
    if stage == Stage.COUNTERS:
        join_credentials(dimensions, start, end)
        tell_counters_apart(dimensions, start, end)
    else:
        accounts, follow = _split_by_account(api, ranges)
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


def _split_by_account(
    api: Api, ranges: Sequence[DirtyRange]
) -> tuple[list[int] | None, list[DirtyRange]]:
    """Returns a slice of the accounts that have waited longest, and the ranges of the others."""
    stage, everyone = Stage(ranges[0].stage), []
    if any(one.accounts is None for one in ranges):
        if not Series.objects.filter(api=api)[SLICE_SERIES[stage] :].exists():
            return None, []
        everyone = list(Account.objects.filter(api=api).values_list("pk", flat=True))
    waiting = [(one, everyone if one.accounts is None else one.accounts) for one in ranges]
    queue = list(dict.fromkeys(pk for _, ids in waiting for pk in ids))
    taken = set(_first_accounts(queue, stage))
    if len(taken) < len(queue) and stage == Stage.QUOTAS:
        # Half of each slice goes to those at risk, whose alerts cannot wait for a long queue.
        at_risk = _accounts_at_risk(api, ranges[0].start)
        mixed = zip_longest([pk for pk in queue if pk in at_risk], queue)
        taken = set(_first_accounts([pk for pair in mixed for pk in pair if pk], stage))
    return sorted(taken), [
        DirtyRange(
            api=api,
            stage=stage,
            start=one.start,
            end=one.end,
            accounts=left,
            recorded_at=one.recorded_at,
        )
        for one, ids in waiting
        if (left := [pk for pk in ids if pk not in taken])
    ]


def _accounts_at_risk(api: Api, since: float) -> set[int | None]:
    """Returns those that were refused or used much of a quota since about then."""
    hour = floor_to(since, HOUR)
    usage = Usage.objects.filter(api=api, grain=HOUR, at__in=(hour, hour + HOUR))
    risky = usage.filter(Q(refused__gt=0) | Q(peak__gte=AT_RISK_SHARE))
    return set(risky.values_list("account", flat=True).distinct())


def _first_accounts(account_ids: Sequence[int], stage: Stage) -> list[int]:
    """Returns as many of them as have the series of one slice."""
    first = list(dict.fromkeys(account_ids))[: SLICE_SERIES[stage]]
    if len(first) < 2:
        return first
    series = Series.objects.filter(account__in=first).values_list("account").annotate(Count("pk"))
    sizes = dict(series)
    totals = list(accumulate(sizes.get(pk, 0) for pk in first))
    return first[: max(1, bisect_right(totals, SLICE_SERIES[stage]))]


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
