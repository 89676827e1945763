from django.db import models


class Channel(models.Model):
    """Somewhere to send messages. `url` and `secret` are sealed."""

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

    name = models.CharField(max_length=60, unique=True)
    type = models.CharField(max_length=12, choices=Type)
    url = models.TextField(blank=True)
    secret = models.TextField(blank=True)  # signs a webhook; an SMTP password; a routing key
    host = models.CharField(max_length=253, blank=True)
    port = models.IntegerField(null=True)
    security = models.CharField(max_length=10, choices=Security, default=Security.STARTTLS)
    username = models.CharField(max_length=254, blank=True)
    sender = models.CharField(max_length=254, blank=True)
    recipients = models.JSONField(default=list)
    # Slugs, or none for all. A relation would widen to all once its last API was deleted.
    apis = models.JSONField(default=list)
    critical_only = models.BooleanField(default=False)
    failing_since = models.FloatField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
