import csv
import io

import pytest
from django.core.management import call_command
from msgspec.structs import replace
from openpyxl import load_workbook

from collector.reading.credentials import unknown_account
from dashboard.core.grains import DAY, HOUR
from dashboard.models import Account, Team
from dashboard.reports.saving import SavedReportForm
from dashboard.reports.schedule import send_due
from dashboard.users.keys import KeyForm
from tests.support.recording import T0, add_api, call, declare, derive_again, record
from tests.support.smtp import smtp_server

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def traffic(monkeypatch):
    """The importer uses up a quota, and both it and checkout are refused. Teams come later."""
    monkeypatch.setattr("time.time", lambda: T0 + HOUR)
    api, other = add_api(), add_api(slug="warehouse", base_url="https://other.example.test")
    for one in (api, other):
        declare(one, 10, "day")
    sent = [*[("importer", 200)] * 9, ("checkout", 200), ("importer", 429), ("checkout", 429)]
    calls = [call(api, status=code, client=who, at=T0 + n) for n, (who, code) in enumerate(sent)]
    # As spans give them: the account is named after a client.
    record(api, *(replace(one, account=unknown_account(one.client)) for one in calls), now=T0 + 20)
    accounts = Account.objects.filter(name__startswith="unknown")
    accounts.filter(name__contains="checkout").update(
        merged_into=accounts.get(name__contains="imp")
    )
    derive_again(api, T0 + 20)
    record(other, call(other, client="importer"), call(other, status=429, client="stray"))
    Team.objects.create(name="payments", clients=["check*"])
    Team.objects.create(name="data", clients=["importer"])


def report(capfd, *arguments):
    call_command("report", "--format", "csv", *arguments)
    return list(csv.DictReader(io.StringIO(capfd.readouterr().out)))


def test_the_command_groups_and_filters_past_calls_by_team(capfd):
    rows = report(capfd, "--by", "team")
    assert [(row["team"], row["calls"], row["refused"]) for row in rows] == [
        ("(no team)", "1", "1"),
        ("data", "11", "1"),
        ("payments", "2", "1"),
    ]
    rows = report(capfd, "--by", "api,day", "--team", "DATA")
    assert [(row["api"], row["calls"], row["filters"]) for row in rows] == [
        ("api", "10", "team: data"),
        ("warehouse", "1", "team: data"),
    ]
    assert report(capfd, "--team", "data", "--client", "checkout") == []
    rows = report(capfd, "--export", "refusals", "--team", "(no team)")
    assert [row["client"] for row in rows] == ["stray"]


def test_the_pages_filter_by_team(admin_client):
    page = admin_client.get("/reports?team=payments")
    assert page.context["total"].totals.calls == 2
    assert '<option value="importer">' in page.text
    assert "There is no team named pay." in admin_client.get("/reports?team=pay").text
    for team, refusals, calls in (("payments", 1, 2), ("", 3, 12), ("gone", 0, 0)):
        assert admin_client.get("/refusals", {"team": team}).context["total"] == refusals
        assert len(admin_client.get("/apis/api/calls", {"team": team}).context["calls"]) == calls


def test_the_json_api_filters_by_team(client):
    form = KeyForm({"name": "reader", "use": "read"})
    assert form.is_valid()
    key = {"Authorization": f"Bearer {form.save(T0)}"}

    def get(name, **query):
        return client.get(f"/api/v1/{name}", query, headers=key).json()

    rows = get("usage", by="team", team=["data", "payments"])
    assert {row["team"]: row["calls"] for row in rows} == {"data": 11, "payments": 2}
    assert [one["client"] for one in get("refusals", team="payments")["items"]] == ["checkout"]
    assert [one["api"] for one in get("incidents", team="(no team)")["items"]] == ["warehouse"]
    assert get("usage", team="pay") == {"detail": "team: There is no team named pay."}


@pytest.mark.parametrize("only", [{"team": "payments"}, {"client": "checkout"}])
def test_a_teams_scheduled_report_names_no_other_client_anywhere(only):
    with smtp_server() as mailbox:
        mailbox.channel()
        mailing = {
            "channel": "mail",
            "recipients": "a@example.test",
            "formats": "html xlsx csv json",
        }
        asked = {"name": "Ours", "schedule": "daily", "by": "client account", "capacity": True}
        form = SavedReportForm(mailing | asked | only, T0)
        assert form.is_valid(), form.errors
        form.save()
        send_due(T0 + DAY)
    [message] = mailbox.messages
    html, book, *others = (part.get_payload(decode=True) for part in message.iter_attachments())
    cells = str([list(sheet.values) for sheet in load_workbook(io.BytesIO(book))])
    texts = [message.get_body().get_content(), html.decode(), cells, *map(bytes.decode, others)]
    assert "2 calls went to api." in texts[0]
    assert "another client spent 90%" in texts[1]
    assert all("checkout" in text for text in texts[1:])
    assert not [word for word in ("importer", "stray", "warehouse") if word in "".join(texts)]
