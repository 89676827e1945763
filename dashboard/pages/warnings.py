"""What needs attention now."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

from collector.call import Kind
from collector.providers import Advice
from dashboard.storage.aliases import Names
from dashboard.storage.gauge import Gauge
from dashboard.storage.models import Api, LastRefusal
from dashboard.storage.refusals import RECENT_S, gauge_refused, last_refusals

Tone = Literal["exhausted", "near", "refused", "peaked"]
_WORST_FIRST: tuple[Tone, ...] = ("exhausted", "near", "refused", "peaked")


@dataclass(frozen=True, slots=True)
class QuotaWarning:
    api: Api
    tone: Tone
    kind: Kind
    gauge: Gauge | None = None  # None: a limit that has no gauge refused a call
    refusal: LastRefusal | None = None

    @property
    def advice(self) -> Advice:
        return self.api.provider.advice(self.kind)

    @property
    def rank(self) -> tuple[object, ...]:
        return _WORST_FIRST.index(self.tone), self.gauge.risk if self.gauge else ()


def warnings_of(names: Names, gauges: Sequence[Gauge], now: float) -> list[QuotaWarning]:
    api = names.api
    found = [
        QuotaWarning(api, tone, gauge.kind, gauge, gauge.refusal)
        for gauge in gauges
        if (tone := _tone(gauge))
    ]
    ungauged = {
        refusal.kind: refusal
        for refusal in last_refusals(api, now)
        if (refusal.until or 0) > now or refusal.at > now - RECENT_S
        if gauge_refused(names, gauges, refusal) is None
    }
    found += [
        QuotaWarning(api, "refused", cast(Kind, kind), None, r) for kind, r in ungauged.items()
    ]
    return sorted(found, key=lambda warning: warning.rank)


def _tone(gauge: Gauge) -> Tone | None:
    if gauge.level.state == "exhausted":
        return "exhausted"
    if gauge.level.state == "near":
        return "near"
    if gauge.refusal:
        return "refused"
    return "peaked" if gauge.peaked else None
