import time

import pytest
from django.db.models import Q

from dashboard.catalog.admission import Cap
from dashboard.recording import callers
from dashboard.reports.status import CheckStatus, check
from tests.support.recording import add_api, call, gauges, quota_headers, record

pytestmark = pytest.mark.django_db


def test_past_the_cap_only_accounts_at_risk_are_watched_and_there_is_no_all_clear(
    admin_client, monkeypatch
):
    monkeypatch.setattr(callers, "ACCOUNTS", Cap(8, Q()))
    api, now = add_api(), time.time()

    def read(number, remaining):
        headers = quota_headers(100, remaining, int(now) + 7200 + 9 * number)
        return call(api, headers=headers, at=now - 9, token=number, client="app")

    record(api, *(read(number, 99) for number in range(8)), now=now)
    assert check([api], now)[0] == CheckStatus.OK
    record(api, read(8, 99), now=now)
    reason = "api has too many accounts or quotas, so some are not watched"
    assert check([api], now) == (CheckStatus.UNKNOWN, reason)
    assert reason in admin_client.get("/").text
    assert check([api], now + 3600)[0] == CheckStatus.OK
    record(api, read(9, 98), read(10, 0), now=now)
    assert [one.level.remaining for one in gauges(api, now)] == [0, *[99] * 8]
