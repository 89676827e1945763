"""Alerts, the settings that shape them, and the channels that they are sent to."""

from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models

from dashboard.models.apis import Api

MAX_TYPED_CHARS = 2000
MAX_MINUTES = 24 * 60


class Rule(models.TextChoices):
    """The kinds of alert, in the order that a message lists them."""

    REFUSED = "refused", "Being refused"
    USED_UP = "used_up", "Used up"
    FORECAST = "forecast", "Forecast to run out"
    NEAR = "near", "Near the limit"
    LOWERED = "lowered", "Limit lowered"
    ERRORS = "errors", "Jump in errors"
    SILENT = "silent", "Collector silent"
    POLL = "poll", "Poll failing"
    UNRECORDED = "unrecorded", "Calls not recorded"


class AlertGroup(models.Model):
    """Related alerts, which go out as one message."""

    key = models.CharField(max_length=32)  # names it to receivers
    topic = models.CharField(max_length=63)  # an API's slug, or empty for quotamark itself
    due_at = models.FloatField()  # until then it gathers alerts, and sends nothing
    closed_at = models.FloatField(null=True, db_index=True)


class Alert(models.Model):
    """One rule's finding about one subject, from pending to resolved."""

    OTHERS = "others"  # the subject of an alert that stands for too many to list

    class State(models.TextChoices):
        PENDING = "pending"
        FIRING = "firing"
        RESOLVED = "resolved"

    # It outlives its API, so that whoever was told of it is told of its end.
    api = models.ForeignKey(Api, models.SET_NULL, null=True, related_name="+")
    rule = models.CharField(max_length=12, choices=Rule)
    subject = models.TextField()  # alerts that share it are related
    quota = models.TextField(blank=True)  # its name, as thresholds and silences have it
    quota_title = models.TextField(blank=True)
    state = models.CharField(max_length=8, choices=State, db_index=True)
    critical = models.BooleanField(default=False)
    no_data = models.BooleanField(default=False)
    title = models.TextField()
    detail = models.TextField()
    path = models.TextField()  # of the page that explains it
    incident_id = models.BigIntegerField(null=True)
    teams = models.JSONField(default=list)  # whose clients have spent or been refused in it
    teams_at = models.FloatField(default=0)  # when the ledger was last asked for them
    resets_at = models.FloatField(null=True)
    ending = models.TextField(blank=True)  # why it resolved
    group = models.ForeignKey(AlertGroup, models.CASCADE, null=True, related_name="alerts")
    started_at = models.FloatField()
    fired_at = models.FloatField(null=True)
    clear_since = models.FloatField(null=True)
    resolved_at = models.FloatField(null=True)

    @property
    def slug(self) -> str | None:
        return self.api.slug if self.api else None

    @property
    def severity(self) -> str:
        return "critical" if self.critical else "warning"

    @property
    def rank(self) -> tuple[bool, int, bool, int]:
        """Returns a sort key that puts the worst alert first."""
        return not self.critical, Rule.values.index(self.rule), self.subject != self.OTHERS, self.pk


def _between(lowest: int, highest: int, message: str | None = None) -> list[Any]:
    return [MinValueValidator(lowest, message), MaxValueValidator(highest, message)]


NOT_A_PERCENTAGE = "Write a percentage from 1 to 100, such as 80."
_PERCENT: dict[str, Any] = {
    "null": True,
    "blank": True,
    "validators": _between(1, 100, NOT_A_PERCENTAGE),
}
_MINUTES: dict[str, Any] = {"null": True, "blank": True, "validators": _between(0, MAX_MINUTES)}


class Thresholds(models.Model):
    """The alert thresholds that an admin set for an API or one of its quotas. NULL inherits."""

    api = models.ForeignKey(Api, models.CASCADE, related_name="thresholds")
    quota = models.CharField(max_length=300, blank=True, help_text="Empty for the whole API.")
    near_percent = models.FloatField(
        "near the limit at (%)", help_text="Once set, no forecast overrules it.", **_PERCENT
    )
    refusals = models.IntegerField(
        "refusals that warn",
        null=True,
        blank=True,
        validators=_between(1, 10**9),
        help_text="In one incident.",
    )
    critical_minutes = models.FloatField(
        "critical after (minutes)", help_text="Of refusals.", **_MINUTES
    )
    error_percent = models.FloatField(
        "errors at (%)", help_text="Of five minutes’ calls, for the whole API.", **_PERCENT
    )
    hold_minutes = models.FloatField(
        "pending for (minutes)", help_text="Before it fires.", **_MINUTES
    )
    keep_minutes = models.FloatField(
        "clear for (minutes)", help_text="Before it resolves.", **_MINUTES
    )

    class Meta:
        ordering = ["quota"]
        constraints = [models.UniqueConstraint(fields=["api", "quota"], name="thresholds_scope")]


