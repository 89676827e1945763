"""Tokens and dollars, from responses to sums."""

import random
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from dashboard.catalog.dimensions import Dimensions
from dashboard.core.grains import DAY
from dashboard.models import OTHER, Change, ModelUsage, Price, StoredCall
from dashboard.recording import model_usage
from dashboard.recording.retention import prune
from dashboard.usage.prices import Unpriced
from dashboard.usage.spend import spend_by
from tests.support.recording import EVER, T0, add_api, model_call, record

pytestmark = pytest.mark.django_db

MILLION = {"input_tokens": 1_000_000, "output_tokens": 0}
SMALL = {"input_tokens": 1000, "output_tokens": 100}
SONNET = "claude-sonnet-4-5"


def total(api, span=EVER):
    return spend_by(Dimensions(api), *span, ())[()]


def test_sums_cost_what_the_library_charges_for_each_call():
    api, draw = add_api("anthropic"), random.Random(1)
    calls, expected = [], 0
    for _ in range(300):
        # Opus lost its price for long contexts on 13 March 2026.
        at = datetime(2026, 3, 12, tzinfo=UTC).timestamp() + draw.uniform(0, 2 * DAY)
        model = draw.choice([SONNET, "claude-opus-4-6", "claude-haiku-4-5-20251001"])
        taken = draw.choice([5000, 199_999, 200_000, 200_001, 600_000])
        cached, minutes, hour, searches = (draw.choice([0, n]) for n in (900, 70, 50, 2))
        usage = {
            "input_tokens": taken - cached - minutes - hour,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": minutes + hour,
            "cache_creation": {"ephemeral_1h_input_tokens": hour},
            "server_tool_use": {"web_search_requests": searches},
            "output_tokens": 300,
        }
        calls.append(model_call(api, model, usage, "/v1/messages", at=at))
        used = Usage(
            input_tokens=taken,
            cache_read_tokens=cached,
            cache_write_tokens=minutes + hour,
            cache_write_1h_tokens=hour,
            web_searches=searches,
            output_tokens=300,
        )
        when = datetime.fromtimestamp(at, UTC)
        expected += calc_price(used, model, genai_request_timestamp=when).total_price
    record(api, *calls[:150])
    record(api, *calls[150:])
    spend = total(api)
    assert (spend.priced_usd, spend.unpriced_calls, spend.output_tokens) == (expected, 0, 90_000)


@pytest.mark.parametrize(
    ("provider", "model", "usage", "expected"),
    [
        ("openai", "gpt-5", MILLION, 1.25),
        ("openai", "gpt-5", MILLION | {"service_tier": "flex"}, 0.625),
        ("openai", "gpt-5", MILLION | {"service_tier": "scale"}, Unpriced.TIER),
        ("openai", "gpt-5.4", MILLION, 5),
        (
            "openai",
            "gpt-5",
            MILLION | {"input_tokens_details": {"audio_tokens": 5}},
            Unpriced.MEDIA,
        ),
        ("openai", "our-own", MILLION, Unpriced.MODEL),
        ("openai", "gpt-5", None, Unpriced.NO_TOKENS),
        ("openai", "gpt-5", {"input_tokens": 5}, Unpriced.NO_TOKENS),
        ("azure-openai", "gpt-5", MILLION, 1.25),
        ("azure-openai", "gpt-5", MILLION | {"service_tier": "flex"}, Unpriced.TIER),
        ("anthropic", SONNET, SMALL | {"service_tier": "batch"}, 0.00225),
        ("anthropic", SONNET, SMALL | {"inference_geo": "us"}, Unpriced.TIER),
        ("openrouter", "allenai/molmo-7b-d:free", SMALL, 0),
    ],
)
def test_a_call_is_priced_right_or_says_why_not(provider, model, usage, expected):
    api = add_api(provider)
    record(api, model_call(api, model, usage))
    spend = total(api)
    if isinstance(expected, Unpriced):
        assert (spend.usd, [why for why, _ in spend.unpriced]) == (None, [expected])
    else:
        assert (spend.usd, spend.unpriced_calls) == (expected, 0)


def test_a_batch_job_is_unpriced_and_a_refusal_is_free():
    api = add_api("openai")
    record(api, model_call(api, "gpt-5", None, status=429))
    assert (total(api).usd, total(api).refused) == (0, 1)
    record(api, model_call(api, "gpt-5", MILLION), model_call(api, None, None, "/batches"))
    assert total(api).usd_text == "at least $1.25"
    assert total(api).notes[1].startswith("Unpriced: 1 call (50%). A batch job's tokens")


def test_an_own_price_reaches_calls_that_were_pruned():
    api = add_api("anthropic")
    written = SMALL | {"cache_creation_input_tokens": 500}
    record(api, *(model_call(api, SONNET, usage, "/v1/messages") for usage in (SMALL, written)))
    prune(T0 + 400 * DAY)
    assert not StoredCall.objects.exists()
    assert ModelUsage.objects.filter(grain=1).count() == 0
    Price.objects.create(model=SONNET, input=2, output=10)
    assert (total(api).usd, total(api).unpriced) == (0.003, {(Unpriced.RATE, SONNET): 1})
    Price.objects.update(cache_write=4)
    assert total(api).usd == 0.008
    Price.objects.all().delete()
    assert total(api).usd == 0.010875


def test_any_range_holds_just_its_calls():
    api = add_api("openai")
    record(api, *(model_call(api, "gpt-5", MILLION, at=T0 + n) for n in (5, 10, 1000, 1810)))
    assert total(api, (T0 + 6, T0 + 1810)).input_tokens == 2_000_000


def test_models_past_the_cap_are_counted_together(monkeypatch):
    monkeypatch.setattr(model_usage, "MAX_MODELS", 2)
    api = add_api("openai")
    for names in ("ab", "cad"):
        record(api, *(model_call(api, name, SMALL) for name in names))
    found = spend_by(Dimensions(api), *EVER, ["model"])
    assert {name: spend.calls for (name,), spend in found.items()} == {"a": 2, "b": 1, OTHER: 2}


def test_the_library_is_imported_only_to_price_a_call():
    script = (
        "import sys, django; django.setup(); import dashboard.urls, dashboard.usage.spend;"
        "sys.exit('genai_prices' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_price_is_set_replaced_and_removed_on_its_page(admin_client):
    for typed in ("free", "-1", "nan"):
        page = admin_client.post("/settings/prices", {"model": "m", "input": typed, "output": "1"})
        assert list(page.context["form"].errors) == ["input"]
    admin_client.post("/settings/prices", {"model": "M", "input": "1", "cached": "1", "output": 2})
    admin_client.post(
        "/settings/prices", {"model": "m", "input": "$1.50", "output": "2", "replace": "on"}
    )
    assert admin_client.get("/settings/prices").context["rows"][0][1] == [1.5, None, 2, None, None]
    admin_client.post(f"/settings/prices/{Price.objects.get().pk}/remove")
    logged = Change.objects.filter(thing="price of m").order_by("pk")
    assert [change.action for change in logged] == ["added", "changed", "removed"]
