"""How far a sender's clock is ahead of ours, judged by when it says that it sent each batch."""

from dataclasses import dataclass

TRANSIT_S = 2  # a batch that seems older than this on arrival may have come from a slow clock
MAX_TRANSIT_S = 10  # and one older than this did, as a hook waits no longer for its answer


@dataclass(frozen=True, slots=True)
class Skew:
    seconds: float
    doubt_s: float | None = None  # a lower figure that one batch alone has shown


def judge_skew(before: Skew | None, sent_at: float, now: float) -> Skew:
    """Time in transit only ever lowers a figure, so a higher one is believed at once."""
    seen_s = sent_at - now
    if before is None:
        if seen_s < -MAX_TRANSIT_S:
            return Skew(seen_s)
        before = Skew(0.0)
    if seen_s >= before.seconds - TRANSIT_S:
        return Skew(max(seen_s, before.seconds))
    if before.doubt_s is not None and abs(seen_s - before.doubt_s) <= TRANSIT_S:
        return Skew(max(seen_s, before.doubt_s))
    return Skew(before.seconds, seen_s)
