"""Makes sure that nothing counts twice. Claims commit with the calls that they stand for."""

from collections.abc import Sequence

from collector.call import Batch, Call
from dashboard.catalog.admission import QUERY_NAMES
from dashboard.core.bulk import insert
from dashboard.core.grains import DAY
from dashboard.models import Api, SeenCall, Sender

MAX_MISSING_RANGES = 10_000
SPANS_KNOWN_S = 2 * DAY  # far longer than an exporter goes on retrying


def claim_batch(batch: Batch, now: float) -> bool:
    """True the first time that a batch comes."""
    number = batch.number
    sender, _ = Sender.objects.select_for_update().get_or_create(
        name=batch.sender, defaults={"number": -1, "seen_at": now}
    )
    missing = [*sender.missing, [sender.number + 1, number]]
    found = next(([low, high] for low, high in missing if low <= number <= high), None)
    if found is None:
        return False
    missing.remove(found)
    missing += [[found[0], number - 1], [number + 1, found[1]]]
    sender.missing = sorted(pair for pair in missing if pair[0] <= pair[1])[-MAX_MISSING_RANGES:]
    sender.number, sender.seen_at = max(sender.number, number), now
    sender.save()
    return True


def is_forgotten(sender: Sender, number: int) -> bool:
    """Return whether a batch is older than all that its sender's full list of gaps remembers."""
    return len(sender.missing) >= MAX_MISSING_RANGES and number < sender.missing[0][0]


def claim_calls(api: Api, calls: Sequence[Call], now: float) -> list[Call]:
    """The calls that have no identity, or one that is new."""
    identified = {call.identity: call for call in calls if call.identity is not None}
    identities = list(identified)
    seen = SeenCall.objects.filter(api=api).values_list("identity", flat=True)
    for offset in range(0, len(identities), QUERY_NAMES):
        for known in seen.filter(identity__in=identities[offset : offset + QUERY_NAMES]):
            del identified[known]
    insert(
        SeenCall,
        ("api_id", "identity", "expires_at"),
        (
            (api.pk, identity, int(now) + SPANS_KNOWN_S if call.source == "span" else None)
            for identity, call in identified.items()
        ),
    )
    return [*(call for call in calls if call.identity is None), *identified.values()]
