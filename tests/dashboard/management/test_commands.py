import csv
import io
import json
import shlex
import socket
import time
from contextlib import suppress
from datetime import datetime

import pytest

from dashboard.management import cli
from dashboard.models import Api
from tests.cases import CASES
from tests.support.recording import add_api, entry, har, quota_headers


def test_every_case_passes_through_explain(new_installation):
    entries = []
    for case in CASES:
        request, response = case["request"], case["response"]
        one = entry(
            request["url"],
            response["status"],
            at=datetime.fromisoformat(case["received_at"]).timestamp(),
            method=request["method"],
        )
        one["time"] = 0
        for side, given, body in (
            ("request", request, "postData"),
            ("response", response, "content"),
        ):
            one[side]["headers"] = [
                {"name": name, "value": value} for name, value in given.get("headers", ())
            ]
            one[side][body] = {"text": given.get("body", "")}
        entries.append(one)
    done = new_installation.run("explain", "--json", stdin=har(*entries).decode())
    lines = done.stdout.splitlines()

    def ordered(meaning):
        quotas = [
            [quota[key] if quota[key] is None else float(quota[key]) for key in sorted(quota)]
            for quota in meaning["quotas"]
        ]
        return (
            meaning["refused"],
            meaning["kind"],
            meaning["retry_after_s"],
            sorted(quotas, key=str),
        )

    assert [ordered(json.loads(line)) for line in lines] == [
        ordered(case["expect"]) for case in CASES
    ]
    assert not new_installation.data_dir.exists()


def test_explain_reads_curl_output(installation):
    pasted = "HTTP/2 429\r\nretry-after: 27\r\n\r\n"
    said = installation.run("explain", "--provider", "Copera", stdin=pasted).stdout
    assert "Wait 27 s" in said
    assert "Each endpoint has its own limit" in said


def test_explain_does_not_open_the_database(new_installation, tmp_path):
    new_installation.env["QUOTAMARK_DATABASE_URL"] = f"postgres:///absent?host={tmp_path}"
    assert "Refused" in new_installation.run("explain", stdin="HTTP/2 429\n").stdout


