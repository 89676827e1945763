import io
import json
import time

import pytest

from collector.sources.har import HarError
from dashboard.models import Api, Coverage, FailedCall, Incident, Outcome, StoredCall
from dashboard.recording import importer
from dashboard.recording.importer import check_file, record_file, summary
from tests.support.needs import corpus
from tests.support.recording import T0, add_api, calls_by, derive, entry, har, quota_headers

pytestmark = pytest.mark.django_db


def import_har(content, take_all=False):
    file = io.BytesIO(content)
    return record_file(file, check_file(file, print, take_all=take_all), print, T0)


def test_hosts_with_a_provider_or_a_limit_become_apis_that_are_not_proxied():
    imported = import_har(
        har(
            entry("https://api.copera.ai/public/v1/docs/tree"),
            entry("https://limited.example.test/a"),
            entry("https://LIMITED.example.test:443/b", headers=quota_headers(5, 4)),
            entry("https://cdn.example.test/logo.png"),
        )
    )
    assert list(Api.objects.values_list("slug", "base_url", "proxied")) == [
        ("copera", "https://api.copera.ai/public/v1", False),
        ("limited-example-test", "https://limited.example.test", False),
    ]
    assert StoredCall.objects.count() == 3
    assert "cdn.example.test (1)" in summary(imported)[-1]


@pytest.mark.parametrize("files", [[(0, 1)], [(1, 0)], [(0,), (1,)], [(1,), (0,)]])
def test_a_providers_host_is_one_api_at_its_usual_base_url(files):
    urls = ("https://www.strava.com/oauth/token", "https://www.strava.com/api/v3/athlete")
    for numbers in files:
        import_har(har(*(entry(urls[number]) for number in numbers)))
    api = Api.objects.get()
    assert (api.slug, api.base_url) == ("strava", "https://www.strava.com/api/v3")
    assert calls_by(api, "endpoint") == {"GET /oauth/token": 1, "GET /athlete": 1}


def test_calls_go_to_the_api_with_the_longest_base_url():
    outer, inner = add_api(), add_api(slug="inner", base_url="https://api.example.test/v2")
    import_har(har(entry("https://api.example.test/v2/a"), entry("https://api.example.test/v22/a")))
    assert (calls_by(inner, "endpoint"), calls_by(outer, "endpoint")) == (
        {"GET /a": 1},
        {"GET /v22/a": 1},
    )


def test_the_same_calls_count_once_and_identical_ones_each():
    same, later = (
        entry("https://api.github.com/user"),
        entry("https://api.github.com/user", at=T0 + 1),
    )
    import_har(har(same, same))
    imported = import_har(har(later, same, same, same))
    assert StoredCall.objects.count() == 4
    assert summary(imported) == ["github: 2 calls recorded; 2 had been imported before."]


def test_calls_that_differ_in_a_millisecond_or_their_status_are_not_the_same():
    url = "https://api.github.com/user"
    for one in (entry(url), entry(url, at=T0 + 0.001), entry(url, 500)):
        import_har(har(one))
    assert StoredCall.objects.count() == 3


def test_a_file_of_several_batches_counts_each_call_once(monkeypatch):
    monkeypatch.setattr(importer, "CALLS_AT_ONCE", 2)
    imported = import_har(har(*(entry("https://a.test/b", at=T0 + n) for n in range(5))), True)
    assert summary(imported) == ["a-test: 5 calls recorded."]


def test_a_file_covers_its_first_entry_to_its_last_even_if_its_import_broke_off():
    content = har(*(entry("https://api.github.com/user", at=T0 + n) for n in (5, 1, 9, 3)))
    import_har(content)
    Coverage.objects.all().delete()  # as if it had stopped after the calls
    import_har(content)
    import_har(content)
    assert list(Coverage.objects.values_list("start", "end")) == [(T0 + 1, T0 + 9)]


