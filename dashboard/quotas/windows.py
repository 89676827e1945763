"""The extremes of the readings that share a reset, whatever order they came in."""

from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from collector.limit import MONTH_S, Limit
from dashboard.catalog.counting import window_at
from dashboard.core.grains import DAY, HOUR, MINUTE
from dashboard.models import Api, Window
from dashboard.quotas.limit_kinds import JITTER_S

SLOWEST_ANSWER_S = 10


class WindowReadings(Struct, frozen=True, gc=False):
    reset: int
    limit: float
    lowest: float
    lowest_at: float
    lowest_reset_at: float
    highest: float
    highest_at: float


def join(windows: Sequence[WindowReadings]) -> WindowReadings:
    low = min(windows, key=lambda w: (w.lowest, -w.lowest_at, w.lowest_reset_at))
    high = min(windows, key=lambda w: (-w.highest, w.highest_at))
    return replace(low, highest=high.highest, highest_at=high.highest_at)


def windows_between(
    api: Api, first_reset: float, last_reset: float | None, series_ids: Collection[int]
) -> list[tuple[int, WindowReadings]]:
    """Returns each window that resets in the range, with the id of its series."""
    rows = Window.objects.filter(api=api, series__in=series_ids, reset__gte=int(first_reset))
    if last_reset is not None:
        rows = rows.filter(reset__lte=last_reset)
    columns = rows.values_list("series", *WindowReadings.__struct_fields__)
    return [(row[0], WindowReadings(*row[1:])) for row in columns]


def windows_open_at(api: Api, series_ids: Collection[int], at: float) -> list[WindowReadings]:
    """Returns those that had been read, by a call that began at that time or earlier."""
    for reach_s in (HOUR, MONTH_S + DAY):  # short windows are many, so the near ones come first
        windows = [window for _, window in windows_between(api, at, at + reach_s, series_ids)]
        if found := [
            window
            for window in windows
            if window.lowest_reset_at > at and window.highest_at <= at + SLOWEST_ANSWER_S
        ]:
            return found
    return []


def is_same_reset(one: float, other: float) -> bool:
    return abs(one - other) <= JITTER_S


def resets_at(limit: Limit, at: float) -> bool:
    """Returns whether the limit resets at about that time."""
    slack_s = MINUTE if limit.window_s > HOUR else JITTER_S
    reset_at = window_at(limit, at - slack_s)[1]
    return reset_at is not None and reset_at <= at + slack_s
