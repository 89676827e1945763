from django.db import models

from dashboard.models.fields import reference


class Outcome(models.IntegerChoices):
    OK = 0
    REFUSED = 1
    ERROR = 2


class CallFacts(models.Model):
    api = reference("Api")
    started_at = models.FloatField()
    endpoint = reference("Endpoint")
    client = reference("Client")
    account = reference("Account")
    status = models.SmallIntegerField(null=True)

    class Meta:
        abstract = True


class StoredCall(CallFacts):
    recorded_at = models.BigIntegerField()
    source = models.CharField(max_length=8)
    outcome = models.SmallIntegerField(choices=Outcome)
    headers_ms = models.IntegerField(null=True)
    total_ms = models.IntegerField(null=True)
    cost = models.FloatField(null=True)
    cost_unit = models.CharField(max_length=40, null=True)  # with no cost: it was not reported
    model = models.TextField(null=True)
    input_tokens = models.IntegerField(null=True)  # cached ones included
    cached_tokens = models.IntegerField(null=True)
    output_tokens = models.IntegerField(null=True)
    weight = models.FloatField()
    peak = models.FloatField(null=True)  # the largest share of a quota that was used
    readings = models.BinaryField(null=True)  # see `usage.calls.StoredReading`
    request_digest = models.BigIntegerField(null=True)  # equal requests share it
    retry_count = models.SmallIntegerField(db_default=0)  # as the caller's SDK stated it

    class Meta:
        indexes = [models.Index(fields=["api", "started_at"], name="call_time")]


class FailedCall(CallFacts):
    """A refusal or an error. It stands alone, since a refusal outlives its call's row."""

    expires_at = models.BigIntegerField(db_index=True)
    kind = models.CharField(max_length=12, blank=True)  # empty for an error
    quota = models.TextField(default="")  # the name of the quota that refused, where it was said
    wait_s = models.FloatField(null=True)
    code = models.TextField()
    message = models.TextField()
    headers = models.JSONField()

    class Meta:
        indexes = [models.Index(fields=["api", "started_at"], name="failed_call_time")]


class RefusalCount(models.Model):
    """One caller's like refusals in one minute. Unlike single refusals, these are kept for good."""

    api = reference("Api")
    minute = models.BigIntegerField()
    series = reference("Series")  # what the responses named as the limit
    kind = models.CharField(max_length=12)
    account = reference("Account")
    endpoint = reference("Endpoint")
    client = reference("Client")
    had_readings = models.BooleanField()
    imported = models.BooleanField()
    misdated = models.BooleanField()  # imported, and dated in the future

    refusals = models.BigIntegerField()
    first_at = models.FloatField()
    last_at = models.FloatField()
    answered_at = models.FloatField()  # of the last
    wait_s = models.FloatField(null=True)  # the longest that was stated
    wait_until = models.FloatField(null=True)
    limit = models.FloatField(null=True)  # the size that they stated, with no reading

    # The worker derives the rest.
    quota = reference("Quota", null=True)  # the one that refused
    holds_until = models.FloatField(null=True)  # it refuses until then, unless a call gets through
    incident = models.ForeignKey("Incident", models.SET_NULL, null=True, related_name="counts")
    accepted_at = models.FloatField(null=True)  # the call that showed recovery from them

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=[
                    *("api", "minute", "series", "kind", "account", "endpoint", "client"),
                    *("had_readings", "imported", "misdated"),
                ],
                name="refusal_count_key",
            )
        ]
        indexes = [
            models.Index(fields=["api", "holds_until"], name="refusal_count_holds"),
            models.Index(fields=["api", "quota", "minute"], name="refusal_count_quota"),
        ]
