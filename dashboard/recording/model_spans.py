"""Counts a call once when it has nested spans: an instrumentation's, an SDK's and an HTTP one.

Whichever comes first is recorded, and the others are skipped. The innermost span that has tokens
gives the call its model and tokens. So none waits, however long a stream keeps them apart.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
from django.db.models import F, Q
from django.db.models.functions import Coalesce
from msgspec.structs import replace

from collector.call import Call, Tokens
from dashboard.catalog.admission import QUERY_NAMES
from dashboard.core.bulk import insert, save_fields
from dashboard.core.grains import GRAINS, floor_to
from dashboard.models import Api, DirtyRange, ModelCallSpans, StoredCall, Usage
from dashboard.recording.duplicates import MAX_APART_S, NEIGHBOURS, ROUNDING_S
from dashboard.recording.model_usage import write_model_usage
from dashboard.recording.once import SPANS_KNOWN_S
from dashboard.recording.placed import TOKEN_COLUMNS, PlacedCall, token_counts


class NestedSpan(NamedTuple):
    """A span's place in its trace."""

    id: int | None
    parent_id: int | None
    gen_ai: bool
    failed: bool
    start: float
    end: float

    def may_hold(self, inner: "NestedSpan") -> bool:
        """Returns whether both may tell of one attempt. A success has no failure inside it."""
        return self.gen_ai and (self.failed or not inner.failed)

    def is_parent_of(self, inner: "NestedSpan") -> bool:
        return inner.parent_id == self.id and self.may_hold(inner)

    def surrounds(self, inner: "NestedSpan") -> bool:
        """Returns whether a span that has yet to come may lie between the two."""
        within = self.start - ROUNDING_S <= inner.start and inner.end <= self.end + ROUNDING_S
        return within and inner.parent_id not in (None, self.parent_id) and self.may_hold(inner)


class ModelUse(NamedTuple):
    """What a span says that a call used, under the names that `Call` has for it."""

    model: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None


class Nest(msgspec.Struct, array_like=True, eq=False):
    """The spans of one call, starting with the one that was recorded."""

    spans: list[NestedSpan]
    use: ModelUse  # as it is recorded

    def has_place_for(self, span: NestedSpan) -> bool:
        """Returns whether the span is not another attempt, beside one that the call has."""
        if span.gen_ai:
            return not any(one.gen_ai and one.parent_id == span.parent_id for one in self.spans)
        return all(one.gen_ai for one in self.spans)


class Correction(NamedTuple):
    """A span that says more of a recorded call, dated as that call is."""

    span: Call
    recorded: ModelUse


class _Trace:
    """The calls of one trace, by what a span can find its own with."""

    def __init__(self) -> None:
        self._by_id: dict[int | None, list[tuple[NestedSpan, Nest]]] = defaultdict(list)
        self._by_parent: dict[int | None, list[tuple[NestedSpan, Nest]]] = defaultdict(list)
        self._by_kind: dict[bool, list[tuple[NestedSpan, Nest]]] = defaultdict(list)

    def add(self, span: NestedSpan, nest: Nest) -> None:
        self._by_id[span.id].append((span, nest))
        self._by_parent[span.parent_id].append((span, nest))
        self._by_kind[span.gen_ai].append((span, nest))

    def nest_of(self, span: NestedSpan) -> Nest | None:
        """Returns the call that a span is of. Of several attempts, that is the last."""
        related = [
            *(pair for pair in self._by_id[span.parent_id] if pair[0].is_parent_of(span)),
            *(pair for pair in self._by_parent[span.id] if span.is_parent_of(pair[0])),
        ]
        free = [pair for pair in related if pair[1].has_place_for(span)] or self._around(span)
        found = max(free, key=lambda pair: (pair[0].gen_ai, pair[0].start), default=None)
        return found[1] if found else None

    def _around(self, span: NestedSpan) -> Iterator[tuple[NestedSpan, Nest]]:
        """Yields the spans of the other kind that its times alone tie it to."""
        for other, nest in islice(reversed(self._by_kind[not span.gen_ai]), NEIGHBOURS):
            is_alone = len(nest.spans) == 1
            if is_alone and (span.surrounds(other) or other.surrounds(span)):
                yield other, nest


def pair_model_spans(
    api: Api, calls: Sequence[Call], now: float
) -> tuple[Sequence[Call], list[Correction]]:
    """Returns the calls to record, and what other spans add to those or to earlier ones."""
    nested = [call for call in calls if call.trace_id is not None]
    if not nested:
        return calls, []
    kept = [call for call in calls if call.trace_id is None]
    traces, stored = _load(api, nested)
    changed: dict[Nest, int | None] = {}
    corrections: dict[Nest, Correction] = {}
    # The innermost go first, since they know most: an HTTP span has the status and headers.
    for call in sorted(nested, key=lambda one: (one.gen_ai, -one.started_at, one.total_s or 0)):
        times = call.started_at, call.started_at + (call.total_s or 0)
        span = NestedSpan(call.identity, call.parent_id, call.gen_ai, bool(call.failure), *times)
        use = ModelUse(call.model, call.tokens, call.cost)
        if (nest := traces[call.trace_id].nest_of(span)) is None:
            nest = Nest([], use)
            kept.append(call)
        elif call.gen_ai and _knows_more(span, use, nest):
            recorded = corrections[nest].recorded if nest in corrections else nest.use
            corrections[nest] = Correction(replace(call, started_at=nest.spans[0].start), recorded)
            nest.use = use
        nest.spans.append(span)
        traces[call.trace_id].add(span, nest)
        changed[nest] = call.trace_id
    _save(api, changed, stored, now)
    return kept, list(corrections.values())


