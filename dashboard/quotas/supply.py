"""When a quota will have had room for a number of calls, from what it has left and gets back."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil, floor, inf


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
    leaving: Sequence[tuple[float, float]] = ()  # times and amounts, the earliest first

    def wait_s(self, calls: int, cost: float) -> float:
        """Returns how long until the last call fits beside the others' use, or inf for never."""
        if cost == 0:
            return 0
        if cost > self.size or self.pace == inf:
            return inf
        if self.refill_per_s is not None:
            short, gain = calls * cost - self.left, self.refill_per_s - self.pace
            return 0 if short <= 0 else short / gain if gain > 0 else inf
        each_window = floor(min(calls, (self.size - self.pace * self.window_s) / cost))
        if self.leaving:
            return self._sliding_s(calls, cost, each_window)
        # Others need their part until the reset, however soon these calls are done.
        spare = self.left - (self.pace * self.reset_in_s if self.reset_in_s < inf else 0)
        if calls * cost <= spare:
            return 0
        if each_window < 1:
            return inf
        more = ceil((calls - floor(max(0, spare) / cost)) / each_window) - 1
        return inf if more and not self.repeats else self.reset_in_s + more * self.window_s

    def _sliding_s(self, calls: int, cost: float, each_window: int) -> float:
        if each_window < 1:
            return inf
        windows, rest = divmod(calls - 1, each_window)
        times, amounts = zip((0, self.left), *self.leaving, strict=True)
        freed = zip(times, accumulate(amounts), strict=True)
        first_s = next((at for at, free in freed if free >= (rest + 1) * cost), self.window_s)
        return first_s + windows * self.window_s
