from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import time
from functools import cached_property

from django.db import models, transaction
from django.urls import reverse

from collector.providers import GENERAL, PROVIDERS, Provider
from collector.settings import ResponseRule, WatchedApi
from dashboard.core.formatting import quantity
from dashboard.core.secrets import SecretError, unseal


class ApiQuerySet(models.QuerySet["Api"]):
    def active(self) -> "ApiQuerySet":
        """Those to forward to, poll, alert on and show as current. An archived API is history."""
        return self.filter(archived=False)


class Api(models.Model):
    slug = models.CharField(max_length=63, unique=True)
    base_url = models.CharField(max_length=500)  # with a placeholder for any secret in its path
    secret_base_url = models.TextField(blank=True, default="")  # the whole of such a one, sealed
    provider_name = models.CharField(max_length=40, default=GENERAL.name)
    plan = models.CharField(max_length=40, blank=True)
    proxied = models.BooleanField(default=True)  # False until an admin enables a found API
    archived = models.BooleanField(default=False)
    first_call_at = models.FloatField(null=True)
    last_call_at = models.FloatField(null=True)
    deriving_failed_at = models.FloatField(null=True)  # set while its gauges cannot be updated
    unwatched_at = models.FloatField(null=True)  # its last call that a cap left with no gauge
    history_stamp = models.BigIntegerField(default=0)  # changes when late calls change the past

    objects = ApiQuerySet.as_manager()

    class Meta:
        ordering = ["slug"]

    def __str__(self) -> str:
        return self.slug

    def get_absolute_url(self) -> str:
        return reverse("api", args=[self.slug])

    @property
    def provider(self) -> Provider:
        return PROVIDERS.get(self.provider_name, GENERAL)

    @property
    def real_base_url(self) -> str:
        """The URL to call. It may hold a secret, so it is never shown or stored as it is."""
        if self.secret_base_url:
            with suppress(SecretError):  # under another secret key, it must be entered again
                return unseal(self.secret_base_url)
        return self.base_url

    @staticmethod
    def lock(api_id: int) -> "Api":
        """Returns an API, locked until the transaction ends, so that one recorder writes it."""
        # `no_key` lets others refer to it meanwhile, or two could deadlock.
        return Api.objects.select_for_update(no_key=True).get(pk=api_id)

    @contextmanager
    def between_recordings(self) -> Iterator[None]:
        """Opens a transaction in which rows that the recorder writes too can be written.

        It takes the recorder's lock. Else the two would lock those rows in different orders.
        """
        with transaction.atomic():
            Api.lock(self.pk)
            yield

    def note_unwatched(self, at: float) -> None:
        Api.objects.filter(pk=self.pk).exclude(unwatched_at__gte=at).update(unwatched_at=at)

    def watched(self) -> WatchedApi:
        return WatchedApi(self.slug, self.real_base_url, self.provider.name, self._rules)

    @cached_property
    def _rules(self) -> tuple[ResponseRule, ...]:
        rules = (stored.rule() for stored in self.response_rules.all())
        return tuple(sorted(rules, key=lambda rule: rule.name))


class Route(models.Model):
    """A path template that names endpoints: an admin's rule, from a description, or learned."""

    class Origin(models.TextChoices):
        RULE = "rule"
        OPENAPI = "openapi"
        LEARNED = "learned"

    api = models.ForeignKey(Api, models.CASCADE, related_name="routes")
    origin = models.CharField(max_length=10, choices=Origin)
    template = models.TextField()


class DeclaredLimit(models.Model):
    """A limit that the admin gave us. It replaces a published one of the same name."""

    api = models.ForeignKey(Api, models.CASCADE, related_name="declared_limits")
    quota = models.CharField(max_length=60)
    size = models.FloatField()
    unit = models.CharField(max_length=8, default="calls")  # or "tokens" or "dollars", of a budget
    team = models.CharField(max_length=64, blank=True, default="")
    window_s = models.IntegerField()
    endpoints = models.CharField(max_length=300, default="*")
    per_endpoint = models.BooleanField(default=False)
    per_account = models.BooleanField(default=True)
    sliding = models.BooleanField(default=False)
    zone = models.CharField(max_length=60, default="UTC")
    reset_time = models.TimeField(default=time())
    reset_day = models.SmallIntegerField(default=1)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["api", "quota"], name="declared_limit_name")]

    @property
    def typed_size(self) -> int | str:
        """Its size as its form takes it."""
        return int(self.size) if self.unit == "calls" else quantity(self.size, self.unit)


class StoredResponseRule(models.Model):
    """An admin's rule for reading an API's responses. See `ResponseRule` for its fields."""

    api = models.ForeignKey(Api, models.CASCADE, related_name="response_rules")
    name = models.CharField(max_length=60)
    kind = models.CharField(max_length=12, blank=True)
    status = models.SmallIntegerField(null=True, blank=True)
    code = models.CharField(max_length=100, blank=True)
    text = models.CharField(max_length=200, blank=True)
    remaining_header = models.CharField(max_length=80, blank=True)
    used_header = models.CharField(max_length=80, blank=True)
    limit_header = models.CharField(max_length=80, blank=True)
    reset_header = models.CharField(max_length=80, blank=True)
    window_s = models.IntegerField(null=True)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["api", "name"], name="response_rule_name")]

    def rule(self) -> ResponseRule:
        values = {field: getattr(self, field) for field in ResponseRule.__struct_fields__}
        return ResponseRule(**{field: value for field, value in values.items() if value})