def test_a_demo_that_cannot_start_removes_its_own_folder_and_no_other(installation, tmp_path):
    installation.env["TMPDIR"] = str(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = installation.run("demo", "--port", taken.getsockname()[1], check=False)
    assert (done.returncode, "already in use" in done.stderr) == (1, True)
    assert sorted(tmp_path.rglob("*")) == before


def test_import_status_and_report(installation):
    at = time.time() - 5
    file = installation.folder / "calls.har"
    named = entry(
        "https://api.github.com/user",
        headers=quota_headers(60, 6, int(at) + 3000, resource="core"),
        at=at,
    )
    named["request"]["headers"] = [{"name": "X-Quotamark-Client", "value": "=1+1"}]
    file.write_bytes(
        har(
            named,
            entry("https://api.github.com/user", 500, at=at),
            entry("https://cdn.example.test/", at=at),
        )
    )

    imported = installation.run("import", file)
    assert (imported.stdout, "cdn.example.test" in imported.stderr) == ("", True)
    assert installation.json("status", "--json") == [
        {
            "api": "github",
            "account": "no credential",
            "quota": "core",
            "limit": 60,
            "remaining": 6,
            "state": "near",
            "basis": "reported",
        }
    ]
    [row] = installation.json("report", "--format", "json")
    assert (
        row.items()
        >= {"api": "github", "endpoint": "GET /user", "calls": 2, "refused": 0, "errors": 1}.items()
    )
    rows = csv.DictReader(
        io.StringIO(installation.run("report", "--by", "client", "--format", "csv").stdout)
    )
    assert sorted(row["client"] for row in rows) == ["'=1+1", "unknown"]
    assert "GET /user" in installation.run("report").stdout
    assert not (installation.data_dir / "quotamark.sqlite3-wal").exists()


def test_a_fault_is_one_line_and_changes_nothing(installation):
    good = har(entry("https://api.github.com/user", at=time.time()))
    (installation.folder / "good.har").write_bytes(good)
    (installation.folder / "broken.har").write_bytes(good[:-40])
    for words, cause in (
        ("import good.har broken.har", "broken.har: "),
        ("import absent.har", "absent.har: No such file"),
        ("explain broken.har", "broken.har: "),
        ("api routes nope good.har", "no API named nope"),
        ("report --from 2027-02-01 --to 2027-01-01", "is after"),
    ):
        done = installation.run(*words.split(), check=False)
        [line] = done.stderr.splitlines()
        assert (done.returncode, cause in line) == (1, True), line
    assert installation.report() == []


def test_a_check_that_cannot_run_is_unknown(installation):
    assert installation.run("status", "--check", "--typo", check=False).returncode == 3
    installation.env["QUOTAMARK_DATABASE_URL"] = "no URL"
    assert installation.run("status", "--check", check=False).returncode == 3


def test_a_malformed_database_url_stops_no_command_that_needs_none(new_installation):
    new_installation.env["QUOTAMARK_DATABASE_URL"] = "no URL"
    response = "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 7\r\n\r\n"
    assert "429" in new_installation.run("explain", stdin=response).stdout
    assert "usage: quotamark demo" in new_installation.run("demo", "--help").stdout


def test_the_migrations_match_the_models(installation):
    assert "No changes" in installation.run("makemigrations", "--check", "--dry-run").stdout


@pytest.fixture
def command(db, monkeypatch, capfd, tmp_path):
    """Runs in this process, and gives all that it printed."""
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.support.settings")  # to put it back after
    monkeypatch.setattr("django.setup", lambda: None)
    monkeypatch.setattr("django.db.connections.close_all", lambda: None)
    monkeypatch.chdir(tmp_path)

    def run(line):
        with suppress(SystemExit):
            cli.run(shlex.split(line))
        return "".join(capfd.readouterr())

    return run


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("stauts", "Did you mean status?"),
        ("help", "record HAR files"),
        ("api", "{add,plan,routes,limit,unmerge}"),
        ("api limit ' API/' 5,000 daily --tz europe/paris", "5,000 calls a day"),
        ("api routes api https://example.test/openapi.json", "Download the file"),
        ("import .", "Is a directory"),
        ("import -", "save it first"),
        ("key add a --from-env ABSENT", "is not set"),
        ("key add a --from-env MARK-1", "not its value"),
        ("key add \udcff", "UTF-8"),
        ("user admin a --from-env ABSENT", "is not set"),
        ("status nope", "There are: api."),
    ],
)
def test_what_a_newcomer_types(command, line, said):
    add_api()
    printed = command(line)
    assert said in printed
    assert "MARK" not in printed


def test_a_bug_in_a_check_is_unknown_too(command, monkeypatch):
    monkeypatch.setattr("dashboard.management.commands.status.check", lambda *_: 1 / 0)
    with pytest.raises(SystemExit) as ended:
        cli.run(["status", "--check"])
    assert ended.value.code == 3


def test_enabling_an_api_that_an_import_found_keeps_its_plan(command):
    add_api("monday", plan="pro", proxied=False)
    command("api add API")
    assert Api.objects.values_list("proxied", "plan", "provider_name").get() == (
        True,
        "pro",
        "monday",
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_explain_tells_a_har_from_curls_output_and_from_a_body(command, tmp_path, encoding):
    for content, said in (
        (har(entry("https://a.test/caf%C3%A9", 429)).decode(), "GET /café\nRefused"),
        ("HTTP/2 429\n", "Refused"),
        ('{"error": "slow"}', "run curl with -i"),
    ):
        (tmp_path / "file").write_text(f"\n{content}", encoding)
        assert said in command("explain file")
