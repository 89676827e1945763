"""The worker's turns: one API delays no other, and nothing else derives."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from django.core.signals import request_started
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from dashboard.alerts.jobs import check_alerts
from dashboard.catalog.dimensions import Dimensions
from dashboard.catalog.dirty import mark_dirty
from dashboard.models import Alert, DirtyRange, Incident, Quota, QuotaFall
from dashboard.ops import deriving, slices
from dashboard.ops.deriving import Deriver, derive_all
from dashboard.ops.doctor import run_checks
from dashboard.quotas import falls
from dashboard.quotas.gauge import gauges_of
from dashboard.quotas.history import peak_shares
from dashboard.recording.recorder import record_calls
from dashboard.reports.status import CheckStatus, check
from tests.support.alerts import DAY, HOUR, MINUTE
from tests.support.incidents import accepted, refused, spans
from tests.support.recording import T0, add_api, declare, derive, gauges, quota_headers, record

pytestmark = pytest.mark.django_db


def doctors_failures():
    return {one.subject: one.text for one in run_checks(T0) if one.verdict == "fault"}


def test_an_api_whose_derivation_fails_says_so_and_costs_the_others_nothing(monkeypatch):
    broken, sound, identify = add_api(slug="a"), add_api(slug="b"), deriving.identify
    record(broken, accepted(broken, -1, headers=quota_headers(100, 99, T0 + HOUR)))
    for api in (broken, sound):
        record_calls(api.pk, [refused(api, 0)], T0)
    with monkeypatch.context() as patch:
        patch.setattr(
            deriving, "identify", lambda scope: identify(scope) if scope.api == sound else 1 / 0
        )
        Deriver()(T0)
    for second in (1, 62):
        check_alerts(T0 + second)
    assert sorted(Alert.objects.values_list("title", flat=True)) == [
        "a: its quotas cannot be updated",
        "b is refusing calls (Call rate)",
    ]
    broken.refresh_from_db()
    assert check([broken], T0 + 1) == (CheckStatus.UNKNOWN, "a's quotas cannot be updated")
    assert doctors_failures() == {
        "a": "Its quotas and incidents cannot be updated. The log says why."
    }
    derive(T0 + 2)
    assert Incident.objects.count() == 2
    assert doctors_failures() == {}


def test_a_backlog_is_derived_in_slices_behind_live_calls(monkeypatch):
    monkeypatch.setattr(slices, "SLICE_CALLS", 10)
    api = add_api()
    api.declared_limits.create(quota="ours", size=20, window_s=MINUTE, sliding=True)
    old = [accepted(api, -DAY + 100 * n + m) for n in range(20) for m in range(n // 2 + 1)]
    record_calls(api.pk, [*old, refused(api, -DAY + 1950)], T0)
    record_calls(api.pk, [refused(api, 0)], T0)
    Deriver()(T0)
    assert spans() == [(0, 1, None, False)]
    derive(T0)
    assert not DirtyRange.objects.exists()
    assert len(spans()) == 2
    assert list(peak_shares(api, gauges(api, T0), T0 - DAY, T0 - HOUR).values()) == [0.5]


def test_work_follows_new_calls_and_not_the_number_of_quotas():
    api = add_api("github")
    record(api, *(accepted(api, 0, headers=quota_headers(60, 59, 50), token=n) for n in range(30)))
    Quota.objects.update(state=None)
    record(api, accepted(api, 1, headers=quota_headers(60, 58, 49), token=7))
    assert Quota.objects.exclude(state=None).count() == 1


def test_a_busy_minute_is_measured_once_its_calls_have_come(monkeypatch):
    monkeypatch.setattr(falls, "BUSY_CALLS", 2)
    api = add_api("github")
    lefts = enumerate((50, 49, 40), 20)
    calls = [accepted(api, at, headers=quota_headers(60, left, T0 + HOUR)) for at, left in lefts]
    record_calls(api.pk, calls, T0 + 23)
    excess = QuotaFall.objects.filter(grain=MINUTE).values_list("excess", flat=True)
    Deriver()(T0 + 24)
    assert [gauge.level.remaining for gauge in gauges_of(Dimensions(api), T0 + 24)] == [40]
    assert not excess.exists()
    Deriver()(T0 + 44)
    assert [*excess.all()] == [8]


def test_a_page_derives_nothing(admin_client, worker_between_requests):
    request_started.disconnect(worker_between_requests)
    api = add_api()
    record(api, accepted(api, 0, headers=quota_headers(9, 0, 50)), refused(api, 1, wait_s=49))
    mark_dirty(api)
    paths = ["/", "/apis/api", "/capacity/api", f"/quotas/{Quota.objects.first().pk}"]
    with CaptureQueriesContext(connection) as queries:
        for path in (*paths, Incident.objects.get().get_absolute_url()):
            assert admin_client.get(path).status_code == 200
    assert all(query["sql"].startswith("SELECT") for query in queries)
    assert DirtyRange.objects.exists()


def test_a_level_ages_with_no_worker():
    api = add_api()
    declare(api, "10", "minute")
    record(api, *(accepted(api, -10 * n, headers=quota_headers(99, 50, T0 + 20)) for n in range(6)))
    seen = [
        {gauge.title: gauge.level.remaining for gauge in gauges_of(Dimensions(api), T0 + after_s)}
        for after_s in (1, 25, 61)
    ]
    assert seen == [
        {"calls a minute": 4, "requests": 50},
        {"calls a minute": 6, "requests": None},
        {"calls a minute": None, "requests": None},
    ]


def test_a_long_sliding_count_is_derived_again_when_it_is_due():
    api = add_api()
    declare(api, "10", "day", sliding=True)
    record(api, *(accepted(api, -HOUR * n - 1) for n in range(4)))
    derive_all(T0 + DAY - 2 * HOUR)
    assert [gauge.level.used for gauge in gauges_of(Dimensions(api), T0 + DAY - 2 * HOUR)] == [2]


@pytest.mark.django_db(transaction=True)
def test_the_worker_and_the_recorder_write_the_same_refusals_without_a_deadlock():
    def derive_apart():
        derive(T0 + 2)
        connection.close()

    api = add_api()
    record(api, refused(api, 0, "/old"))
    record_calls(api.pk, [refused(api, 1, path) for path in ("/a", "/b")], T0 + 1)
    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():  # as one drain of the spool records several batches
            record_calls(api.pk, [refused(api, 2, "/b")], T0 + 2)
            deriving_meanwhile = pool.submit(derive_apart)
            wait([deriving_meanwhile], timeout=1)
            record_calls(api.pk, [refused(api, 2, "/a")], T0 + 2)
        deriving_meanwhile.result()
    derive(T0 + 3)
    assert Incident.objects.get().refusals == 5