class Silence(models.Model):
    """A pause in the messages about some alerts. An empty API, quota or rule stands for all."""

    api = models.ForeignKey(Api, models.CASCADE, null=True, blank=True, related_name="+")
    quota = models.CharField(
        max_length=300, blank=True, help_text="Optional. Its name, as the API’s page has it."
    )
    rule = models.CharField("alert", max_length=12, choices=Rule, blank=True)
    ends_at = models.FloatField()
    reason = models.CharField(max_length=300)
    author = models.CharField(max_length=150)

    def covers(self, alert: Alert) -> bool:
        return (
            self.api_id in (None, alert.api_id)
            and self.rule in ("", alert.rule)
            and self.quota.lower() in ("", alert.quota.lower(), alert.quota_title.lower())
        )


class Channel(models.Model):
    """A destination for messages. Its `url` and `secret` are stored encrypted."""

    class Type(models.TextChoices):
        SLACK = "slack", "Slack"
        EMAIL = "email", "E-mail"
        WEBHOOK = "webhook", "Webhook"
        PAGERDUTY = "pagerduty", "PagerDuty"
        APPRISE = "apprise", "Other service"

    class Security(models.TextChoices):
        STARTTLS = "starttls", "STARTTLS"
        TLS = "tls", "TLS"
        NONE = "none", "None"

    name = models.CharField(max_length=60, unique=True, help_text="Such as on-call.")
    type = models.CharField(max_length=12, choices=Type)
    url = models.TextField(max_length=MAX_TYPED_CHARS, blank=True)
    # It signs a webhook, or is an SMTP password or a routing key.
    secret = models.TextField(max_length=MAX_TYPED_CHARS, blank=True)
    host = models.CharField(
        "SMTP server",
        max_length=253,
        validators=[
            RegexValidator(
                r"^[A-Za-z0-9._-]+$", "Write the name alone, like smtp.example.com, with no port."
            )
        ],
    )
    port = models.IntegerField(
        null=True, blank=True, validators=_between(1, 65535), help_text="Optional: 587, 465 or 25."
    )
    security = models.CharField(max_length=10, choices=Security, default=Security.STARTTLS)
    username = models.CharField(max_length=254, blank=True, help_text="Optional.")
    sender = models.CharField("from", max_length=254)
    recipients = models.JSONField(default=list, blank=True)
    # Slugs, or none for all. A relation would widen to all once its last API was deleted.
    apis = models.JSONField(default=list, blank=True)
    team = models.TextField(blank=True)  # its name, or empty for a general channel
    critical_only = models.BooleanField(default=False)
    failing_since = models.FloatField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def is_for_alerts(self) -> bool:
        """False for an e-mail channel with no recipients, which only sends reports."""
        return self.type != self.Type.EMAIL or bool(self.recipients)

    def takes(self, alert: Alert) -> bool:
        """Returns whether an alert's API and severity suit it. `alerts.routing` adds the team."""
        # An alert with no API is about all of them, unless it has outlived its own.
        about_all = alert.api_id is None and alert.rule == Rule.UNRECORDED
        routed = not self.apis or about_all or alert.slug in self.apis
        return self.is_for_alerts and routed and (alert.critical or not self.critical_only)


class Delivery(models.Model):
    """One message for one channel. These rows are both the queue and the log."""

    class State(models.TextChoices):
        WAITING = "waiting"
        SENT = "sent"
        FAILED = "failed"
        DROPPED = "dropped"  # silenced, superseded, or a resolve whose firing never arrived
        UNCONFIRMED = "unknown", "Unconfirmed"  # it went out, and no answer came

    channel = models.ForeignKey(Channel, models.CASCADE, related_name="deliveries")
    group = models.ForeignKey(AlertGroup, models.CASCADE, null=True, related_name="deliveries")
    event = models.CharField(max_length=8)  # firing, resolved or test
    message = models.JSONField()
    state = models.CharField(max_length=8, choices=State, default=State.WAITING, db_index=True)
    attempts = models.IntegerField(default=0)
    error = models.TextField(blank=True)
    created_at = models.FloatField()
    next_at = models.FloatField()
    sent_at = models.FloatField(null=True)