def _knows_more(span: NestedSpan, use: ModelUse, nest: Nest) -> bool:
    if nest.use.tokens is None:
        return use.tokens is not None or nest.use.model is None
    is_inner = any(one.id == span.parent_id for one in nest.spans)
    return is_inner and use.cost is not None and use != nest.use


def _load(api: Api, calls: Sequence[Call]) -> tuple[dict[int | None, _Trace], dict[Nest, int]]:
    """Returns the traces of some spans, and the row of each call in them."""
    traces: dict[int | None, _Trace] = defaultdict(_Trace)
    stored = {}
    ids, since = list({one.trace_id or 0 for one in calls}), min(one.started_at for one in calls)
    rows = ModelCallSpans.objects.filter(api=api, ended_at__gte=since - MAX_APART_S)
    for offset in range(0, len(ids), QUERY_NAMES):
        for row in rows.filter(trace_id__in=ids[offset : offset + QUERY_NAMES]).order_by("pk"):
            nest = msgspec.msgpack.decode(row.encoded, type=Nest)
            stored[nest] = row.pk
            for span in nest.spans:
                traces[row.trace_id].add(span, nest)
    return traces, stored


def _save(api: Api, traces: dict[Nest, int | None], stored: dict[Nest, int], now: float) -> None:
    old = [stored[nest] for nest in traces if nest in stored]
    for offset in range(0, len(old), QUERY_NAMES):
        ModelCallSpans.objects.filter(pk__in=old[offset : offset + QUERY_NAMES]).delete()
    expires_at, encode = int(now) + SPANS_KNOWN_S, msgspec.msgpack.encode
    insert(
        ModelCallSpans,
        ("api_id", "trace_id", "ended_at", "encoded", "expires_at"),
        (
            (api.pk, trace_id, max(one.end for one in nest.spans), encode(nest), expires_at)
            for nest, trace_id in traces.items()
        ),
    )


def add_model_spans(api: Api, corrections: Sequence[Correction], now: int) -> None:
    """Gives recorded spans their models and tokens. A hook's call has them already."""
    before: list[PlacedCall] = []
    after: list[PlacedCall] = []
    changed = []
    for (span, recorded), row in _with_rows(api, corrections):
        ids = row.endpoint_id, row.client_id, row.account_id
        unit = row.cost_unit or (None if row.outcome else span.cost_unit)
        for placed, call in (
            (before, replace(span, **recorded._asdict(), cost_unit=row.cost_unit)),
            (after, replace(span, cost_unit=unit)),
        ):
            placed.append(PlacedCall(call, *ids, [], row.outcome, None, None, False))
        amounts = dict(zip(TOKEN_COLUMNS, token_counts(span), strict=True), cost=span.cost)
        more = {
            name: (amount or 0) - (getattr(row, name) or 0)
            for name, amount in amounts.items()
            if (amount, getattr(row, name)) != (None, None)
        }
        uncosted = bool(unit and span.cost is None) - bool(row.cost_unit and row.cost is None)
        _add_to_usage(row, unit, more | {"uncosted": uncosted})
        for name, value in {**amounts, "model": span.model, "cost_unit": unit}.items():
            setattr(row, name, value)
        changed.append(row)
    if changed:
        save_fields(StoredCall, ("model", "cost", "cost_unit", *TOKEN_COLUMNS), changed)
        write_model_usage(api, before, now, sign=-1)
        write_model_usage(api, after, now)
        times = [row.started_at for row in changed]
        DirtyRange.objects.create(api=api, start=min(times), end=max(times))


def _with_rows(api: Api, corrections: Sequence[Correction]) -> list[tuple[Correction, StoredCall]]:
    rows: dict[tuple[object, ...], list[StoredCall]] = defaultdict(list)
    spans = StoredCall.objects.filter(api=api, source="span").select_related("client", "endpoint")
    times = list({one.span.started_at for one in corrections})
    for offset in range(0, len(times), QUERY_NAMES):
        for row in spans.filter(started_at__in=times[offset : offset + QUERY_NAMES]):
            rows[row.started_at, row.model, row.cost].append(row)
    found = []
    for one in corrections:
        # Calls of several programs, or to several endpoints, may start in one millisecond.
        alike = rows[one.span.started_at, one.recorded.model, one.recorded.cost]
        if best := max(alike, key=lambda row: _likeness(one.span, row), default=None):
            alike.remove(best)
            found.append((one, best))
    return found


def _likeness(span: Call, row: StoredCall) -> tuple[bool, ...]:
    same_outcome = bool(row.outcome) == bool(span.failure)
    return row.client.name == span.client, row.endpoint.name.endswith(span.path), same_outcome


def _add_to_usage(row: StoredCall, unit: str | None, amounts: dict[str, float]) -> None:
    caller = {name: getattr(row, f"{name}_id") for name in ("api", "endpoint", "client", "account")}
    buckets = [Q(**caller, grain=grain, at=floor_to(row.started_at, grain)) for grain in GRAINS]
    sums = {name: Coalesce(F(name) + amount, amount) for name, amount in amounts.items()}
    if unit:
        Usage.objects.filter(Q(*buckets, _connector=Q.OR)).update(cost_unit=unit, **sums)
