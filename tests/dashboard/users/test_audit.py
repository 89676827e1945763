import json
import socket

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command, get_commands
from django.urls import resolve

from dashboard.models import (
    Account,
    Change,
    Channel,
    Client,
    DeclaredLimit,
    Endpoint,
    Key,
    SavedReport,
    Silence,
    Thresholds,
    UnwatchedHost,
    Upload,
)
from dashboard.users.audit import logged_as
from dashboard.users.people import add_person, first_run_path, password_path
from tests.support.proxy import eventually
from tests.support.recording import T0, add_api, call, record
from tests.support.team import PASSWORD, logged, person
from tests.support.urls import routes

pytestmark = pytest.mark.django_db

OPENAPI = json.dumps({"openapi": "3.0.0", "paths": {"/b/{id}": {"get": {}}}}).encode()
SETTINGS = (
    *("Account", "Api", "Channel", "Client", "DeclaredLimit", "Endpoint", "Installation", "Key"),
    *("ForwardProxy", "Poll", "Route", "SavedReport", "SignOn", "Silence", "Thresholds"),
)
CHANGE_NO_SETTING = {
    "settings/changes",
    "settings/people/<int:pk>/link",
    "settings/import/<int:pk>",
    "settings/channels/<int:pk>/test",
    "settings/apis/<slug:slug>/polls/<slug:name>/test",
    "settings/reports/send",
    "settings/reports/<int:pk>/send",
}
# Each has a test of its own, beside its feature.
TESTED_APART = {
    "settings/forward-proxy",
    "settings/forward-proxy/renew",
    "settings/prices",
    "settings/prices/<int:pk>/remove",
    "settings/teams",
    "settings/teams/<int:pk>",
    "settings/teams/<int:pk>/remove",
    "settings/response-rules/<int:pk>/remove",
    "settings/sign-on",
    "settings/import",
}
COMMANDS_THAT_CHANGE_NO_SETTING = {
    *("backup", "collect", "demo", "doctor", "explain", "migrate", "report", "restore"),
    *("follow", "incidents", "mcp", "run", "runserver", "serve", "status", "web", "work"),
}


def stored_settings():
    models = [User, *(apps.get_model("dashboard", name) for name in SETTINGS)]
    return {model.__name__: list(model.objects.order_by("pk").values()) for model in models}


def lines_of(action, *args, **options):
    """Runs something that must change a setting, and returns the lines that it logged."""
    before, count = stored_settings(), Change.objects.count()
    action(*args, **options)
    assert stored_settings() != before, f"{args} changed nothing"
    assert Change.objects.count() > count, f"{args} is not in the audit log"
    return [f"{who} {action} {thing}" for who, action, thing, _ in logged()[count:]]


