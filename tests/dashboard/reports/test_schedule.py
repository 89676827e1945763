import json

import pytest

from dashboard.core.grains import DAY, HOUR, MINUTE
from dashboard.models import Client, SavedReport
from dashboard.reports.saving import SavedReportForm, values_of
from dashboard.reports.schedule import send_due
from tests.support.recording import T0, add_api, call, record
from tests.support.smtp import smtp_server

pytestmark = pytest.mark.django_db

VALUES = {
    "name": "Usage",
    "tz": "Asia/Kolkata",
    "schedule": "daily",
    "channel": "mail",
    "recipients": "a@example.test; Finance <b@example.test>",
    "formats": "csv",
}
NEXT_MIDNIGHT = T0 + 8.5 * HOUR  # in Kolkata
DUE = NEXT_MIDNIGHT + 15 * MINUTE


@pytest.fixture
def mailbox():
    api = add_api()
    record(api, call(api, client="<!channel>"), call(api, at=NEXT_MIDNIGHT, client="<!channel>"))
    with smtp_server() as made:
        made.channel()
        yield made


def save(now=T0, saved=None, **values):
    form = SavedReportForm(VALUES | values, now, saved)
    assert form.is_valid(), form.errors
    return form.save()


def subjects(mailbox):
    return [message["Subject"] for message in mailbox.messages]


@pytest.mark.parametrize(
    ("schedule", "days", "covered"),
    [
        ("daily", 0, "1 Mar 2027"),
        ("weekly", 6, "1 Mar 2027 to 7 Mar 2027"),
        ("monthly", 30, "1 Mar 2027 to 31 Mar 2027"),
    ],
)
def test_each_period_is_sent_once_after_it_ends(mailbox, schedule, days, covered):
    save(schedule=schedule)
    send_due(T0)
    send_due(DUE + days * DAY - 1)
    assert subjects(mailbox) == []
    send_due(DUE + days * DAY)
    send_due(DUE + days * DAY + HOUR)
    assert subjects(mailbox) == [f"Usage: {covered}"]


def test_the_message_has_the_summary_and_the_files(mailbox):
    save(name="日本語 <a href=x>", formats=["html", "xlsx", "csv"], by="client")
    send_due(DUE)
    [message] = mailbox.messages
    assert mailbox.recipients == [["a@example.test", "b@example.test"]]
    assert message["Subject"].strip() == "日本語 <a href=x>: 1 Mar 2027"
    body = message.get_body()
    assert body.get_content_type() == "text/plain"
    assert "1 call went to api." in body.get_content()
    assert "Part of this range was not collected" in body.get_content()
    assert "Time zone: Asia/Kolkata" in body.get_content()
    files = {part.get_filename().rpartition(".")[2]: part for part in message.iter_attachments()}
    assert list(files) == ["html", "xlsx", "csv"]
    assert "\n<!channel>,1,0,0," in files["csv"].get_content()


def test_missed_runs_go_as_one_message(mailbox):
    save()
    for now in (DUE + 2 * DAY, DUE + 2 * DAY + MINUTE, DUE + 3 * DAY):
        send_due(now)
    assert subjects(mailbox) == ["Usage: 1 Mar 2027 to 3 Mar 2027", "Usage: 4 Mar 2027"]


def test_a_failure_is_shown_and_tried_again(mailbox, admin_client):
    save()
    mailbox.reply = "451 Try later"
    send_due(DUE)
    assert "451 Try later" in admin_client.get("/reports").text
    mailbox.reply = "250 OK"
    send_due(DUE + 30)
    assert subjects(mailbox) == []
    send_due(DUE + MINUTE)
    assert subjects(mailbox) == ["Usage: 1 Mar 2027"]
    assert "451 Try later" not in admin_client.get("/reports").text


def test_one_bad_address_does_not_repeat_it_for_the_others(mailbox):
    save()
    mailbox.unknown = {"b@example.test"}
    send_due(DUE)
    send_due(DUE + 2 * HOUR)
    assert mailbox.recipients == [["a@example.test"]]
    assert "b@example.test" in SavedReport.objects.get().error


def test_an_address_that_is_refused_for_now_gets_it_later_and_holds_nobody_up(mailbox):
    save()
    mailbox.busy = {"b@example.test"}
    for now in (DUE, DUE + MINUTE, DUE + DAY - 1, DUE + DAY):
        send_due(now)
    mailbox.busy = set()
    for now in (DUE + DAY + HOUR, DUE + DAY + 2 * HOUR):
        send_due(now)
    assert list(zip(mailbox.recipients, subjects(mailbox), strict=True)) == [
        (["a@example.test"], "Usage: 1 Mar 2027"),
        (["a@example.test"], "Usage: 2 Mar 2027"),
        (["b@example.test"], "Usage: 1 Mar 2027 to 2 Mar 2027"),
    ]
    assert SavedReport.objects.get().error == ""


