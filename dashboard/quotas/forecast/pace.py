"""How fast a quota is being spent right now, and whether that leaves time to wait and see."""

from collections.abc import Iterable
from itertools import pairwise

from dashboard.core.grains import MINUTE

IMMINENT_S = 3 * MINUTE  # with no more time than this left, a warning waits for nothing
LAST_CHANCE_S = 45  # with less time left, waiting for a second step would be too late
SHORTEST_STEP_S = 10  # a pace over less time is mostly chance


def latest_pace(
    earlier: Iterable[tuple[float, float]], used: float, limit: float, now: float
) -> float:
    """Returns the use a second, from earlier times and the use at each.

    It is the slower of the last two steps, so that a single burst is not taken for a pace. The
    last step alone counts if it would empty the quota before another could confirm it.
    """
    points = sorted(point for point in earlier if point[0] <= now - SHORTEST_STEP_S)[-2:]
    steps = pairwise([*points, (now, used)])
    paces = [(high - low) / (end - start) for (start, low), (end, high) in steps if end > start]
    if paces and limit - used < paces[-1] * LAST_CHANCE_S:
        return max(0, paces[-1])
    return max(0, min(paces, default=0))


def is_imminent(remaining: float, pace: float, reset_in_s: float | None) -> bool:
    """Returns whether that pace empties the quota within minutes, and before it resets."""
    return 0 < remaining < pace * min(IMMINENT_S, reset_in_s or IMMINENT_S)
