"""What a provider publishes that only a replay needs. Responses give these for one plan alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class PlanFacts:
    sizes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by quota, then plan
    refusal_weight: float = 0  # what a refused call takes from a weighted limit


PLAN_FACTS = {
    "monday": PlanFacts(
        sizes={
            "calls in flight": dict.fromkeys(("trial", "free", "basic", "standard"), 40)
            | {"pro": 100, "enterprise": 250},
            # For a personal token. An app's token gets 5 million for reads, and as many for writes.
            "complexity": dict.fromkeys(("trial", "free"), 1_000_000)
            | dict.fromkeys(("basic", "standard", "pro", "enterprise"), 10_000_000),
        },
        refusal_weight=0.1,
    ),
}