def test_a_corrected_address_gets_what_the_wrong_one_missed(mailbox):
    save()
    mailbox.busy = {"b@example.test"}
    send_due(DUE)
    save(DUE + 1, SavedReport.objects.get(), recipients="a@example.test, c@example.test")
    send_due(DUE + 2)
    assert mailbox.recipients == [["a@example.test"], ["c@example.test"]]


@pytest.mark.parametrize(
    ("schedule", "shown", "run"),
    [
        ("daily", "28 Feb 2027", "2 Mar 2027"),
        ("weekly", "22 Feb 2027 to 28 Feb 2027", "8 Mar 2027"),
        ("monthly", "1 Feb 2027 to 28 Feb 2027", "1 Apr 2027"),
    ],
)
def test_it_opens_with_the_period_that_it_mails_and_shows_its_next_run(
    mailbox, admin_client, monkeypatch, schedule, shown, run
):
    monkeypatch.setattr("time.time", lambda: T0)
    page = admin_client.get(save(schedule=schedule, range="90d").get_absolute_url())
    assert page.context["document"].range == shown
    assert f"Next: {run}, 00:15 Asia/Kolkata" in page.text


def test_a_report_of_a_deleted_api_fails_alone(mailbox):
    gone = add_api(slug="gone")
    save(name="A", api="gone")
    save(name="B")
    gone.delete()
    send_due(DUE)
    assert subjects(mailbox) == ["B: 1 Mar 2027"]
    assert "no API named gone" in SavedReport.objects.get(name="A").error


def test_saving_the_same_again_changes_nothing_and_an_edit_loses_no_run(mailbox):
    saved = save()
    before = list(SavedReport.objects.values())
    save(DUE + HOUR, saved, **values_of(saved))
    assert list(SavedReport.objects.values()) == before
    save(DUE + HOUR, saved, by="client")
    send_due(DUE + HOUR)
    assert subjects(mailbox) == ["Usage: 1 Mar 2027"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"name": "Taken"}, "already a report named Taken"),
        ({"recipients": ""}, "whom to send it to"),
        ({"recipients": "finance"}, "finance is not an e-mail address"),
        ({"channel": "pager"}, "no e-mail channel named pager"),
        ({"channel": ""}, "needs an e-mail channel"),
        ({"formats": "pdf"}, "pdf is not one of"),
    ],
)
def test_a_mistake_is_named(mailbox, values, cause):
    save(name="Taken")
    assert cause in SavedReportForm(VALUES | values, T0).error_text()


def test_a_filter_outlasts_a_new_label(mailbox, admin_client):
    saved = save(client="<!channel>", by="client")
    Client.objects.update(label="chat")
    assert (
        'name="client" value="&lt;!channel&gt;"' in admin_client.get(saved.get_absolute_url()).text
    )
    send_due(DUE)
    assert "\nchat,1," in next(mailbox.messages[0].iter_attachments()).get_content()


def test_saving_sending_and_deleting_on_the_page(mailbox, admin_client, monkeypatch):
    monkeypatch.setattr("time.time", lambda: DUE)
    typed = VALUES | {"range": "yesterday", "client": "<!channel>"}
    page = admin_client.post("/settings/reports/new", typed, follow=True)
    assert page.context["total"].totals.calls == 1
    path = f"/settings/reports/{SavedReport.objects.get().pk}"
    assert "a@example.test, b@example.test" in admin_client.get(path).text
    admin_client.post(f"{path}/send")
    assert subjects(mailbox) == ["Usage: 1 Mar 2027"]
    admin_client.post(f"{path}/delete")
    assert not SavedReport.objects.exists()


def test_last_month_is_sent_once_with_nothing_saved(mailbox, admin_client, monkeypatch):
    monkeypatch.setattr("time.time", lambda: T0 + 40 * DAY)
    page = admin_client.get("/settings/reports/send?range=last-month&tz=+asia/kolkata+")
    path = f"/settings/reports/send?{page.context['query']}"
    monkeypatch.setattr("time.time", lambda: T0 + 70 * DAY)
    typed = {"channel": "mail", "formats": "json"}
    assert "Say whom to send it to" in admin_client.post(path, typed).text
    typed["recipients"] = " a@example.test;\r\nb@example.test, c@example.test "
    mailbox.reply = "451 Try later"
    assert "451 Try later" in admin_client.post(path, typed).text
    mailbox.reply = "250 OK"
    assert "was sent to a@" in admin_client.post(path, typed, follow=True).text
    assert subjects(mailbox) == ["API usage: 1 Mar 2027 to 31 Mar 2027"]
    assert mailbox.recipients == [[f"{name}@example.test" for name in "abc"]]
    [row] = json.loads(next(mailbox.messages[0].iter_attachments()).get_content())
    assert (row["from"], row["to"], row["zone"]) == ("2027-03-01", "2027-03-31", "Asia/Kolkata")
    assert not SavedReport.objects.exists()


def test_with_no_mail_server_it_says_how_to_send(admin_client):
    assert "Add an e-mail channel" in admin_client.get("/settings/reports/send").text
