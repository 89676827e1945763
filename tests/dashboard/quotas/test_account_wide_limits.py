"""A limit that an API counts over all of an account's tokens."""

import time

import pytest

from collector.reading import read_call
from dashboard.models import Account
from dashboard.reports.status import CheckStatus, check
from tests.cases import KEY, exchange
from tests.support.incidents import GRAPHQL
from tests.support.recording import T0, add_api, gauges, record
from tests.support.tokens import jwt

pytestmark = pytest.mark.django_db


def called_with(tokens, each, at=T0, api=None, **headers):
    api = api or add_api("monday", "https://api.monday.com", plan="standard")
    sent = [{"authorization": token, **headers} for token in tokens] * each
    made = (
        exchange(f"{api.base_url}/v2", request_headers=one, at=at - n, **GRAPHQL)
        for n, one in enumerate(sent)
    )
    record(api, *(read_call(one, api.watched(), KEY) for one in made))
    return api


def daily(api):
    found = (gauge for gauge in gauges(api, T0 + 1) if gauge.title == "daily calls")
    return [(gauge.level.used, gauge.level.remaining, gauge.level.state) for gauge in found]


def test_rotating_tokens_are_counted_for_the_account_that_they_name():
    api = called_with([jwt(tid=n, actid=4242) for n in range(300)], 4)
    assert daily(api) == [(1200, 0, "exhausted")]
    assert check([api], T0 + 1)[0] == CheckStatus.CRITICAL


def test_tokens_are_counted_for_the_account_that_the_caller_names():
    api = called_with(["opaque-1", "opaque-2"], 4, **{"x-quotamark-account": "Sales"})
    assert daily(api) == [(8, 992, "ok")]


def test_tokens_of_unknown_accounts_get_no_all_clear_until_they_are_named(
    admin_client, monkeypatch
):
    monkeypatch.setattr(time, "time", lambda: T0 + 1)
    api = called_with(["opaque-1", "opaque-2"], 4)
    assert daily(api) == [(4, None, "unknown")] * 2
    verdict, causes = check([api], T0 + 1)
    assert verdict == CheckStatus.UNKNOWN
    assert "counts may be too low" in causes
    assert "its credentials may share an account" in admin_client.get("/").text
    assert "At least <b>4</b> of 1,000" in admin_client.get(api.get_absolute_url()).text
    for account in Account.objects.all():
        Account.objects.filter(pk=account.pk).update(label=f"Customer {account.pk}")
    assert daily(api) == [(4, 996, "ok")] * 2


def test_a_token_that_is_alone_in_its_window_has_room():
    api = called_with(["opaque-1"], 4, at=T0 - 86_400)
    called_with(["opaque-2"], 4, api=api)
    assert (4, 996, "ok") in daily(api)
    assert check([api], T0 + 1)[0] == CheckStatus.OK
