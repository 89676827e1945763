"""What reaches the spool, and that trouble there never reaches a call."""

import gzip
import json
import threading

import pytest

from collector.spool import SPOOL_FILE
from tests.cases.tokens import ANSWERS
from tests.support.proxy import RunningProxy, eventually
from tests.support.wire import OK, WAIT_S, response


def test_a_compressed_refusal_is_read(proxy, watch):
    body = json.dumps({"error": {"code": "insufficient_quota", "message": "No credit is left."}})
    api = watch(response("429 No", ["Content-Encoding: gzip"], gzip.compress(body.encode())))
    proxy.ask(f"/{api.slug}/a")
    failure = proxy.calls(api.slug)[0].failure
    assert (failure.kind, failure.message) == ("billing", "No credit is left.")


@pytest.mark.parametrize(("padding", "kind"), [(0, "requests"), (2000, None)])
def test_a_refusal_with_status_200_is_read_if_it_is_short(proxy, watch, padding, kind):
    body = json.dumps({"success": False, "error": "Rate limit exceeded" + " " * padding})
    headers = ["Content-Type: application/json", "Content-Encoding: gzip"]
    api = watch(response("200 OK", headers, gzip.compress(body.encode())))
    proxy.ask(f"/{api.slug}/a")
    failure = proxy.calls(api.slug)[0].failure
    assert (failure and failure.kind) == kind


@pytest.mark.parametrize("padding", [0, 400_000], ids=["at once", "streamed"])
def test_a_graphql_call_is_named_from_its_body(proxy, serve, padding):
    slug = proxy.watch(serve(response(body=b'{"data": {}}')).url + "/v2", "monday")
    body = json.dumps(
        {"query": "query Boards { boards { id } }", "variables": {"a": "x" * padding}}
    )
    proxy.ask(f"/{slug}", "Content-Type: application/json", method="POST", body=body.encode())
    assert "Boards" in proxy.calls(slug)[0].endpoint


def test_a_request_that_is_sent_again_has_the_same_digest(proxy, watch):
    api = watch(OK)
    for body in (b"a", b"a", b"b", b"a" * 100_000):
        proxy.ask(f"/{api.slug}/a", method="POST", body=body)
    first, again, other, long = (call.request_digest for call in proxy.calls(api.slug, 4))
    assert first == again != other
    assert long is None


def test_a_caller_names_its_account_to_the_proxy_alone(proxy, watch):
    api = watch(OK)
    proxy.ask(f"/{api.slug}/a", "X-Quotamark-Account: Sales")
    assert proxy.calls(api.slug)[0].account == "Sales"
    assert not api.requests[0].header("x-quotamark-account")


def test_usage_is_read_from_a_long_event_which_passes_unchanged(proxy, serve):
    sent = ANSWERS["long event, usage in its middle"]
    api = serve(response(headers=["Content-Type: text/event-stream"], body=sent.body))
    slug = proxy.watch(api.url, "openai")
    answer = proxy.ask(f"/{slug}/responses", method="POST", body=b'{"model": "m-1"}')
    [call] = proxy.calls(slug)
    assert (answer.body, call.model, call.tokens) == (sent.body, "m-1", sent.tokens)


def test_a_secret_reaches_the_api_and_no_file(tmp_path, serve):
    api = serve(
        response("429 No", body=b'{"error":"Too many calls to /v1/models?key=FAKE-KEY-0001"}')
    )
    secrets = ["Authorization: Bearer FAKE-KEY-0002", "Cookie: id=FAKE-KEY-0003"]
    with RunningProxy(tmp_path) as proxy:
        slug = proxy.watch(api.url)
        target = f"/qm_FAKE-KEY-0004/{slug}/v1/models?key=FAKE-KEY-0001&page=2"
        proxy.ask(target, *secrets, method="POST", body=b"FAKE-KEY-0005")
        assert proxy.stop() == 0
    assert api.requests[0].target == "/v1/models?key=FAKE-KEY-0001&page=2"
    assert [(call.path, call.status) for call in proxy.calls(slug)] == [("/v1/models", 429)]
    assert not [path for path in tmp_path.iterdir() if b"FAKE-KEY" in path.read_bytes()]


@pytest.mark.parametrize(
    "broken",
    [
        "reading.read_call",
        "reading.needs_request_body",
        "reading.response_bytes_needed",
        "bodies.BodyCapture.feed",
    ],
)
def test_a_fault_in_reading_costs_only_the_record(tmp_path, serve, broken):
    api = serve(response("429 No", body=b"slow down"))
    setup = f"def fail(*_, **__): raise ValueError('MARKED')\ncollector.{broken} = fail"
    with RunningProxy(tmp_path, setup=setup) as proxy:
        slug = proxy.watch(api.url)
        answer = proxy.ask(f"/{slug}/a", method="POST", body=b"hi")
        assert proxy.stop() == 0
    assert (answer.head + answer.body, api.requests[0].body) == (api.script, b"hi")
    assert [(batch.calls, batch.dropped) for batch in proxy.batches() if batch.dropped] == [
        ((), {slug: 1})
    ]
    assert "ValueError" in proxy.log()
    assert "MARKED" not in proxy.log()


def test_calls_pass_while_the_spool_is_broken(tmp_path, serve):
    with RunningProxy(tmp_path) as proxy:
        slug = proxy.watch(serve().url)
        (tmp_path / "junk").write_bytes(b"junk" * 2000)
        (tmp_path / "junk").replace(tmp_path / SPOOL_FILE)
        assert proxy.ask(f"/{slug}/a").body == b"ok"
        eventually(lambda: "takes no calls" in proxy.log())
        assert proxy.ask(f"/{slug}/a").body == b"ok"
        (tmp_path / SPOOL_FILE).unlink()
        eventually(lambda: "takes calls again" in proxy.log())
        assert len(proxy.calls(slug, 2)) == 2


def refuses_connections(proxy):
    try:
        proxy.connect().close()
    except ConnectionError:
        return True
    return False


def test_sigterm_lets_a_call_in_flight_finish(tmp_path, serve):
    def script(peer):
        peer.read_message()
        stopping.wait(WAIT_S)
        peer.send(OK)

    stopping = threading.Event()
    with RunningProxy(tmp_path) as proxy, proxy.connect() as caller, proxy.connect():
        slug = proxy.watch(serve(script).url)
        caller.send(proxy.request(f"/{slug}/a"))
        eventually(lambda: any(batch.in_flight == {slug: 1} for batch in proxy.batches()))
        proxy.process.terminate()
        eventually(lambda: refuses_connections(proxy))
        stopping.set()
        assert caller.read_message().body == b"ok"
        assert proxy.process.wait(WAIT_S) == 0
    last = proxy.batches()[-1]
    assert (last.in_flight, last.covered) == ({}, (slug,))
    assert [(call.status, call.failure) for call in proxy.calls(slug)] == [(200, None)]
    assert proxy.log() == ""


def test_a_call_that_outlasts_the_shutdown_is_told_so_and_recorded(tmp_path, serve):
    api = serve(lambda peer: peer.read_to_end())
    setup = "collector.sources.proxy.server.SHUTDOWN_GRACE_S = 0.1"
    with RunningProxy(tmp_path, setup=setup) as proxy, proxy.connect() as caller:
        slug = proxy.watch(api.url)
        caller.send(proxy.request(f"/{slug}/a"))
        eventually(lambda: api.connections)
        assert proxy.stop() == 0
        assert caller.read_message().header("x-quotamark-problem") == "proxy-stopped"
    assert [call.failure.code for call in proxy.calls(slug)] == ["proxy stopped"]
