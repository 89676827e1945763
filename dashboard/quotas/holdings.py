"""Splits a quota's use at one time among the clients whose charges its window holds."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

# The layers that are no client's id.
UNSEEN = -1  # use by calls that were not recorded
UNKNOWN = -2  # use that the records cannot split

VISIBLE = 0.005  # of a bar
HAIR_S = 1e-5  # more than a time loses in a URL


class Entry(NamedTuple):
    """What one call, or one bucket of calls, added to a layer."""

    at: float
    layer: int
    amount: float | None  # None: it is not known


class Use(NamedTuple):
    """A quota's use just after a call."""

    at: float
    used: float
    since: float  # no earlier call is part of it
    until: float  # nor is a later one
    reset_at: float | None  # None: it gets room back bit by bit


class Holding(NamedTuple):
    """A quota's use by layer, and the span of the calls that spent it."""

    parts: dict[int, float]
    since: float
    until: float


class Entries:
    """A quota's charges in order of time, with running sums, so that any span is quick to add."""

    def __init__(self, entries: Iterable[Entry], noise: float) -> None:
        self._entries = sorted(entries, key=lambda entry: entry.at)
        self._noise = noise  # of the use: any less that no charge explains may be rounding
        self._times = [entry.at for entry in self._entries]
        self._sums = [0, *accumulate(entry.amount or 0 for entry in self._entries)]
        self._unknown = [n for n, entry in enumerate(self._entries) if entry.amount is None]
        self._layers: dict[int, tuple[list[int], list[float]]] = defaultdict(lambda: ([], [0]))
        for n, (_, layer, amount) in enumerate(self._entries):
            places, sums = self._layers[layer]
            places.append(n)
            sums.append(sums[-1] + (amount or 0))

    def total(self, since: float, until: float) -> float:
        """Returns what our own calls are known to have spent."""
        first, end = self._places(since, until)
        return self._sums[end] - self._sums[first] - self._part(UNSEEN, first, end)

    def latest(self, use: Use) -> Holding:
        """Splits use among single calls. Whatever gives room back gives back the oldest first."""
        at, used, since, until, reset_at = use
        (first, end), (_, answered) = self._places(since, at), self._places(since, until)
        # Calls that began before its answer may have reached the API first.
        end = bisect_left(self._sums, self._sums[first] + used - 1e-9, end, max(end, answered))
        unknown = self._last_unknown(first, end)
        if unknown is not None and reset_at is None:  # the calls before it may have left the window
            first = unknown
        first = max(first, bisect_right(self._sums, self._sums[end] - used + 1e-9, hi=end) - 1)
        parts = self._parts(first, end)
        if (excess := sum(parts.values()) - used) > 0:
            parts[self._entries[first].layer] -= excess
        rest = UNSEEN if unknown is None else UNKNOWN
        if first < end:
            since, until = self._times[first] - HAIR_S, self._times[end - 1] + HAIR_S
        return Holding(self._filled(parts, used, rest), since, until)

    def at_least(self, used: float, since: float, until: float, *, is_exact: bool) -> Holding:
        """Splits use among buckets that may hold more calls than its window does.

        A client is given only what would be left of its part if all of that excess were its own.
        """
        first, end = self._places(since, until - 1)
        parts, has_unknown = self._parts(first, end), self._last_unknown(first, end) is not None
        excess = max(0, sum(parts.values()) - used)
        sure = {} if has_unknown and not is_exact else {n: v - excess for n, v in parts.items()}
        rest = UNKNOWN if has_unknown or excess else UNSEEN
        return Holding(self._filled(sure, used, rest), since, until)

    def _places(self, since: float, until: float) -> tuple[int, int]:
        return bisect_left(self._times, since), bisect_right(self._times, until)

    def _last_unknown(self, first: int, end: int) -> int | None:
        last = bisect_left(self._unknown, end) - 1
        return self._unknown[last] if last >= 0 and self._unknown[last] >= first else None

    def _part(self, layer: int, first: int, end: int) -> float:
        places, sums = self._layers[layer]
        return sums[bisect_left(places, end)] - sums[bisect_left(places, first)]

    def _parts(self, first: int, end: int) -> dict[int, float]:
        return {layer: part for layer in self._layers if (part := self._part(layer, first, end))}

    def _filled(self, parts: dict[int, float], used: float, rest: int) -> dict[int, float]:
        """Returns the parts with what they leave of the use as another layer."""
        parts = {layer: amount for layer, amount in parts.items() if amount > 0}
        missing = used - sum(parts.values())
        if missing < self._noise * used and UNSEEN not in parts:
            rest = UNKNOWN
        if missing > VISIBLE * used:
            parts[rest] = parts.get(rest, 0) + missing
        return {layer: shown for layer, amount in parts.items() if (shown := round(amount, 4)) > 0}
