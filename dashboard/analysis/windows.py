"""What the readings of one window add up to, whatever order they come in."""

from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

JITTER_S = 3  # resets this close are one window: GitHub's has been seen to move by 3 s
MIN_TELLING_USE = 3  # with less used, any window fits some rate of refill


class Window(Struct, frozen=True, gc=False):
    reset: int
    limit: float
    lowest: float
    lowest_at: float
    lowest_reset_at: float
    highest: float
    highest_at: float
    highest_cost: float  # of the call that got the highest reading: spent before the fall began
    cost: float  # of all our calls whose cost is known
    uncosted: int

    @property
    def unexplained(self) -> float:
        """How much further remaining fell than our calls account for."""
        return self.highest - self.lowest - (self.cost - self.highest_cost)


def join(windows: Sequence[Window]) -> Window:
    if len(windows) == 1:
        return windows[0]
    low = min(windows, key=lambda w: (w.lowest, -w.lowest_at, w.lowest_reset_at))
    high = min(windows, key=lambda w: (-w.highest, w.highest_at, w.highest_cost))
    return replace(
        low,
        highest=high.highest,
        highest_at=high.highest_at,
        highest_cost=high.highest_cost,
        cost=sum(window.cost for window in windows),
        uncosted=sum(window.uncosted for window in windows),
    )


def join_jittered(windows: Iterable[Window]) -> list[Window]:
    """One window for each run of resets that differ only by jitter."""
    runs: list[list[Window]] = []
    for window in sorted(windows, key=lambda w: (w.limit, w.reset)):
        last = runs[-1][-1] if runs else None
        if last and last.limit == window.limit and window.reset - last.reset <= JITTER_S:
            runs[-1].append(window)
        else:
            runs.append([window])
    return [join(run) for run in runs]


def unseen_use(window: Window, doubtful_calls: int, unit: str) -> float:
    """Use that was surely not ours. Doubtful calls are ours, but in flight or without a reading."""
    if window.uncosted or window.highest_at > window.lowest_at:
        return 0
    if doubtful_calls and unit != "calls":
        return 0
    return max(0, window.unexplained - doubtful_calls)


def costs_are_proven(windows: Iterable[Window]) -> bool:
    """Whether a window ever fell by exactly what we take our calls to cost.

    An API that we do not know may charge five for a call that we count as one.
    """
    return any(w.highest > w.lowest and not w.uncosted and w.unexplained == 0 for w in windows)


def look_like_one_counter(by_endpoint: Collection[Sequence[Window]]) -> bool:
    """One counter that slides or refills has many windows open at once, and may fall by less."""
    windows = [window for each in by_endpoint for window in each]
    alone = {window for each in by_endpoint for window in join_jittered(each)}
    together = (window for window in join_jittered(windows) if window not in alone)
    in_step = any(w.unexplained == 0 and w.highest - w.lowest > 1 for w in together)
    return in_step or _refill_at_one_rate(windows)


def _refill_at_one_rate(windows: Sequence[Window]) -> bool:
    """A bucket's reset is as far off as its use, which it rounds up, takes to come back."""
    points = [
        (w.limit - remaining, w.lowest_reset_at - at)
        for w in windows
        for remaining, at in ((w.lowest, w.lowest_at), (w.highest, w.highest_at))
    ]
    uses = [used for used, _ in points]
    if not uses or min(uses) < 1 or max(uses) < MIN_TELLING_USE:
        return False
    least_s = max((wait_s - JITTER_S / 2) / used for used, wait_s in points)
    most_s = min((wait_s + JITTER_S / 2) / (used - 1) for used, wait_s in points if used > 1)
    return least_s <= most_s


def are_separate_counters(ours: Sequence[Window], theirs: Sequence[Window]) -> bool:
    """Whether two endpoints' windows, of one limit, cannot have come from one counter."""
    return any(_conflict(one, other) for one in ours for other in theirs)


def _conflict(one: Window, other: Window) -> bool:
    if abs(one.reset - other.reset) <= JITTER_S:  # did the calls spend more than the counter fell?
        return join([one, other]).unexplained < min(0, one.unexplained) + min(0, other.unexplained)
    open_at_once = max(one.highest_at, other.highest_at) < min(one.reset, other.reset) - JITTER_S
    return open_at_once and (_holds_still(one) or _holds_still(other))


def _holds_still(window: Window) -> bool:
    """A reset that moves with the clock, or with each call, says nothing about other resets."""
    return window.lowest_at - window.highest_at > JITTER_S or window.highest > window.lowest
