"""Budgets of dollars and tokens, from the form to the gauge."""

from types import SimpleNamespace

import pytest

from dashboard.catalog.dimensions import Dimensions
from dashboard.catalog.dirty import mark_budgets_dirty
from dashboard.catalog.limits import LimitForm
from dashboard.catalog.prices import PriceForm
from dashboard.catalog.teams import TeamForm
from dashboard.core.grains import DAY, HOUR
from dashboard.models import Alert, Coverage, Incident, Price, Team
from dashboard.quotas.forecast.sentences import outlook
from dashboard.quotas.history import peak_shares
from dashboard.quotas.ledger import spending
from dashboard.reports.status import check
from tests.support import alerts
from tests.support.pages import markup
from tests.support.recording import T0, add_api, call, declare, derive, gauges, model_call, record

pytestmark = pytest.mark.django_db

USAGE = {"input_tokens": 800_000, "output_tokens": 100_000}  # $2 of gpt-5


@pytest.fixture
def api():
    Team.objects.create(name="shop", clients=["cart"])
    return add_api("openai")


def budget(api, now=T0 + 100):
    [gauge] = [one for one in gauges(api, now) if one.is_budget]
    return gauge


def save(form):
    assert form.is_valid(), form.errors
    form.save()
    derive(T0 + 100)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ({"size": "$500"}, (500, "dollars", "budget a month")),
        ({"size": "$1,200.50", "team": "SHOP"}, (1200.5, "dollars", "shop budget a month")),
        ({"size": "12,50 USD"}, (12.5, "dollars", "budget a month")),
        ({"size": "20M tokens"}, (20_000_000, "tokens", "token budget a month")),
        *(({"size": size}, "size") for size in ("$", "$0", "$5.000", "$nan", "€5", "1.5 tokens")),
        ({"size": "$5", "team": "nobody"}, "team"),
        ({"size": "$5", "window": "second"}, "window"),
        ({"size": "500", "team": "shop"}, "team"),
        ({"size": "$5", "per_endpoint": True}, "per_endpoint"),
    ],
)
def test_the_form_takes_dollars_and_tokens(api, typed, expected):
    form = LimitForm({"window": "month", **typed}, api)
    if isinstance(expected, str):
        assert list(form.errors) == [expected]
    else:
        assert form.is_valid(), form.errors
        limit = form.save()
        assert (limit.size, limit.unit, limit.quota) == expected


@pytest.mark.parametrize(
    ("size", "window", "team", "use", "state"),
    [
        ("$10", "month", "", "$6.00 of $10.00 used", "ok"),
        ("$4.50", "month", "shop", "$4.00 of $4.50 used", "near"),
        ("$5", "day", "", "$6.00 of $5.00 used", "exhausted"),
        ("$5", "hour", "", "$4.00 of $5.00 used", "near"),
        ("9M tokens", "minute", "", "900,000 of 9,000,000 tokens used", "ok"),
    ],
)
def test_a_budget_counts_its_window_and_its_team(api, size, window, team, use, state):
    record(
        api,
        model_call(api, "gpt-5", USAGE, at=T0 - 40 * DAY, client="cart"),
        model_call(api, "gpt-5", USAGE, at=T0 - 2 * HOUR, client="cart"),
        model_call(api, "gpt-5", USAGE, at=T0, client="cart", token="B"),
        model_call(api, "gpt-5", USAGE, at=T0 + 90, client="lab"),
    )
    declare(api, size, window, team=team)
    gauge = budget(api)
    assert (gauge.budget_use, gauge.level.state) == (use, state)
    assert peak_shares(api, [gauge], T0, T0 + HOUR)[gauge] == pytest.approx(gauge.level.share)


def test_unpriced_calls_make_it_at_least_until_a_price_is_set(api):
    declare(api, "$100", "day")
    record(api, model_call(api, "ours", USAGE))
    assert budget(api).budget_use == "The use of $100.00 is not known: 1 call had no price"
    record(api, model_call(api, "gpt-5", USAGE))
    assert budget(api).budget_use == "At least $2.00 of $100.00 used; 1 call had no price"
    assert "leaves out many calls" in check([api], T0 + 100)[1]
    record(api, *(model_call(api, "gpt-5", USAGE) for _ in range(19)))
    assert (budget(api).level.state, budget(api).level.left_out) == ("ok", 1)
    save(PriceForm({"model": "ours", "input": "50", "output": "50"}))
    gauge = budget(api)
    assert gauge.budget_use == "$85.00 of $100.00 used"
    assert peak_shares(api, [gauge], T0, T0 + HOUR) == {gauge: 0.85}


