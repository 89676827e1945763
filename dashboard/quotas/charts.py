"""The chart of a quota's use against its limit."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from dashboard.core.formatting import number
from dashboard.core.period import Period
from dashboard.quotas.forecast.projection import Point
from dashboard.quotas.gauge import Gauge
from dashboard.quotas.history import Peak, gaps_in_readings, peak_series
from dashboard.ui.charts import Chart, Values, over_time, wall_clock


def gauge_chart(gauge: Gauge, period: Period, now: float) -> Chart:
    peaks, gaps = peak_series(gauge, period), gaps_in_readings(gauge, period, now)
    use_is_known = any(peak.used is not None for peak in peaks) or all(
        peak.lowest is None for peak in peaks
    )
    heights = [peak.used if use_is_known else peak.lowest for peak in peaks]
    limits, marks = _limit_line(period, peaks)
    refused = [
        (height if height is not None else limit or 0) if peak.refused else None
        for peak, height, limit in zip(peaks, heights, limits, strict=True)
    ]
    series: list[dict[str, Any]] = [
        {
            "name": "Peak use" if use_is_known else "Least left",
            "tone": "calls",
            "as": "bars",
            "values": heights,
        },
        {"name": "Limit", "tone": "limit", "as": "steps", "values": limits},
        {
            "name": "Refused",
            "tone": "refused",
            "as": "crosses",
            "heights": refused,
            "values": [peak.refused or None for peak in peaks],
        },
    ]
    drawn = [one for one in series if any(value is not None for value in one["values"])]
    return over_time(period, gauge.unit, drawn, gaps) | {"marks": marks}


def with_forecast(chart: Chart, period: Period, gauge: Gauge, now: float) -> Chart:
    """Returns the chart with its forecast up to the reset, which at most doubles its length."""
    forecast, limit = gauge.level.forecast, gauge.level.limit
    if not (forecast and forecast.points and limit and period.start <= now <= period.end):
        return chart
    points, digits = forecast.points, 2 if gauge.unit == "dollars" else None
    crossings = (forecast.earliest, forecast.runs_out_at, forecast.latest)
    times = sorted({*(point.at for point in points), *filter(None, crossings)})
    _, low, middle, high = zip(*(_point_at(points, at) for at in times), strict=True)
    return chart | {
        "forecast": {
            "times": [wall_clock(at) for at in times],
            "until": wall_clock(max(period.end, min(times[-1], 2 * period.end - period.start))),
            "limit": limit,
            "tone": "near-line" if forecast.warn else "chart-calls",
            # Demand may pass the limit, but use cannot.
            "low": [round(min(used, limit), digits) for used in low],
            "middle": [round(min(used, limit), digits) for used in middle],
            "high": [round(min(used, limit), digits) for used in high],
        }
    }


def _point_at(points: Sequence[Point], at: float) -> list[float]:
    before, after = next((pair for pair in pairwise(points) if at <= pair[1].at), points[-2:])
    part = (at - before.at) / (after.at - before.at)
    return [first + (last - first) * part for first, last in zip(before, after, strict=True)]


def _limit_line(period: Period, peaks: Sequence[Peak]) -> tuple[Values, list[tuple[str, str]]]:
    """Returns the limit in each bar from the first reading to the last, and where it changed."""
    limits: list[float | None] = []
    marks = []
    last_read = max((n for n, peak in enumerate(peaks) if peak.high_limit), default=-1)
    current = None
    for n, peak in enumerate(peaks):
        if peak.low_limit and peak.high_limit:
            before, after = current or peak.low_limit, peak.high_limit
            if peak.low_limit != peak.high_limit:  # it changed within the bar: which way?
                following = next(
                    (later.high_limit for later in peaks[n + 1 :] if later.high_limit), None
                )
                if current == peak.high_limit or (current is None and following == peak.low_limit):
                    before, after = peak.high_limit, peak.low_limit
            if before != after:
                marks.append(
                    (wall_clock(period.edges[n]), f"Limit {number(before)} → {number(after)}")
                )
            current = after
        limits.append(max(current, peak.high_limit or 0) if current and n <= last_read else None)
    return limits, marks
