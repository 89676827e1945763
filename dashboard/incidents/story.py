"""An incident in plain sentences, for its page, its summary and messages."""

from dataclasses import dataclass
from typing import cast

from collector.call import Kind
from dashboard.storage.models.incidents import Incident
from dashboard.wording import ahead, count


@dataclass(frozen=True, slots=True, kw_only=True)
class Story:
    limit: str
    lifts: str
    top_spender: str
    refused: str
    behaviour: list[str]
    remedy: str


def tell(incident: Incident, now: float) -> Story:
    lifts_at = incident.lifts_at or 0
    return Story(
        limit=f"{incident.api.slug} refused calls: {incident.title}.",
        lifts=f"It lifts {ahead(lifts_at, now)}." if lifts_at > now else "No wait is running.",
        top_spender="Who spent it is not known.",
        refused=f"{count(incident.refusals, 'call')} refused.",
        behaviour=[],
        remedy=incident.api.provider.advice(cast(Kind, incident.kind)).text,
    )
