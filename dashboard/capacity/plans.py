"""A provider's plans side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from dashboard.capacity import wording
from dashboard.capacity.what_if import Recording, Result, Scenario
from dashboard.storage.models import Api
from dashboard.wording import count


@dataclass(frozen=True, slots=True)
class PlanRow:
    plan: str
    current: bool
    result: Result
    binds: str


def plan_scenarios(api: Api) -> list[Scenario]:
    """From the plan before the API's own. That one keeps the sizes that were reported or set."""
    plans = api.provider.plans
    first = max(0, plans.index(api.plan) - 1) if api.plan in plans else 0
    return [Scenario(None if plan == api.plan else plan) for plan in plans[first:]]


def plan_rows(recording: Recording) -> list[PlanRow]:
    history = recording.history
    rows = []
    for scenario in plan_scenarios(history.api):
        result = recording.under(scenario)
        binds = wording.name_of(result.binding.outlook, history) if result.binding else ""
        rows.append(PlanRow(scenario.plan or history.api.plan, not scenario.plan, result, binds))
    return rows


def plan_advice(rows: Sequence[PlanRow]) -> str:
    """What the next plan would have changed, and whether any plan would have been enough."""
    at = next((n for n, row in enumerate(rows) if row.current), None)
    if at is None:
        return ""
    own, later = rows[at].result, rows[at + 1 :]
    if not later or not (own.refused or own.partial):
        return ""
    following = later[0]
    saved = own.refused - following.result.refused
    said = (
        f"The {following.plan} plan would have let {saved:,} of the"
        f" {count(own.refused, 'refused call')} through, leaving refusals on"
        f" {len(following.result.refused_by_day)} of {count(len(own.refused_by_day), 'day')}."
        if saved > 0 and not (own.partial or following.result.partial)
        else f"Calls refused on the {following.plan} plan:"
        f" {wording.refusals(following.result).lower()}, against {wording.refusals(own).lower()}."
    )
    enough = next((r for r in later if not r.result.refused and not r.result.partial), None)
    if enough is following:
        return f"The {following.plan} plan would have refused none of the recorded calls."
    if enough:
        return f"{said} The first plan with no refusals is {enough.plan}."
    last = later[-1]
    may = "would" if last.result.refused else "may"
    return f"{said} Even on {last.plan}, {last.binds} {may} have refused calls."