def test_a_teams_budget_follows_its_clients_and_names_its_spenders(api):
    record(api, *(model_call(api, "gpt-5", USAGE, client=c) for c in ("cart", "lab", "lab", "ads")))
    declare(api, "$10", "day", team="shop")
    save(TeamForm({"clients": "cart, lab"}, Team.objects.get()))
    gauge, dimensions = budget(api), Dimensions(api)
    assert peak_shares(api, [gauge], T0, T0 + HOUR) == {gauge: 0.6}
    spent = spending(dimensions, gauge, T0, T0 + 100, T0 + 100).by(dimensions, "client")
    assert [(str(one.name), one.amount) for one in spent] == [("lab", 4), ("cart", 2)]


def test_no_refusal_is_put_down_to_a_budget(api):
    declare(api, "$1", "day")
    refused = call(api, "/chat/completions", 429, {"retry-after": "50340"}, at=T0 + 60)
    record(api, model_call(api, "gpt-5", USAGE), refused)
    gauge = budget(api)
    assert (gauge.level.used, gauge.level.refusal) == (2, None)
    assert Incident.objects.get().quota_id != gauge.id


def test_a_budget_warns_its_team_before_it_runs_out_and_speaks_of_no_refusal(
    api, admin_client, monkeypatch
):
    for team in ("shop", "lab"):
        alerts.add_channel(team, team=team)
    declare(api, "$160", "day", team="shop")
    Coverage.objects.create(api=api, start=T0 - 11 * HOUR, end=T0 + HOUR)
    times = range(T0 - 10 * HOUR, T0, 600)
    record(api, *(model_call(api, "gpt-5", USAGE, at=at, client="cart") for at in times))
    record(api, model_call(api, "ours", USAGE, client="cart"))
    alerts.check(1, 125, 140)
    warning = Alert.objects.get(rule="forecast")
    assert warning.title == "api: shop budget a day is forecast to run out"
    assert warning.detail.startswith("At least $120.00 of $160.00 used; 1 call had no price")
    record(api, *[model_call(api, "gpt-5", USAGE, at=T0 + 150, client="cart")] * 21, now=T0 + 150)
    alerts.check(151, 300)
    assert (alerts.told("shop"), alerts.told("lab")) == (["warning", "critical"], [])
    assert not any("refus" in alert.title + alert.detail for alert in Alert.objects.all())
    monkeypatch.setattr("dashboard.pages.quota.time", SimpleNamespace(time=lambda: T0 + 300))
    page = markup(admin_client.get(budget(api, T0 + 300).get_absolute_url()))
    assert "At least $162.00 of $160.00 used" in page


@pytest.mark.parametrize(("size", "each"), [("$10", 1), ("1000", 100)])
@pytest.mark.parametrize("watched_before", [False, True], ids=["new", "after an outage"])
def test_unwatched_days_are_not_taken_for_idle_ones(api, size, each, watched_before):
    start = 30 * DAY
    now = T0 + start
    declare(api, size, "month", now - 300)
    Coverage.objects.create(api=api, start=now - 300, end=now + HOUR)
    if watched_before:
        Coverage.objects.create(api=api, start=T0 - DAY, end=T0 + 2 * DAY)
    usage = {"input_tokens": 800_000, "output_tokens": 0}  # $1
    made = [model_call(api, "gpt-5", usage, at=now + 5 * n) for n in range(9)]
    record(api, *made * each, now=now + 45)
    [gauge] = gauges(api, now + 45)
    assert (gauge.level.share, outlook(gauge, now + 45)) == (0.9, "Too little data for a forecast")
    alerts.check(start + 45)
    assert alerts.firing() == ["near"]


def test_a_burst_on_a_budget_warns_though_the_month_was_quiet(api):
    now = T0 + 30 * DAY
    declare(api, "$10", "month", now)
    Coverage.objects.create(api=api, start=T0 - DAY, end=now + HOUR)
    record(api, *(model_call(api, "gpt-5", USAGE, at=now + n) for n in range(4)), now=now + 5)
    alerts.check(30 * DAY + 5)
    assert alerts.firing() == ["near"]


@pytest.mark.parametrize("priced_calls", [1, 4], ids=["unknown", "at least near"])
def test_a_used_up_budget_that_loses_its_prices_has_no_room_again(api, priced_calls):
    alerts.add_channel()
    declare(api, "$10", "day")
    Coverage.objects.create(api=api, start=T0 - DAY, end=T0 + DAY)
    save(PriceForm({"model": "ours", "input": "50", "output": "50"}))
    record(api, *(model_call(api, m, USAGE) for m in ["ours", *["gpt-5"] * priced_calls]))
    alerts.check(101, 120)
    Price.objects.all().delete()
    mark_budgets_dirty()
    alerts.check(130, 500, 900)
    assert budget(api, T0 + 900).level.used == 2 * priced_calls
    assert (Alert.objects.get(rule="used_up").state, alerts.told()[0]) == ("firing", "critical")
    save(PriceForm({"model": "ours", "input": "0.1", "output": "0.1"}))
    alerts.check(910, 1300)
    assert Alert.objects.get(rule="used_up").ending == "The quota has room again."
