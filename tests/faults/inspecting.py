"""Sets an installation up, and looks at its database, pages and processes."""

import html
import json
import re
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import requests

from tests.support.installation import eventually

SIGN_IN = """
from django.contrib.auth.models import User
from django.test import Client
client = Client()
client.force_login(User.objects.create_superuser("admin"))
print(client.cookies["quotamark_session"].value)
"""


def configure(installation, api, *slugs, more=""):
    """APIs that all lead to the stand-in, and a channel to its webhook."""
    installation.env |= {"WEBHOOK": f"{api.url}/hook", "SIGNING": "signing" * 5}
    tables = [f'[apis.{slug}]\nbase_url = "{api.url}"' for slug in slugs]
    tables += ['[channels.hook]\ntype = "webhook"\nurl = "$WEBHOOK"\nsecret = "$SIGNING"', more]
    file = installation.folder / "quotamark.toml"
    file.write_text("\n".join(['public_url = "http://quotamark.test"', *tables]))
    installation.run("config", "apply", file)


def sign_in(installation):
    """Gives `page(path)`, which reads a page as the admin."""
    cookies = {"quotamark_session": installation.run("shell", "-c", SIGN_IN).stdout.split()[-1]}

    def page(path, web=installation):
        with requests.Session() as session:
            session.trust_env = False
            answer = session.get(web.web_url + path, cookies=cookies, allow_redirects=False)
        assert answer.status_code == 200
        return answer.text

    return page


def gaps_in_chart(page, slug):
    [gaps] = re.findall(
        r'"gaps": (\[\]|\[\[.*?\]\])', html.unescape(page(f"/apis/{slug}?range=1h"))
    )
    return json.loads(gaps)


def _connect(installation):
    if url := installation.env["QUOTAMARK_DATABASE_URL"]:
        return psycopg.connect(url, autocommit=True, target_session_attrs="primary")
    path = installation.data_dir / "quotamark.sqlite3"
    return sqlite3.connect(path, timeout=60, isolation_level=None)


def query(installation, sql):
    with closing(_connect(installation)) as database:
        cursor = database.execute(sql)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def database_locked(installation):
    with closing(_connect(installation)) as database:
        if isinstance(database, sqlite3.Connection):
            database.execute("BEGIN EXCLUSIVE")
        else:
            database.execute("BEGIN; LOCK TABLE dashboard_sender")
        yield


def recorded(installation):
    return query(installation, "SELECT count(*) FROM dashboard_storedcall")[0][0]


def final_counts(installation, by="api"):
    """Stop it, which empties its spool. The rollups must then agree with the single calls."""
    if installation.process and installation.process.poll() is None:
        assert installation.stop() == 0
    counts = {row[by]: row["calls"] for row in installation.report(by) if row["calls"]}
    assert sum(counts.values()) == recorded(installation)
    return counts


def catches_up(installation, load):
    """Wait until as many calls are recorded as have been answered by now."""
    answered = len(load.answered)
    eventually(lambda: recorded(installation) >= answered)


def process_of(installation, role):
    """The id of a child of `serve`, told by the port that it holds."""
    sockets = {}
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        fields = line.split()
        if fields[3] == "0A":  # listening
            sockets[int(fields[1].rpartition(":")[2], 16)] = f"socket:[{fields[9]}]"
    urls = {"web": installation.web_url, "proxy": installation.proxy_url}
    roles = {sockets[int(url.rpartition(":")[2])]: name for name, url in urls.items() if url}

    def role_of(pid):
        held = (file.resolve().name for file in Path(f"/proc/{pid}/fd").iterdir())
        return next((roles[name] for name in held if name in roles), "worker")

    def find():
        try:
            return next((pid for pid in installation.children() if role_of(pid) == role), None)
        except OSError:  # a file was closed as we looked
            return None

    return eventually(find)


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024
