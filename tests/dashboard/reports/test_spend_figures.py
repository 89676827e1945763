"""Tokens and spend in reports and on an API's page."""

import io
import json
import time
from datetime import UTC

import openpyxl
import pytest

from dashboard.core.grains import DAY, floor_to
from dashboard.models import Api, Team
from dashboard.reports.files import report_file
from dashboard.reports.usage import Report
from tests.support.pages import markup
from tests.support.recording import add_api, call, model_call, record

pytestmark = pytest.mark.django_db

USAGE = {"input_tokens": 1_000_000, "input_tokens_details": {"cached_tokens": 200_000}}
USAGE |= {"output_tokens": 100_000}  # at gpt-5's prices, $1 + $0.025 + $1
START = floor_to(time.time(), DAY) - 2 * DAY
COLUMNS = ("calls", "input_tokens", "cached_tokens", "output_tokens", "spend_usd", "unpriced_calls")


@pytest.fixture(autouse=True)
def _calls(db):
    Team.objects.create(name="shop", clients=["cart", "search"])
    api, plain = add_api("openai"), add_api(slug="plain", base_url="https://plain.example.test")
    record(plain, call(plain, at=START, client="cart"))
    record(
        api,
        model_call(api, "gpt-5", USAGE, at=START, client="cart"),
        model_call(api, "gpt-5", USAGE, at=START + DAY, client="search"),
        model_call(api, "gpt-5", None, at=START + DAY, client="search"),
        model_call(api, "our-own", USAGE, at=START, client="lab"),
        call(api, "/models", at=START, client="lab"),
    )


def report(*by, **filters):
    return Report(START, START + 2 * DAY, UTC, by, list(Api.objects.all()), filters)


def figures(*by, **filters):
    rows = json.loads(report_file(report(*by, **filters), "json").content)
    return {" ".join(row[one] for one in by): [row[name] for name in COLUMNS] for row in rows}


def test_rows_have_tokens_and_spend_and_never_a_false_zero():
    priced, unpriced = (
        [2_000_000, 400_000, 200_000, 4.05, 1],
        [1_000_000, 200_000, 100_000, None, 1],
    )
    assert figures("model") == {"gpt-5": [3, *priced], "our-own": [1, *unpriced]}
    assert figures("team") == {"shop": [4, *priced], "(no team)": [2, *unpriced]}
    assert figures("team", "model", team=["shop"]) == {"shop gpt-5": [3, *priced]}
    assert figures("api")["plain"] == [1, None, None, None, None, 0]
    assert [row[4] for row in figures("day").values()] == [2.025, 2.025]
    assert "No price is known for our-own." in report("model").rows()[1]["spend_note"]


def test_files_say_what_a_sum_leaves_out():
    text = report_file(report("team"), "html").content.decode()
    assert "spend on models was at least $4.05; 2 calls had no price" in text
    assert "Unpriced: 1 call (25%). No count of input and output tokens was seen for gpt-5" in text
    assert "By team: tokens and spend" in text
    book = openpyxl.load_workbook(io.BytesIO(report_file(report("team"), "xlsx").content))
    assert [row[-2:] for row in book["Models"].values][1:] == [(4.05, 1), (None, 1)]


@pytest.mark.parametrize(("group", "name"), [("model", "gpt-5"), ("team", "shop")])
def test_an_apis_page_shows_them(admin_client, group, name):
    page = admin_client.get(f"/apis/api?range=7d&spend={group}")
    first, spend = page.context["spend"]["rows"].page[0]
    assert (first, spend.usd_text) == (name, "at least $4.05")
    assert "Spend is an estimate" in markup(page)
    assert "Tokens and spend" not in markup(admin_client.get("/apis/plain?range=7d"))


def test_the_reports_page_shows_them(admin_client):
    page = admin_client.get("/reports?by=client")
    shown = [(line.names["client"], line.spend.usd_text) for line in page.context["spend"].page]
    assert shown == [("cart", "$2.02"), ("search", "at least $2.02"), ("lab", "unpriced")]
    assert "at least $2.02" in markup(page)
