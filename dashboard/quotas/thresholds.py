"""The thresholds that hold for an API or a quota. Gauges and alerts share them."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Min

from collector.limit import NEAR_SHARE
from dashboard.core.grains import MINUTE
from dashboard.models import Api, Thresholds

DEFAULTS = {
    "near_percent": NEAR_SHARE * 100,
    "refusals": 1,
    "critical_minutes": 5,
    "error_percent": 20,
    "hold_minutes": 2,
    "keep_minutes": 5,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class ThresholdsInForce:
    near_share: float
    near_is_chosen: bool
    refusals: float
    critical_s: float
    error_share: float
    hold_s: float
    keep_s: float


@dataclass(frozen=True, slots=True)
class ApiThresholds:
    """All that an admin has set for an API and its quotas."""

    rows: Sequence[Thresholds]

    def for_quota(self, *titles: str) -> ThresholdsInForce:
        """Returns those in force. A later title beats an earlier one, the API and the defaults."""
        chosen = {
            name: value
            for title in ("", *titles)
            for row in self.rows
            if row.quota.lower() == title.lower()
            for name in DEFAULTS
            if (value := getattr(row, name)) is not None
        }
        values = DEFAULTS | chosen
        return ThresholdsInForce(
            near_share=values["near_percent"] / 100,
            near_is_chosen="near_percent" in chosen,
            refusals=values["refusals"],
            critical_s=values["critical_minutes"] * MINUTE,
            error_share=values["error_percent"] / 100,
            hold_s=values["hold_minutes"] * MINUTE,
            keep_s=values["keep_minutes"] * MINUTE,
        )

    @property
    def longest_keep_s(self) -> float:
        return max(self.for_quota(row.quota).keep_s for row in [Thresholds(), *self.rows])


def lowest_near_share() -> float:
    """Returns the share below which no quota of any API is near its limit."""
    chosen = Thresholds.objects.aggregate(percent=Min("near_percent"))["percent"]
    return NEAR_SHARE if chosen is None else min(NEAR_SHARE, chosen / 100)


def thresholds_of(api: Api) -> ApiThresholds:
    return ApiThresholds(list(Thresholds.objects.filter(api=api)))
