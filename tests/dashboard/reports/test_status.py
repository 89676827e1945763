from argparse import Namespace

import pytest

from dashboard.commands import status
from tests.support.alerts import HOUR, send
from tests.support.recording import T0, add_api, quota_headers

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("slug", "code", "line"),
    [
        ("roomy", 0, "OK - 1 quota with room"),
        ("near", 1, "WARNING - near requests is 90% used (resets in 59 min)"),
        ("empty", 2, "CRITICAL - empty requests is used up (resets in 59 min)"),
        ("waiting", 2, "CRITICAL - waiting is refusing calls (Call rate; lifts in 90 s)"),
        ("unpaid", 2, "CRITICAL - unpaid is refusing calls (Billing; waiting will not help)"),
        ("stale", 3, "UNKNOWN - no quota has a current reading"),
        ("no|ne", 3, "UNKNOWN - There is no API named no/ne."),
        (None, 2, "CRITICAL - empty requests is used up (resets in 59 min); unpaid is refusing"),
    ],
)
def test_a_check_answers_as_a_monitoring_plugin(slug, code, line, capsys, monkeypatch):
    for name, left in (("roomy", 90), ("near", 10), ("empty", 0)):
        send(add_api(slug=name), 0, headers=quota_headers(100, left, T0 + HOUR))
    send(add_api(slug="stale"), 0, headers=quota_headers(100, 0, T0 + 5))
    send(add_api(slug="waiting"), 0, "/", 429, {"retry-after": "100"})
    send(add_api(slug="unpaid"), 0, "/", 429, {}, b'{"error":{"code":"insufficient_quota"}}')
    monkeypatch.setattr("time.time", lambda: T0 + 10)
    with pytest.raises(SystemExit) as ended:
        status.run(Namespace(api=slug, check=True, json=False))
    (printed,) = capsys.readouterr().out.splitlines()
    assert ended.value.code == code
    assert printed.startswith(f"QUOTAMARK {line}")
