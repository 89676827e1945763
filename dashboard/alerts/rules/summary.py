"""Keeps a storm to a number of alerts that a person can read, with one that stands for the rest."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from dashboard.alerts.rules.finding import MAX_ALERTS, Clear, Finding, Holds, Key, RuleContext
from dashboard.core.grains import MINUTE
from dashboard.incidents.open import refused_summary
from dashboard.models import Alert, Rule

_PREDICATES: dict[str, str] = {
    Rule.REFUSED: "have been refusing calls",
    Rule.USED_UP: "are used up",
    Rule.FORECAST: "are forecast to run out",
    Rule.NEAR: "are near their limits",
    Rule.LOWERED: "have lower limits",
}


def summarised(context: RuleContext, findings: Mapping[Key, Finding]) -> dict[Key, Finding]:
    """Returns the findings without those that would pass `MAX_ALERTS`, and with their summary."""
    kept, beyond = dict(findings), defaultdict(list)
    alerts = Counter(rule for rule, subject in context.alerts if subject != Alert.OTHERS)
    new = [(k, f) for k, f in findings.items() if isinstance(f, Holds) and k not in context.alerts]
    for key, found in sorted(new, key=lambda one: (not one[1].critical, not one[1].urgent)):
        alerts[key[0]] += 1
        if alerts[key[0]] > MAX_ALERTS:
            beyond[key[0]].append(found)
            del kept[key]
    for rule in _PREDICATES:
        if beyond[rule]:
            kept[rule, Alert.OTHERS] = _summary(context, rule, beyond[rule])
        elif (rule, Alert.OTHERS) in context.alerts:
            ending = "Any quota that is still in trouble has an alert of its own."
            kept[rule, Alert.OTHERS] = Clear(ending, keep_s=MINUTE)
    return kept


def _summary(context: RuleContext, rule: str, beyond: Sequence[Holds]) -> Holds:
    api = context.api
    refused = refused_summary(api, context.now) if rule == Rule.REFUSED else ""
    many = f"many quotas {_PREDICATES[rule]}"
    return Holds(
        title=f"{api.slug}: {refused or many}",
        detail=f"Only {MAX_ALERTS} quotas get alerts of their own, and this alert covers the"
        f" rest. For example: {beyond[0].title}. {beyond[0].detail}",
        path=api.get_absolute_url(),
        hold_s=min(one.hold_s for one in beyond),
        urgent=any(one.urgent for one in beyond),
        critical=any(one.critical for one in beyond),
    )