@pytest.fixture
def base_url(monkeypatch):
    """A loopback address that refuses connections, since saving a poll sends its request."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


def test_every_settings_form_logs_its_change_and_no_secret(admin_client, base_url):
    walked = set()

    def post(path, expected, /, **typed):
        walked.add(resolve(f"/{path}").route)
        lines = lines_of(admin_client.post, f"/{path}", typed)
        assert lines == [f"admin {line}" for line in expected.split("; ")]

    api = add_api(slug="a", base_url=base_url)
    record(api, call(api))
    page = "settings/apis/a"
    post("settings/add-api", "added API b", slug="b", base_url=f"{base_url}/b")
    post(page, "changed API a", form="api", base_url=base_url)
    post(page, "added routes of a", form="rules", rules="GET /a/{id}")
    file = SimpleUploadedFile("a.json", OPENAPI)
    post(page, "added OpenAPI description of a", form="description", description=file)
    post(page, "added limit l of a", form="limit", quota="l", size="5", window="day")
    post(f"settings/limits/{DeclaredLimit.objects.get().pk}/remove", "removed limit l of a")
    for model in (Endpoint, Client, Account):
        row, noun = model.objects.earliest("pk"), model.__name__.lower()
        name = f'"{row.name}"' if " " in row.name else row.name
        post(f"settings/{noun}s/{row.pk}", f"changed {f'{noun} {name}'.strip()} of a", label="x")
    post(f"{page}/add-poll/probe", "added poll probe of a", path="/me", credential="MARK")
    post(f"{page}/polls/probe", "changed poll probe of a", path="/me", credential="MARK2")
    post(f"{page}/polls/probe/remove", "removed poll probe of a")
    post(f"{page}/thresholds", "added thresholds of a", near_percent="50")
    post(f"settings/thresholds/{Thresholds.objects.get().pk}/remove", "removed thresholds of a")
    post("alerts/silence", "added silence of a", api="a", hours=1, reason="deploy")
    post(f"alerts/silences/{Silence.objects.get().pk}/end", "changed silence of a")

    post("settings/public-url", "changed address of the pages", public_url="https://q.test")
    mail = {"name": "m", "host": "127.0.0.1", "sender": "q@example.test", "username": "me"}
    post("settings/channels/add/email", "added channel m", **mail, secret="MARK")
    channel = f"settings/channels/{Channel.objects.get().pk}"
    post(channel, "changed channel m", **mail, secret="MARK2")
    report = {"name": "r", "schedule": "daily", "channel": "m", "recipients": "q@example.test"}
    post("settings/reports/new", "added saved report r", **report)
    saved = f"settings/reports/{SavedReport.objects.get().pk}"
    post(saved, "changed saved report r", **report, by="client")
    post(f"{channel}/remove", "removed channel m; changed saved report r")
    post(f"{saved}/delete", "removed saved report r")

    post("settings/", "added key ci", name="ci")
    key = Key.objects.get()
    post(f"settings/keys/{key.pk}/revoke", "removed key ci")
    post("settings/people", "added person new", username="new", role="viewer")
    user = person("reader")
    for action in ("role", "reset", "deactivate", "reactivate", "deactivate"):
        post(f"settings/people/{user.pk}", "changed person reader", action=action, role="admin")
    post(f"settings/people/{user.pk}", "removed person reader", action="remove")
    new = {"new_password1": PASSWORD, "new_password2": PASSWORD}
    post("password", "changed person admin", old_password="password", **new)

    host = UnwatchedHost.objects.create(origin="https://found.test", seen_at=T0)
    post(f"settings/hosts/{host.pk}/adopt", "added API found-test")
    post("settings/apis/b/archive", "changed API b")
    post("settings/apis/b/restore", "changed API b")
    post("settings/apis/b/thresholds", "added thresholds of b", refusals="2")
    post(
        "settings/apis/b/delete", "changed API b; removed API b; removed thresholds of b", slug="b"
    )

    forms = {route for route in routes() if route.startswith("settings/")}
    assert forms - walked == CHANGE_NO_SETTING | TESTED_APART
    everything = str(list(Change.objects.values()))
    assert not any(text in everything for text in ("MARK", "gAAAAA", key.hash, user.password))


@pytest.mark.django_db(transaction=True)
def test_an_upload_is_logged(admin_client):
    admin_client.post("/settings/import", {"file": SimpleUploadedFile("a.har", b"{}")})
    eventually(lambda: Upload.objects.get().message)
    assert logged() == [("admin", "added", "file import", {})]


def test_every_command_logs_its_change(base_url, tmp_path, monkeypatch):
    walked = set()

    def run(line, expected):
        name, *words = line.split()
        walked.add(name)
        assert lines_of(call_command, name, *words) == [f"quotamark {name} {expected}"]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PASSWORD", PASSWORD)
    monkeypatch.setattr("getpass.getpass", lambda prompt: PASSWORD)
    entry = {
        "startedDateTime": "2027-03-01T00:00:00Z",
        "time": 1,
        "request": {"method": "GET", "url": "https://found.test/a", "headers": []},
        "response": {"status": 429, "headers": [], "content": {}},
    }
    (tmp_path / "a.har").write_text(json.dumps({"log": {"entries": [entry]}}))
    (tmp_path / "a.json").write_bytes(OPENAPI)
    (tmp_path / "a.toml").write_text("apis.a.archived = true")
    (tmp_path / "on.toml").write_text("forward_proxy.enabled = true")
    run(f"api add a {base_url} --provider monday", "added API a")
    run("api plan a pro", "changed API a")
    run("api routes a a.json", "added OpenAPI description of a")
    run("api limit a 5 day --name l", "added limit l of a")
    run("poll add a --path /me", "added poll probe of a")
    run("poll remove a", "removed poll probe of a")
    run("config apply a.toml", "changed API a")
    run("config apply on.toml", "added forward proxy")
    run("api add later https://later.test", "added API later")
    run("certificate --renew", "changed forward proxy")
    run("import a.har", "added API found-test")
    run("key add ci", "added key ci")
    run("user admin boss --from-env PASSWORD", "added person boss")
    run("createsuperuser --no-input --username root --email=r@example.test", "added person root")
    run("user invite reader", "added person reader")
    run("changepassword reader", "changed person reader")
    for action in ("role reader admin", "reset reader", "deactivate reader", "reactivate reader"):
        run(f"user {action}", "changed person reader")
    ours = {name for name, app in get_commands().items() if app == "dashboard"}
    assert ours - walked == COMMANDS_THAT_CHANGE_NO_SETTING


def test_pages_log_who_changed_what_from_what(admin_client):
    api = add_api("monday", slug="m")
    record(api, call(api))
    named = Client.objects.get()
    same = {"form": "api", "base_url": api.base_url, "provider": "monday", "proxied": "on"}
    for typed in (
        same,
        same | {"plan": "gold"},
        same | {"plan": "pro"},
        {"form": "limit", "quota": "mine", "size": "5", "window": "day"},
        {"form": "limit", "quota": "mine", "size": "6", "window": "day", "replace": "on"},
        {"form": "rules", "rules": "GET /a/{id}"},
        {"form": "rules", "rules": "GET /a/{id}"},
        {"form": "description", "description": SimpleUploadedFile("a.json", OPENAPI)},
    ):
        admin_client.post("/settings/apis/m", typed)
    admin_client.post(f"/settings/clients/{named.pk}", {"label": "<a href=x>"})
    admin_client.post("/settings/apis/m/archive")
    lines = logged()
    assert [line[:3] for line in lines] == [
        ("admin", "changed", "API m"),
        ("admin", "added", "limit mine of m"),
        ("admin", "changed", "limit mine of m"),
        ("admin", "added", "routes of m"),
        ("admin", "added", "OpenAPI description of m"),
        ("admin", "changed", "client app of m"),
        ("admin", "changed", "API m"),
    ]
    assert [lines[n][3] for n in (0, 2, 3, 6)] == [
        {"plan": ("", "pro")},
        {"size": ("5", "6")},
        {"routes": ("", "GET /a/{id}")},
        {"state": ("watched", "archived")},
    ]
    page = admin_client.get("/settings/changes").text
    assert "5 → 6" in page
    assert "&lt;a href=x&gt;" in page


def test_lines_are_plain_words_and_say_only_that_a_secret_changed(admin_client):
    admin_client.post("/settings/", {"name": "ci"})
    admin_client.post(f"/settings/people/{person('reader').pk}", {"action": "reset"})
    typed = {"name": "chat", "url": "https://hooks.example.test/1", "public_url": "https://q.test"}
    admin_client.post("/settings/channels/add/slack", typed)
    for url in ("", "https://hooks.example.test/2", "$SLACK_URL"):
        admin_client.post(f"/settings/channels/{Channel.objects.get().pk}", typed | {"url": url})
    key, reset, channel, _, *urls = (fields for *_, fields in logged())
    assert key == {"it may": ("", "send calls")}
    assert reset == {"password": ("(secret)", "")}
    assert {name: new for name, (_, new) in channel.items()} == {
        "name": "chat",
        "type": "slack",
        "URL": "(secret)",
        "sends": "all alerts",
        "APIs": "all",
    }
    assert urls == [{"URL": ("(secret)", "(secret)")}, {"URL": ("(secret)", "$SLACK_URL")}]


def test_recording_calls_is_no_change():
    api = add_api()
    with logged_as("someone"):
        record(api, call(api))
    assert logged() == []


def test_links_log_who_used_them(client):
    typed = {"username": "boss", "password1": PASSWORD, "password2": PASSWORD}
    assert lines_of(client.post, first_run_path(), typed) == [
        "the first-run link added person boss"
    ]
    link = password_path(add_person("new", "viewer"))
    typed = {"new_password1": PASSWORD, "new_password2": PASSWORD}
    assert lines_of(client.post, link, typed) == ["new changed person new"]
