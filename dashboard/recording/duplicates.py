"""Counts a call once when both a hook and a span report it.

The two reports are paired one to one, by the span's id or else by their client. The hook's tells
more, so a span waits for it while any hook runs. A hook's call that comes after its span was
recorded is the one that is skipped. The calls of `run` and the forward proxy pair as a hook's do.
"""

import hashlib
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from urllib.parse import unquote

import msgspec
from django.db import transaction
from django.db.models import F

from collector.call import Call, OpenCalls
from collector.hook.quotamark_hook.describing.credentials import TOKEN
from dashboard.catalog.admission import QUERY_NAMES
from dashboard.core.bulk import insert
from dashboard.core.grains import DAY
from dashboard.models import Api, ClientFeed, HeldSpan, SpanFeed, UnpairedCall
from dashboard.recording.once import SPANS_KNOWN_S

HOLD_S = 10  # a hook reports, or tries again, every five seconds at least
RELEASED_AT_ONCE = 10_000
MAX_APART_S = 5  # between the starts of two reports of one call
ROUNDING_S = 0.002  # Node tells the time in whole milliseconds
UNTIMED_S = 1  # how long a call is taken to last when its report does not say
NEIGHBOURS = 20  # the reports on each side of a call's start that are compared with it
MAX_SPAN_FEEDS = 2000  # those seen last are kept

_START = attrgetter("start")


def hold_spans(api: Api, calls: Sequence[Call], now: float) -> list[Call]:
    """Hold the spans while any hook runs, whatever its name, and return the other calls."""
    if not any(call.source == "span" for call in calls):
        return list(calls)
    hooks = ClientFeed.objects.filter(source="hook", seen_at__gt=now - DAY)
    is_hooked = hooks.filter(live_until__gt=F("seen_at")).exists()
    others, held = [], []
    for call in calls:
        if call.source == "span" and call.own_started_at and is_hooked:
            encoded = msgspec.msgpack.encode(call)
            held.append((api.pk, call.client, call.own_started_at, now + HOLD_S, encoded))
        else:
            others.append(call)
    insert(HeldSpan, ("api_id", "client", "start", "due_at", "encoded"), held)
    return others


def extend_hold(open_calls: OpenCalls, now: float) -> None:
    """Go on holding the spans that may be of calls which a hook has yet to report."""
    spans = HeldSpan.objects.filter(client=open_calls.client)
    spans.filter(start__gte=open_calls.since - MAX_APART_S).update(due_at=now + HOLD_S)


def release_spans(api: Api, due_at: float) -> list[Call]:
    """Return the spans that are due by a time, and hold them no longer."""
    due = HeldSpan.objects.filter(api=api, due_at__lte=due_at).order_by("pk")
    spans = list(due[:RELEASED_AT_ONCE])
    _delete(HeldSpan, [span.pk for span in spans])
    return [msgspec.msgpack.decode(span.encoded, type=Call) for span in spans]


def skip_duplicates(api: Api, calls: Sequence[Call], now: float) -> list[Call]:
    """Return the calls that the other of the two sources has not reported already."""
    kept = [call for call in calls if call.own_started_at is None]
    for source, other in (("hook", "span"), ("span", "hook")):
        reported = [c for c in calls if _side(c) == source and c.own_started_at is not None]
        if not reported:
            continue
        new, skipped = _pair(api, reported, other, now)
        kept += new
        if source == "span":
            _note_spans(api, new, skipped, now)
    return kept


def _side(call: Call) -> str:
    return "span" if call.source == "span" else "hook"


