"""Queues the messages that each channel is still owed.

It compares the stored alerts with the stored deliveries, so a restart at any point loses nothing.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

import msgspec

from dashboard.alerts.composing import Composer
from dashboard.alerts.message import Message
from dashboard.alerts.routing import channels_for, note_teams
from dashboard.models import Alert, AlertGroup, Channel, Delivery, Rule, Silence


@dataclass(frozen=True, slots=True, kw_only=True)
class NotificationState:
    """What one channel knows of a firing alert, and whether it may be sent more."""

    subject: str
    critical: bool
    refusing: bool
    deliverable: bool  # routed to the channel, and not silenced
    notified: bool = False
    notified_as_critical: bool = False
    unsilenced: bool = False  # since the channel's last message


def notify_channels(now: float) -> None:
    """Queue a message for each channel that has not heard the latest of a due group."""
    groups = list(AlertGroup.objects.filter(closed_at=None, due_at__lte=now).order_by("pk"))
    if not groups:
        return
    channels = list(Channel.objects.all())
    silences = list(Silence.objects.filter(ends_at__gt=min(group.due_at for group in groups)))
    for group in groups:
        alerts = sorted(group.alerts.select_related("api"), key=lambda alert: alert.rank)
        if any(channel.team for channel in channels):
            note_teams(alerts, now)
        routes = {alert: channels_for(alert, channels) for alert in alerts}
        unsent = {"event": "firing", "state": Delivery.State.DROPPED}
        deliveries = list(group.deliveries.exclude(**unsent).order_by("-pk"))
        composer = Composer(group, now)
        for channel in channels:
            own = (one for one in deliveries if one.channel_id == channel.pk)
            unresolved = list(takewhile(lambda one: one.event == "firing", own))
            routed = {alert for alert in alerts if channel in routes[alert]}
            if message := _next_message(alerts, routed, unresolved, silences, composer):
                channel.deliveries.create(
                    group=group,
                    event=message.event,
                    message=msgspec.to_builtins(message),
                    created_at=now,
                    next_at=now,
                )
        if all(alert.state == Alert.State.RESOLVED for alert in alerts):
            AlertGroup.objects.filter(pk=group.pk).update(closed_at=now)


def _next_message(
    alerts: Sequence[Alert],
    routed: Collection[Alert],
    unresolved: Sequence[Delivery],
    silences: Sequence[Silence],
    composer: Composer,
) -> Message | None:
    """Return the message that a channel is owed about a group's alerts, if any.

    `routed` holds the alerts that go to it, and `unresolved` its firing messages since its last
    resolve, the latest first.
    """
    now = composer.now
    earlier = [msgspec.convert(one.message, Message) for one in unresolved]
    payloads = [alert for message in earlier for alert in message.alerts]
    notified_ids = {one.id for one in payloads}
    critical_ids = {one.id for one in payloads if one.severity == "critical"}
    states = {}
    for alert in alerts:
        if alert.state == Alert.State.FIRING:
            until = max((s.ends_at for s in silences if s.covers(alert)), default=0)
            states[alert] = NotificationState(
                subject=_subject(alert.slug, alert.subject),
                critical=alert.critical,
                refusing=alert.rule == Rule.REFUSED,
                deliverable=alert in routed and until <= now,
                notified=alert.pk in notified_ids,
                notified_as_critical=alert.pk in critical_ids,
                unsilenced=bool(unresolved)
                and until > max(unresolved[0].created_at, alert.fired_at or 0),
            )
    event = _next_event(states.values(), {_subject(one.api, one.subject) for one in payloads})
    if event == "firing":
        return composer.firing([alert for alert, one in states.items() if one.deliverable])
    if event == "resolved":
        return composer.resolved([alert for alert in alerts if alert.pk in notified_ids], earlier)
    return None


def _next_event(
    firing: Collection[NotificationState], notified_subjects: Collection[str]
) -> Literal["firing", "resolved"] | None:
    """Return which kind of message is due, given the subjects sent since the last resolve."""
    deliverable = [alert for alert in firing if alert.deliverable]
    paged = any(alert.notified_as_critical for alert in firing)
    if any(
        alert.subject not in notified_subjects
        or alert.unsilenced
        or (alert.critical and not paged)
        or (alert.refusing and not alert.notified)
        for alert in deliverable
    ):
        return "firing"
    if notified_subjects and not deliverable and not any(alert.notified for alert in firing):
        return "resolved"
    return None


def _subject(slug: str | None, subject: str) -> str:
    return f"{slug} {subject}"
