"""What `quotamark run` keeps of a program, what it guards, and where its calls go."""

import gzip
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import trustme

from tests.docs.hosts import stand_in_hosts
from tests.support.installation import WAIT_S, Installation, eventually
from tests.support.tls_api import tls_api
from tests.support.wire import ScriptedServer, response

NOTHING_SEEN = "quotamark: No call to an added API or a known provider was seen.\n"
ANSWERS_SIGNALS = """
import json, os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print(json.dumps(dict(os.environ)), flush=True)
while True:
    print(signal.sigwait([signal.SIGINT, signal.SIGUSR1]).name, flush=True)
"""


def start(installation, *words, **options):
    words = [*installation.program, "run", "--", *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(words, env=installation.env, **pipes, **options)


@pytest.mark.parametrize(
    ("script", "status", "printed"),
    [
        ("cat; exit 7", 7, "in"),
        ("kill -TERM $$", -signal.SIGTERM, ""),
        ("yes | head -n 1", 0, "y\n"),  # which complains if SIGPIPE is ignored
    ],
)
def test_streams_and_status_pass_through(new_installation, script, status, printed):
    (new_installation.folder / "script").write_text(script)  # with no #! line
    (new_installation.folder / "script").chmod(0o700)
    done = new_installation.run("run", "./script", stdin="in", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (status, printed, NOTHING_SEEN)


def test_a_missing_program_fails_as_in_a_shell(new_installation):
    done = new_installation.run("run", "--", "no-such-program", check=False)
    assert done.returncode == 127
    assert "no-such-program: No such file or directory" in done.stderr


def test_each_signal_arrives_once_and_no_other_program_may_use_the_run(installation, authority):
    keyboard, terminal = pty.openpty()
    words = [sys.executable, "-c", ANSWERS_SIGNALS]
    installation.program = ("setsid", "--ctty", *installation.program)
    with start(installation, *words, stdin=terminal) as running, tls_api(authority) as api:
        try:
            variables = json.loads(running.stdout.readline())
            os.write(keyboard, b"\x03")
            assert running.stdout.readline() == "SIGINT\n"
            for number in (signal.SIGUSR1, signal.SIGINT):
                running.send_signal(number)
                assert running.stdout.readline() == f"{number.name}\n"

            stranger = requests.Session()
            stranger.trust_env = False
            proxy = f"http://{variables['HTTPS_PROXY'].partition('@')[2]}"
            proxies = {"http": proxy, "https": proxy}
            assert stranger.get(f"http://{api.address}", proxies=proxies).status_code == 407
            with pytest.raises(requests.exceptions.ProxyError, match="407"):
                stranger.get(api.url, proxies=proxies)
            assert stranger.post(f"{variables['_QUOTAMARK_RUN_URL']}/ingest").status_code == 401
            folder = Path(variables["SSL_CERT_FILE"]).parent
            assert subprocess.run(["grep", "-rq", "PRIVATE KEY", folder]).returncode == 1
        finally:
            running.terminate()
        assert running.wait(WAIT_S) == -signal.SIGTERM
    assert not folder.exists()
    os.close(keyboard)
    os.close(terminal)


def test_a_newcomer_needs_no_setup_and_keeps_an_outbound_proxy(new_installation):
    with stand_in_hosts(new_installation.folder) as outbound:
        new_installation.env |= outbound
        urls = ["https://api.github.com/users/octocat", "https://crm.example.com/usage"]
        done = new_installation.run("run", "--", "curl", "-s", *urls)
    assert done.stderr.splitlines() == [
        "quotamark: api.github.com: 1 call, 0 refusals. The tightest quota was core, with"
        " 4,935 of 5,000 calls left at its lowest.",
        "quotamark: Hosts not read, as they are neither added APIs nor known providers:"
        " crm.example.com",
    ]
    (gauge,) = new_installation.json("status", "--json")
    assert (gauge["api"], gauge["remaining"]) == ("github", 4935)


def test_trust_is_kept_on_both_sides(installation, authority):
    script = """
        curl -s -o /dev/null -w '%{http_code} ' "$1/forged" "$0/v1/refused" -o /dev/null
        curl -s "$0/outside"
        curl -s --cacert stand-ins.pem "$0/v1/first"; printf ' %s ' $?
        curl -s --cacert stand-ins.pem "$0/v1/again"
    """
    with tls_api(authority) as api, tls_api(trustme.CA()) as forged:
        installation.env["NO_PROXY"] = "127.0.0.0/8,127.0.0.1"
        installation.run("api", "add", "orders", f"{api.url}/v1")
        installation.run("api", "add", "forged", forged.url)
        done = installation.run("run", "--", "sh", "-c", script, api.url, forged.url)
    assert done.stdout == "502 429 {} 60 {}"
    assert (api.paths, forged.paths) == (["/v1/refused", "/outside", "/v1/again"], [])
    of_forged, of_orders, outside, distrusted = done.stderr.splitlines()
    assert "forged: 1 call, 0 refusals, 1 error." in of_forged
    assert "orders: 1 call, 1 refusal." in of_orders
    assert outside.endswith(f"outside an API's base URL: {api.address}")
    assert "did not take the run's certificate" in distrusted


def test_the_usage_at_the_end_of_a_long_zipped_stream_is_recorded(installation):
    events = b'data: {"choices": []}\n\n' * 9000
    events += b'data: {"usage": {"prompt_tokens": 11, "completion_tokens": 7}}\n\n'
    headers = ["Content-Type: text/event-stream", "Content-Encoding: gzip"]
    with ScriptedServer(response(headers=headers, body=gzip.compress(events))) as api:
        installation.run("api", "add", "llm", api.url, "--provider", "openai")
        curl = ["curl", "-s", "--compressed", "--json", '{"model": "gpt-4o"}']
        done = installation.run("run", "--", *curl, f"{api.url}/chat/completions")
    assert done.stdout == events.decode()
    (row,) = installation.report("model")
    assert (row["model"], row["input_tokens"], row["output_tokens"]) == ("gpt-4o", 11, 7)


def test_calls_reach_a_running_installation_from_here_and_with_a_key(installation, authority):
    with tls_api(authority) as api, Installation(installation.folder / "remote") as remote:
        installation.run("api", "add", "orders", api.url)
        key = installation.run("key", "add", "ci").stdout.strip()
        curl = ["curl", "-s", "-H", "Authorization: Bearer MARKED-0001", f"{api.url}/a?b=MARKED"]
        requests.get(f"{installation.serve().web_url}/healthz")  # its first answer is slow
        installation.run("run", "--client", "here", "--", *curl)
        remote.env = installation.env | {
            "QUOTAMARK_DATA_DIR": str(remote.data_dir),
            "QUOTAMARK_URL": installation.web_url,
            "QUOTAMARK_KEY": key,
        }
        assert "orders: 1 call" in remote.run("run", "--client", "there", "--", *curl).stderr
        eventually(lambda: len(installation.report("client")) == 2)

        remote.env["QUOTAMARK_KEY"] = "qm_wrong"
        done = remote.run("run", "--", *curl)
        assert (done.stdout, "refused QUOTAMARK_KEY" in done.stderr) == ("{}", True)
    assert [row["calls"] for row in installation.report("account")] == [2]
    assert installation.files_holding("MARKED") == []


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"QUOTAMARK_DATABASE_URL": "nonsense"}, "could not be delivered: 1"),
        ({"ALL_PROXY": "socks5://127.0.0.1:1", "NO_PROXY": "127.0.0.1"}, "not an HTTP proxy"),
        ({"QUOTAMARK_URL": "nonsense"}, "The URL must be"),
    ],
)
def test_the_program_runs_when_its_calls_cannot_be_recorded(
    installation, authority, variables, said
):
    with tls_api(authority) as api:
        installation.run("api", "add", "orders", api.url)
        installation.env |= variables
        done = installation.run("run", "--", "curl", "-s", api.url)
    assert done.stdout == "{}"
    assert said in done.stderr


def test_known_providers_are_read_while_the_installation_is_away(new_installation):
    with (
        stand_in_hosts(new_installation.folder) as outbound,
        ScriptedServer(response("503 Away")) as away,
    ):
        new_installation.env |= outbound | {"QUOTAMARK_URL": away.url, "QUOTAMARK_KEY": "qm_a"}
        done = new_installation.run("run", "--", "curl", "-s", "https://api.github.com/user")
    assert done.stdout == "{}"
    assert "only known providers are read" in done.stderr
    assert done.stderr.endswith("Calls that could not be delivered: 1\n")
