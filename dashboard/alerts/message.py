"""A message as it is queued. It is also the body of a webhook."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

ALERTS_IN_FULL = 3
ALERTS_BY_TITLE = 10


class Told(Struct, frozen=True, kw_only=True):
    """An alert as it stood when the message was written."""

    id: int
    api: str | None
    rule: str
    subject: str
    severity: str
    title: str
    sentences: list[str]
    url: str


class Message(Struct, frozen=True, kw_only=True):
    id: str  # the same for each attempt
    group: str
    event: Literal["firing", "resolved", "test"]
    severity: str
    at: datetime  # in UTC
    title: str
    url: str
    alerts: list[Told]  # worst first
    resolves: list[str] = []  # the ids of the firing messages that it ends

    @property
    def text(self) -> str:
        """All but the title."""
        parts = [
            "\n".join([*([alert.title] if place else []), *alert.sentences, alert.url])
            for place, alert in enumerate(self.alerts[:ALERTS_IN_FULL])
        ]
        rest = [f"- {alert.title}" for alert in self.alerts[ALERTS_IN_FULL:]]
        if len(rest) > ALERTS_BY_TITLE:
            rest[ALERTS_BY_TITLE:] = [f"- and {len(rest) - ALERTS_BY_TITLE:,} more"]
        parts += ["\n".join(["Also:", *rest])] if rest else []
        return "\n\n".join(
            [*(parts or [self.url]), f"As of {self.at:%d %b, %H:%M}. Times are in UTC."]
        )
