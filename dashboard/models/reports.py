from typing import Any
from urllib.parse import urlencode

from django.db import models
from django.urls import reverse

from dashboard.models.alerts import Channel

SCHEDULE_RANGES = {"daily": "yesterday", "weekly": "last-week", "monthly": "last-month"}


class SavedReport(models.Model):
    """A report's query under a name, and the schedule on which it is mailed, if any."""

    class Schedule(models.TextChoices):
        NEVER = "", "Never"
        DAILY = "daily", "Daily: the day before"
        WEEKLY = "weekly", "Weekly: Monday to Sunday"
        MONTHLY = "monthly", "Monthly: the month before"

    name = models.CharField(
        max_length=60, unique=True, help_text="It heads the report and its e-mail."
    )
    query = models.JSONField()  # what `ReportForm` takes
    schedule = models.CharField(
        "send by e-mail",
        max_length=10,
        choices=Schedule,
        blank=True,
        help_text="It goes at 00:15 in the report's zone, for the period that has just ended.",
    )
    channel = models.ForeignKey(Channel, models.SET_NULL, null=True, related_name="+")
    recipients = models.JSONField(default=list)
    formats = models.JSONField(default=list)
    sent_until = models.DateField(null=True)  # the last day that the schedule is done with
    # Pairs of an address that a run failed to reach, and the first day that it has yet to get.
    owed_to = models.JSONField(default=list)
    sent_at = models.FloatField(null=True)
    error = models.TextField(blank=True)
    failures = models.IntegerField(default=0)  # in a row
    retry_at = models.FloatField(null=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def shown_query(self) -> dict[str, Any]:
        """The query that it opens with. A schedule sets the range, so one sees what is mailed."""
        rest = {name: value for name, value in self.query.items() if name not in ("from", "to")}
        return rest | {"range": SCHEDULE_RANGES[self.schedule]} if self.schedule else self.query

    def get_absolute_url(self) -> str:
        query = urlencode({**self.shown_query, "title": self.name}, doseq=True)
        return f"{reverse('reports')}?{query}"
