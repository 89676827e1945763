"""Keeps each quota's latest reading, and what its windows add up to."""

from collections.abc import Sequence
from dataclasses import fields

from collector.call import Call, Reading
from dashboard.analysis.windows import Window
from dashboard.recording.placed import PlacedCall
from dashboard.storage.models import Api, Quota
from dashboard.storage.models import Window as WindowRow
from dashboard.storage.windows import windows_between
from dashboard.storage.writing import Rollup

_COPIED = ("limit", "remaining", "reset_at", "window_s", "refill_per_s", "shape", "kind", "unit")
_WINDOW_VALUES = [field.name for field in fields(Window) if field.name not in ("reset", "limit")]


def write_latest(placed: Sequence[PlacedCall]) -> None:
    changed = {}
    for one in placed:
        for quota, reading in one.gauged:
            if _is_later(one.call, reading, quota):
                quota.read_at, quota.asked_at = one.call.read_at, one.call.started_at
                for name in _COPIED:
                    setattr(quota, name, getattr(reading, name))
                changed[quota.pk] = quota
            if one.call.way_in != "poll" and _is_later_try(one.call, quota):
                quota.tried_at = one.call.started_at
                changed[quota.pk] = quota
    for quota in changed.values():
        quota.save(update_fields=["read_at", "asked_at", "tried_at", *_COPIED])


def _is_later_try(call: Call, quota: Quota) -> bool:
    """An answer from a cache tried nothing, unless there has been no other."""
    if quota.tried_at is None:
        return True
    return call.read_at >= call.started_at > quota.tried_at


def _is_later(call: Call, reading: Reading, quota: Quota) -> bool:
    if quota.read_at != call.read_at:
        return quota.read_at is None or call.read_at > quota.read_at
    # Recordings time calls to the second, so ties are common. Any order must give one result.
    new = (-reading.remaining, reading.reset_at or 0, reading.limit or 0, call.started_at)
    return new > (
        -(quota.remaining or 0),
        quota.reset_at or 0,
        quota.limit or 0,
        quota.asked_at or 0,
    )


def write_windows(api: Api, placed: Sequence[PlacedCall], now: int) -> None:
    windows: dict[tuple[int, int, float], Window] = {}
    for one in placed:
        for quota, reading in one.gauged:
            if window := _window_of(one, reading):
                key = (window.reset, quota.pk, window.limit)
                windows[key] = windows[key].joined(window) if key in windows else window
    if not windows:
        return
    quota_ids = {quota_id for _, quota_id, _ in windows}
    for quota_id, kept in windows_between(api, min(windows)[0], max(windows)[0], quota_ids):
        if (key := (kept.reset, quota_id, kept.limit)) in windows:
            windows[key] = windows[key].joined(kept)
    rows = Rollup(
        WindowRow,
        ("reset", "quota_id", "limit"),
        dict.fromkeys(["recorded_at", *_WINDOW_VALUES], "new"),
    )
    for key, window in windows.items():
        rows.add(key, [now, *(getattr(window, name) for name in _WINDOW_VALUES)])
    rows.save(api.pk)


def _window_of(one: PlacedCall, reading: Reading) -> Window | None:
    if reading.reset_at is None or reading.shape not in ("fixed", "unknown"):
        return None
    cost = one.cost_of(reading)
    return Window(
        reset=round(reading.reset_at),
        limit=reading.limit or 0,
        lowest=reading.remaining,
        lowest_at=one.call.read_at,
        lowest_reset_at=reading.reset_at,
        highest=reading.remaining,
        highest_at=one.call.read_at,
        highest_cost=cost or 0,
        cost=cost or 0,
        uncosted=int(cost is None),
    )