def test_a_file_that_is_cut_off_changes_nothing():
    good = entry("https://api.github.com/user")
    with pytest.raises(HarError, match="Entry 2 is cut short"):
        import_har(har(good, good)[:-50])
    assert not Api.objects.exists()


def test_invalid_and_cached_entries_are_skipped_and_the_rest_recorded():
    good, cached = entry("https://api.github.com/user"), entry("https://api.stripe.com/v1/a")
    imported = import_har(har(good, entry("/user"), {**cached, "_fetchType": "Disk Cache"}))
    assert summary(imported) == [
        "github: 1 call recorded.",
        "Skipped 1 entry that came from the browser's cache and never reached an API.",
        "Skipped 1 entry (number 2), as it has a request.url that is not a full, valid URL.",
    ]
    assert (Api.objects.count(), StoredCall.objects.count()) == (1, 1)


@pytest.mark.parametrize(
    ("url", "sent", "recorded"),
    [
        ("http://127.0.0.1:8001/shop/orders", None, 0),
        ("http://localhost:9100/shop@web/orders", None, 0),
        ("http://shop.localhost:8001/orders", None, 0),
        ("https://gate.example.test/qm_abc/shop/orders", None, 0),
        ("https://gate.example.test/shop/orders", "X-Quotamark-Key", 0),
        ("https://proxy.example.test/shop/orders", None, 0),
        ("http://127.0.0.1:8001/orders", None, 1),
        ("https://other.example.test/shop/orders", None, 1),
    ],
)
def test_calls_through_our_own_proxy_are_not_counted_again(settings, url, sent, recorded):
    settings.PROXY_URL = "https://proxy.example.test"
    add_api(slug="shop")
    one = entry(url, headers=quota_headers(5, 4))
    one["request"]["headers"] = [{"name": sent, "value": "qm_abc"}] if sent else []
    imported = import_har(har(one), take_all=True)
    assert (Api.objects.count() - 1, StoredCall.objects.count()) == (recorded, recorded)
    assert ("own proxy" in summary(imported)[0]) == (not recorded)


@pytest.mark.parametrize("tiny", ["1e-320", "1e-9"])
@pytest.mark.parametrize("figures", ["TINY 60", "5 TINY"], ids=["limit", "window"])
def test_an_absurdly_small_number_breaks_no_page(admin_client, figures, tiny):
    limit, window = figures.replace("TINY", tiny).split()
    api, start = add_api(), time.time() - 7200
    entries = [
        entry(f"{api.base_url}/a", status, quota_headers(limit, left, 60, window=window), start + n)
        for n, (status, left) in enumerate([(200, limit), (200, limit), (200, 0), (429, 0)])
    ]
    import_har(har(*entries))
    derive(time.time())
    for page in (
        "/capacity",
        "/capacity/api",
        Incident.objects.filter(api=api).get().get_absolute_url(),
    ):
        assert admin_client.get(page, follow=True).status_code == 200


def test_every_recording_gives_its_true_counts(subtests):
    for name, expected in json.loads((corpus() / "expected.json").read_text()).items():
        with subtests.test(name):
            before = StoredCall.objects.order_by("pk").last()
            imported = import_har((corpus() / name).read_bytes(), take_all=True)
            calls = StoredCall.objects.filter(pk__gt=before.pk if before else 0)
            cached = {"exports/firefox.har": 9, "exports/safari.har": 16}.get(name, 0)
            assert imported.checked.cached == cached
            assert expected == {
                "entries": calls.count() + cached,
                "status_400_up": calls.filter(status__gte=400).count(),
                "refused": calls.filter(outcome=Outcome.REFUSED).count(),
                "with_remaining": calls.exclude(readings=None).count(),
            }
    assert FailedCall.objects.count() == StoredCall.objects.exclude(outcome=Outcome.OK).count()
    assert (
        sum(sum(calls_by(api, "endpoint").values()) for api in Api.objects.all())
        == StoredCall.objects.count()
    )
