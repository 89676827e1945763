"""Finds the rates of a model on a day: the admin's own, or else those of genai-prices."""

from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

from collector.hook.quotamark_hook.usage import MEDIA, UNTIMED
from dashboard.models import Api, Price
from dashboard.models.spend import CONTEXT_STEPS, UNREPORTED

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice, PriceCalculation

_LIBRARY_PROVIDERS = {"azure-openai": "azure"}  # the others have our names


class Unpriced(StrEnum):
    """Why a call has no price."""

    NO_TOKENS = "no_tokens"
    BATCH = "batch"
    MEDIA = "media"
    CACHE = "cache"
    MODEL = "model"
    TIER = "tier"
    RATE = "rate"


class Rates(NamedTuple):
    """US dollars for a million of each thing that is billed, or None where that is not known."""

    input: Decimal | None
    cached: Decimal | None
    cache_write: Decimal | None
    cache_write_1h: Decimal | None
    output: Decimal | None
    searches: Decimal | None = None
    calls: Decimal | None = Decimal(0)


def price_name(model: str, tier: str) -> str:
    """Returns the name under which an admin prices a model in a tier."""
    return f"{model} {tier.removesuffix(UNTIMED)}".strip()


class PriceList:
    """The prices of one API's models, as they were set when it was made."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._own = {price.model: price for price in Price.objects.all()}

    def rates(self, model: str, tier: str, context: int, day: int) -> Rates | Unpriced:
        if context == UNREPORTED:
            return {"batch": Unpriced.BATCH, MEDIA: Unpriced.MEDIA}.get(tier, Unpriced.NO_TOKENS)
        if own := self._own.get(price_name(model, tier).lower()):
            given = own.input, own.cached, own.cache_write, own.cache_write_1h, own.output
            return Rates(*(None if rate is None else Decimal(str(rate)) for rate in given))
        if MEDIA in tier:
            return Unpriced.MEDIA
        if UNTIMED in tier:
            return Unpriced.CACHE
        if model.lower() in self._own:  # then the list price of its other tiers is not ours
            return Unpriced.TIER
        return _listed(self._api.base_url, self._api.provider.name, model, tier, context, day)


@lru_cache(maxsize=20_000)
def _listed(
    url: str, provider: str, model: str, tier: str, context: int, day: int
) -> Rates | Unpriced:
    from genai_prices.types import TimeOfDateConstraint

    standard = _look_up(url, provider, model, "", day)
    if standard is None:
        return Unpriced.MODEL
    dated = standard.model.prices if isinstance(standard.model.prices, list) else []
    if any(isinstance(each.constraint, TimeOfDateConstraint) for each in dated):
        return Unpriced.MODEL  # a day's rollup does not say at which hour
    found = _look_up(url, provider, model, tier, day) if tier else standard
    # The library gives the standard price for a tier that it does not know.
    if found is None or (tier and found.model_price == standard.model_price):
        return Unpriced.TIER
    return _rates_of(found.model_price, context)


def _look_up(url: str, provider: str, model: str, tier: str, day: int) -> "PriceCalculation | None":
    # It takes a fifth of a second to import. It reads its own files, and fetches only if told to.
    from genai_prices import Usage, calc_price

    calculate = partial(
        calc_price,
        Usage(),
        model,
        genai_request_timestamp=datetime.fromtimestamp(day, UTC),
        price_context=dict.fromkeys(("service_tier", "processing", "speed"), tier),
    )
    # Many makers speak OpenAI's protocol, so the address says more than the provider does.
    with suppress(LookupError):
        return calculate(provider_api_url=url)
    with suppress(LookupError):
        return calculate(provider_id=_LIBRARY_PROVIDERS.get(provider, provider))
    return None


def _rates_of(price: "ModelPrice", context: int) -> Rates:
    from genai_prices.types import ModelPrice, TieredPrices

    if price == ModelPrice():  # how the library lists a free model
        return Rates(*[Decimal(0)] * len(Rates._fields))
    next_step = next((step for step in CONTEXT_STEPS if step > context), float("inf"))

    def rate(*names: str) -> Decimal | None:
        found = next((each for name in names if (each := getattr(price, name)) is not None), None)
        if not isinstance(found, TieredPrices):
            return found
        if any(context < tier.start < next_step for tier in found.tiers):
            return None  # the calls may be on either side of it
        return [found.base, *(tier.price for tier in found.tiers if tier.start <= context)][-1]

    searches = rate("web_searches_kcount")
    return Rates(
        input=rate("input_mtok"),
        cached=rate("cache_read_mtok", "input_mtok"),
        cache_write=rate("cache_write_mtok", "input_mtok"),
        cache_write_1h=rate("cache_write_1h_mtok"),
        output=rate("output_mtok"),
        searches=searches and searches * 1000,
        calls=(rate("requests_kcount") or Decimal(0)) * 1000,
    )