def _pair(api: Api, calls: Sequence[Call], other: str, now: float) -> tuple[list[Call], list[Call]]:
    """Return the calls that `other` has no report of, and those that it has."""
    reports = sorted(((_report(call), call) for call in calls), key=lambda pair: pair[0].start)
    times = reports[0][0].start - MAX_APART_S, reports[-1][0].start + MAX_APART_S
    stored = UnpairedCall.objects.filter(api=api, source=other, start__range=times)
    waiting: dict[tuple[int, int | None], list[UnpairedCall]] = defaultdict(list)
    by_span: dict[int | None, list[UnpairedCall]] = defaultdict(list)
    for row in stored.order_by("start"):
        waiting[row.caller, row.path].append(row)
        by_span[row.span_id].append(row)
    new, skipped, paired, unpaired = [], [], [], []
    for report, call in reports:
        paths = [report.path, None] if report.path is not None else [path for _, path in waiting]
        near = (row for p in paths for row in _overlapping(waiting.get((report.caller, p)), report))
        traced = _overlapping(by_span.get(report.span_id), report) if report.span_id else []
        # Calls that are made inside one span may all carry its id, so the path must agree too.
        same = [row for row in traced if row.path == report.path or None in (row.path, report.path)]
        if twin := min(same or near, key=lambda row: abs(row.start - report.start), default=None):
            waiting[twin.caller, twin.path].remove(twin)
            by_span[twin.span_id].remove(twin)
            paired.append(twin.pk)
            skipped.append(call)
        else:
            keys = report.caller, report.path, report.span_id
            unpaired.append((_side(call), *keys, report.start, report.end))
            new.append(call)
    _delete(UnpairedCall, paired)
    insert(
        UnpairedCall,
        ("api_id", "expires_at", "source", "caller", "path", "span_id", "start", "end"),
        ((api.pk, int(now) + SPANS_KNOWN_S, *row) for row in unpaired),
    )
    return new, skipped


def _report(call: Call) -> UnpairedCall:
    start = call.own_started_at or call.started_at
    path = unquote(call.path)
    # A hook knows the call's credential, so it may hide a part of the path that a span shows.
    is_whole = TOKEN not in path and not call.gen_ai
    return UnpairedCall(
        caller=_digest(f"{call.method.upper()} {call.client}"),
        path=_digest(path) if is_whole else None,
        span_id=call.span_id,
        start=start,
        end=start + (call.headers_s or call.total_s or UNTIMED_S),
    )


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8], signed=True)


def _overlapping(rows: list[UnpairedCall] | None, report: UnpairedCall) -> list[UnpairedCall]:
    if not rows:
        return []
    middle = bisect(rows, report.start, key=_START)
    return [
        row
        for row in rows[max(0, middle - NEIGHBOURS) : middle + NEIGHBOURS]
        if abs(row.start - report.start) <= MAX_APART_S
        and max(row.start, report.start) <= min(row.end, report.end) + ROUNDING_S
    ]


def _delete(model: type[HeldSpan] | type[UnpairedCall], ids: list[int]) -> None:
    for offset in range(0, len(ids), QUERY_NAMES):
        model.objects.filter(pk__in=ids[offset : offset + QUERY_NAMES]).delete()


def _note_spans(api: Api, new: Sequence[Call], skipped: Sequence[Call], now: float) -> None:
    """Note for the pages whose spans were recorded or skipped, and what they leave unknown."""
    times: dict[str, dict[str, float]] = defaultdict(lambda: {"seen_at": now})
    for call in new:
        times[call.client]["recorded_at"] = now
        if call.readings:
            times[call.client]["headers_at"] = now
        if call.sampled:
            times[call.client]["sampled_at"] = now
    for call in skipped:
        times[call.client]["hooked_at"] = now
    # Afterwards, since the intake locks those rows in an order of its own.
    transaction.on_commit(lambda: _count_skipped(skipped, now), robust=True)
    for client in list(times)[:MAX_SPAN_FEEDS]:
        if SpanFeed.objects.update_or_create(times[client], api=api, client=client)[1]:
            latest = SpanFeed.objects.filter(api=api).order_by("-seen_at", "-pk")
            SpanFeed.objects.filter(pk__in=latest.values("pk")[MAX_SPAN_FEEDS:]).delete()


def _count_skipped(spans: Sequence[Call], now: float) -> None:
    for client, count in Counter(span.client for span in spans).items():
        feed, _ = ClientFeed.objects.get_or_create({"seen_at": now}, source="span", client=client)
        ClientFeed.objects.filter(pk=feed.pk).update(hooked=F("hooked") + count)
