"""When a quota will have had room for a number of calls, from what it has left and gets back."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import ceil, floor, inf

MAX_STEPS = 20_000  # two weeks of minutes


@dataclass(frozen=True, slots=True, kw_only=True)
class Supply:
    """One assumption about a quota, in its own unit. Times are seconds from now.

    It is a bucket if it refills, a sliding window if amounts leave it, and else a fixed window.
    """

    size: float
    left: float
    pace: float = 0  # what other callers spend a second
    window_s: float = 0
    reset_in_s: float = inf
    repeats: bool = True  # False: only the next reset is known
    refill_per_s: float | None = None
    leaving: tuple[tuple[float, float], ...] = ()  # times and amounts, the earliest first

    @property
    def spare(self) -> float:
        """What is left once others have had their part, which they need until the reset."""
        return max(0, self.left - (self.pace * self.reset_in_s if self.reset_in_s < inf else 0))

    @property
    def each_window(self) -> float:
        return self.size - self.pace * self.window_s

    def as_fixed(self) -> "Supply":
        """Returns a fixed window that never has more room."""
        window_s = self.size / self.refill_per_s if self.refill_per_s else self.window_s
        if not (self.refill_per_s or self.leaving):
            return self
        return replace(self, window_s=window_s, reset_in_s=window_s, refill_per_s=None, leaving=())

    def wait_s(self, calls: int, cost: float) -> float:
        """Returns how long until the last call fits beside the others' use, or inf for never."""
        if cost == 0:
            return 0
        if cost > self.size or self.pace == inf:
            return inf
        if self.refill_per_s is not None:
            short, gain = calls * cost - self.left, self.refill_per_s - self.pace
            return 0 if short <= 0 else short / gain if gain > 0 else inf
        each_window = floor(min(calls, self.each_window / cost))
        if self.leaving:
            return self._sliding_s(calls, cost, each_window)
        if calls * cost <= self.spare:
            return 0
        if each_window < 1:
            return inf
        more = ceil((calls - floor(self.spare / cost)) / each_window) - 1
        return inf if more and not self.repeats else self.reset_in_s + more * self.window_s

    def _sliding_s(self, calls: int, cost: float, each_window: int) -> float:
        if each_window < 1:
            return inf
        windows, rest = divmod(calls - 1, each_window)
        times, amounts = zip((0, self.left), *self.leaving, strict=True)
        freed = zip(times, accumulate(amounts), strict=True)
        first_s = next((at for at, free in freed if free >= (rest + 1) * cost), self.window_s)
        return first_s + windows * self.window_s


def joint_wait_s(calls: int, quotas: Sequence[tuple[Supply, float]]) -> float:
    """Returns the longest that calls can take under several quotas, given a call's cost in each.

    That can exceed the wait for any one: what a quota has left is lost if another holds calls back.
    """
    waits = {one: wait_s for one in quotas if (wait_s := one[0].wait_s(calls, one[1]))}
    if len(waits) < 2 or inf in waits.values():
        return max(waits.values(), default=0)
    fixed = [(supply.as_fixed(), cost) for supply, cost in waits]
    room = [floor(supply.spare / cost) for supply, cost in fixed]
    resets, at = [supply.reset_in_s for supply, _ in fixed], 0.0
    # Past a stated reset, all that is sure is that room is back one window after the last call.
    is_stated = [supply == supply.as_fixed() for supply, _ in waits]
    for _ in range(MAX_STEPS):
        made = min(room)
        if (calls := calls - made) <= 0:
            return at
        for n, (supply, _) in enumerate(fixed):
            room[n] -= made
            if not is_stated[n]:
                resets[n] = at + supply.window_s if supply.repeats else inf
        at = max(reset for reset, left in zip(resets, room, strict=True) if not left)
        if at == inf:
            break
        for n, (supply, cost) in enumerate(fixed):
            if resets[n] <= at:
                room[n], is_stated[n] = floor(max(0, min(calls, supply.each_window / cost))), False
    return inf


def first_batches(calls: int, quotas: Sequence[tuple[Supply, float]]) -> tuple[int, float, int]:
    """Returns how many of the calls fit now, the wait for more, and how many more fit then."""

    def fitting(within_s: float) -> int:
        most = 1
        while most < calls and joint_wait_s(most, quotas) <= within_s:
            most *= 2  # from below, since the wait for many calls is slow to work out
        counts = range(1, min(most, calls) + 1)
        return bisect_right(counts, within_s, key=lambda n: joint_wait_s(n, quotas))

    at_once = fitting(0)
    wait_s = joint_wait_s(at_once + 1, quotas)
    return at_once, wait_s, fitting(wait_s) - at_once
