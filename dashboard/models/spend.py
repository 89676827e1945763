"""What calls to language models used, and the admin's prices. No dollars are stored."""

from django.db import models

from dashboard.models.fields import reference
from dashboard.models.rollups import Counts

UNKNOWN_MODEL = "(unknown)"
# The lengths of input, in tokens, past which some model has a higher price.
CONTEXT_STEPS = (0, 32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000)
UNREPORTED = -1  # the context of calls whose input or output is not known
TOKEN_COUNTS = (
    *("input_tokens", "cached_tokens", "written_tokens", "written_1h_tokens", "output_tokens"),
    "searches",
)


class ModelUsage(Counts):
    """A rollup of calls that are billed at the same rates, so that their sums can be priced.

    Its finest grain is a second, which is kept for as long as single calls are.
    """

    pk = models.CompositePrimaryKey(
        "api", "grain", "at", "endpoint", "client", "account", "model", "tier", "context", "kinds"
    )
    api = reference("Api")
    grain = models.IntegerField()
    at = models.BigIntegerField()
    endpoint = reference("Endpoint")
    client = reference("Client")
    account = reference("Account")
    model = models.TextField()
    tier = models.TextField()  # empty for the standard one
    context = models.IntegerField()  # the highest of CONTEXT_STEPS that each call was past
    # A bit for each optional rate that the calls need, so that a missing one spoils no others.
    kinds = models.SmallIntegerField()

    recorded_at = models.BigIntegerField()
    billed = models.BigIntegerField()  # calls that were served, in whole or in part
    input_tokens = models.BigIntegerField(null=True)  # the next two included
    cached_tokens = models.BigIntegerField(null=True)
    written_tokens = models.BigIntegerField(null=True)  # to the cache; the next included
    written_1h_tokens = models.BigIntegerField(null=True)
    output_tokens = models.BigIntegerField(null=True)
    searches = models.BigIntegerField(null=True)


class Price(models.Model):
    """The admin's price of a model, in US dollars for a million tokens."""

    model = models.CharField(max_length=120, unique=True)  # with its tier, if not the standard one
    input = models.FloatField()
    cached = models.FloatField(null=True, blank=True)
    output = models.FloatField()
    cache_write = models.FloatField(null=True, blank=True)
    cache_write_1h = models.FloatField(null=True, blank=True)

    class Meta:
        ordering = ["model"]

    def __str__(self) -> str:
        return self.model
