import pytest
from django.utils.html import escape

from dashboard.capacity.outlook import history_of
from dashboard.capacity.report import capacity_section
from dashboard.demo import catalog
from dashboard.demo.monday import MondayStandIn
from dashboard.storage.models import Api, Client, Coverage, DeclaredLimit, Endpoint
from tests.support.recording import T0, add_api, call, quota_headers
from tests.support.what_if import DAY, MIDNIGHT, add_watched, send, store

pytestmark = pytest.mark.django_db

NAMES = ("=1+1", "<a href=x>", "<!channel>", "日本語")


@pytest.fixture
def clock(monkeypatch):
    return lambda at: monkeypatch.setattr("time.time", lambda: at)


def growing(days, window_s=DAY, size=100, rise=1):
    """10 calls on the first day, and `rise` more on each."""
    api = add_api()
    DeclaredLimit.objects.create(api=api, quota="own", size=size, window_s=window_s)
    times = [MIDNIGHT + day * DAY + n for day in range(days) for n in range(10 + rise * day)]
    return api, store(api, [call(api, at=at) for at in times])


def test_the_next_plan_is_judged_on_one_page(admin_client, clock):
    api, stand_in = add_watched("monday", "standard"), MondayStandIn("standard")
    calls = [send(api, stand_in, catalog.LIST_USERS, T0 + n * 7.3) for n in range(1100)]
    clock(store(api, calls))
    page = admin_client.get("/capacity/monday").context
    assert page["verdict"] == (
        "With the limits as they are, 100 calls would have been refused, on 1 day."
        " The limit that binds is daily calls."
    )
    assert page["advice"] == "The pro plan would have refused none of the recorded calls."
    assert "too little data" in page["trend"]
    assert not page["doubt"]

    url = page["outlook"].get_absolute_url()
    for query, refused in {"plan=trial": 900, "size=1,050": 50, "plan=standard": 100}.items():
        page = admin_client.get(f"{url}?{query}").context
        assert (page["result"].refused, page["form"].errors) == (refused, {})
    for query in ("plan=gold", "size=0", "size=1,5", "size=1e999", "without=999", "from=soon"):
        response = admin_client.get(f"{url}?{query}")
        assert response.context["result"].refused == 100
        assert b'class="notice error"' in response.content
    assert admin_client.get("/capacity/monday/999999").status_code == 404


def test_a_growing_quota_gets_a_date(admin_client, clock):
    api, now = growing(30)
    clock(now)
    assert b"About 30 May 2027" in admin_client.get("/capacity").content
    page = admin_client.get("/capacity/api?size=30").context
    assert page["result"].refused == sum(range(10))
    series = {one["name"]: one["values"] for one in page["peaks_chart"]["series"]}
    assert series["Peak use"] == series["Trend"] == list(range(10, 40))
    narrowed = admin_client.get("/capacity/api?size=30&from=2027-03-29&to=2027-03-30").context
    assert narrowed["result"].refused == 8 + 9
    assert "about 30 May 2027" in capacity_section([api], now)


def test_days_when_nothing_was_collecting_are_unknown(admin_client, clock):
    api, now = growing(30)
    Coverage.objects.update(start=MIDNIGHT + 15 * DAY)
    [outlook] = history_of(api, now).outlooks
    assert (outlook.known_days, outlook.trend) == (14, None)
    clock(now)
    assert (
        "15\u00a0days" in dict(admin_client.get("/capacity/api").context["notes"])["Not collecting"]
    )


def test_a_monthly_quotas_climb_is_no_trend():
    api, now = growing(40, window_s=30 * DAY, size=400, rise=0)
    [outlook] = history_of(api, now).outlooks
    assert (outlook.trend.level, outlook.trend.direction, outlook.days_left) == (
        300,
        "steady",
        None,
    )


def test_pages_without_quotas_say_what_to_do(admin_client):
    api = add_api()
    assert b"no quota to plan for" in admin_client.get("/capacity").content
    assert b"Declare a limit" in admin_client.get("/capacity/api").content
    assert "nothing to plan from" in capacity_section([api], T0)


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(admin_client, clock, name):
    api = add_api()
    DeclaredLimit.objects.create(api=api, quota=name, size=1, window_s=60, per_endpoint=True)
    now = store(api, [call(api, headers=quota_headers(9, 8, 60), at=T0 + n) for n in range(3)])
    clock(now)
    Endpoint.objects.update(label=name)
    Client.objects.update(label=name)
    urls = ["/capacity", "/capacity/api", f"/capacity/api?without={Client.objects.get().pk}"]
    pages = [admin_client.get(url).content.decode() for url in urls]
    for page in [*pages, capacity_section(Api.objects.all(), now)]:
        assert escape(name) in page
        assert "<" not in name or name not in page
