"""Counts a call once when it has both a `gen_ai` span and, as that one's child, an HTTP span.

Whichever comes first is recorded. A later `gen_ai` span adds its model and tokens to that call,
and a later HTTP span is skipped. So neither waits, however long a stream keeps them apart.
"""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from django.db.models import F, Q
from django.db.models.functions import Coalesce
from msgspec.structs import replace

from collector.call import Call
from dashboard.catalog.admission import QUERY_NAMES
from dashboard.core.bulk import insert, save_fields
from dashboard.core.grains import GRAINS, floor_to
from dashboard.models import Api, DirtyRange, SpanLink, StoredCall, Usage
from dashboard.recording.model_usage import write_model_usage
from dashboard.recording.once import SPANS_KNOWN_S
from dashboard.recording.placed import TOKEN_COLUMNS, PlacedCall, token_counts

_LINK_COLUMNS = ("api_id", "span_id", "gen_ai", "failed", "started_at", "expires_at")


def pair_model_spans(
    api: Api, calls: Sequence[Call], now: float
) -> tuple[Sequence[Call], list[Call]]:
    """Returns the calls to record, and the `gen_ai` spans to add, dated as their calls are."""
    linked = [call for call in calls if call.model_span_id]
    if not linked:
        return calls, []
    links: dict[int | None, list[SpanLink]] = defaultdict(list)
    for offset in range(0, len(linked), QUERY_NAMES):
        ids = [call.model_span_id or 0 for call in linked[offset : offset + QUERY_NAMES]]
        for link in SpanLink.objects.filter(api=api, span_id__in=ids):
            links[link.span_id].append(link)
    kept, additions, new = [call for call in calls if not call.model_span_id], [], []
    for call in sorted(linked, key=attrgetter("gen_ai")):  # an HTTP span has the status and headers
        own = SpanLink(
            api=api,
            span_id=call.model_span_id or 0,
            gen_ai=call.gen_ai,
            failed=call.failure is not None,
            started_at=call.started_at,
            expires_at=int(now) + SPANS_KNOWN_S,
        )
        twins = (link for link in links[own.span_id] if _are_one_call(own, link))
        if (twin := max(twins, key=attrgetter("started_at"), default=None)) is None:
            links[own.span_id].append(own)
            new.append(attrgetter(*_LINK_COLUMNS)(own))
            kept.append(call)
        elif call.gen_ai:
            additions.append(replace(call, started_at=twin.started_at))
        else:  # it stood for one attempt, and the others are calls of their own
            links[own.span_id] = []
            SpanLink.objects.filter(pk=twin.pk).delete()
    insert(SpanLink, _LINK_COLUMNS, new)
    return kept, additions


def _are_one_call(one: SpanLink, other: SpanLink) -> bool:
    """Returns whether two spans tell of one attempt. One that went well had no failed response."""
    outer, inner = (one, other) if one.gen_ai else (other, one)
    return one.gen_ai != other.gen_ai and (outer.failed or not inner.failed)


def add_model_spans(api: Api, spans: Sequence[Call], now: int) -> None:
    """Gives recorded HTTP spans their models and tokens. A hook's call has them already."""
    before: list[PlacedCall] = []
    after: list[PlacedCall] = []
    changed = []
    for span, row in _with_rows(api, spans):
        ids = row.endpoint_id, row.client_id, row.account_id
        unit = row.cost_unit or (None if row.outcome else span.cost_unit)
        for placed, call in (
            (before, replace(span, model=None, tokens=None, cost_unit=row.cost_unit)),
            (after, replace(span, cost_unit=unit)),
        ):
            placed.append(PlacedCall(call, *ids, [], row.outcome, None, None, False))
        amounts = dict(zip(TOKEN_COLUMNS, token_counts(span), strict=True), cost=span.cost)
        uncosted = bool(unit and span.cost is None) - bool(row.cost_unit)
        _add_to_usage(row, unit, amounts | {"uncosted": uncosted})
        for name, value in {**amounts, "model": span.model, "cost_unit": unit}.items():
            setattr(row, name, value)
        changed.append(row)
    if changed:
        save_fields(StoredCall, ("model", "cost", "cost_unit", *TOKEN_COLUMNS), changed)
        write_model_usage(api, before, now, sign=-1)
        write_model_usage(api, after, now)
        times = [row.started_at for row in changed]
        DirtyRange.objects.create(api=api, start=min(times), end=max(times))


def _with_rows(api: Api, spans: Sequence[Call]) -> list[tuple[Call, StoredCall]]:
    rows: dict[float, dict[int, StoredCall]] = defaultdict(dict)
    bare = StoredCall.objects.filter(api=api, source="span", model=None, cost=None)
    for offset in range(0, len(spans), QUERY_NAMES):
        times = [span.started_at for span in spans[offset : offset + QUERY_NAMES]]
        for row in bare.filter(started_at__in=times).select_related("client", "endpoint"):
            rows[row.started_at][row.pk] = row
    found = []
    for span in spans:
        # Calls of several programs, or to several endpoints, may start in one millisecond.
        alike = rows[span.started_at].values()
        if best := max(alike, key=lambda row: _likeness(span, row), default=None):
            found.append((span, rows[span.started_at].pop(best.pk)))
    return found


def _likeness(span: Call, row: StoredCall) -> tuple[bool, ...]:
    same_outcome = bool(row.outcome) == bool(span.failure)
    return row.client.name == span.client, row.endpoint.name.endswith(span.path), same_outcome


def _add_to_usage(row: StoredCall, unit: str | None, amounts: dict[str, float | None]) -> None:
    caller = {name: getattr(row, f"{name}_id") for name in ("api", "endpoint", "client", "account")}
    buckets = [Q(**caller, grain=grain, at=floor_to(row.started_at, grain)) for grain in GRAINS]
    sums = {
        name: Coalesce(F(name) + amount, amount)
        for name, amount in amounts.items()
        if amount is not None
    }
    if unit:
        Usage.objects.filter(Q(*buckets, _connector=Q.OR)).update(cost_unit=unit, **sums)
