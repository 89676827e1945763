"""Real SDKs through the proxy, with only their base URL changed."""

import json
import threading
from urllib.parse import parse_qs

import pytest

from tests.support.wire import WAIT_S, response


def seen(calls):
    assert {call.client for call in calls} == {"job"}
    return [(call.method, call.path, call.failure and call.failure.kind) for call in calls]


def in_step(events, taken):
    """Send each event only once the SDK has given the one before it to its user."""
    for event in events:
        yield event
        assert taken.acquire(timeout=WAIT_S)


def test_openai(stand_in):
    import openai

    taken = threading.Semaphore(0)

    def completion():
        deltas = ({"choices": [{"index": 0, "delta": {"content": text}}]} for text in "abc")
        yield from in_step((f"data: {json.dumps(delta)}" for delta in deltas), taken)
        yield "data: [DONE]"

    def answer(api, request):
        if len(api.requests) == 1:
            error = {"error": {"code": "rate_limit_exceeded", "type": "requests", "message": "No."}}
            return api.json(error, "retry-after-ms: 1", status="429 Too Many Requests")
        if request.target == "/v1/chat/completions":
            return api.events(completion())
        first = "after=file-1" not in request.target
        return api.json({"data": [{"id": "file-1" if first else "file-2"}], "has_more": first})

    api = stand_in("openai", answer, "/v1")
    with openai.OpenAI(api_key="sk-test", base_url=api.base_url) as client:
        assert [file.id for file in client.files.list()] == ["file-1", "file-2"]
        text = ""
        for part in client.chat.completions.create(model="m", messages=[], stream=True):
            text += part.choices[0].delta.content
            taken.release()
    assert text == "abc"
    calls = api.calls(len(api.requests))
    assert seen(calls) == [
        ("GET", "/files", "requests"),
        ("GET", "/files", None),
        ("GET", "/files", None),
        ("POST", "/chat/completions", None),
    ]
    assert calls[-1].failure is None
    assert {request.header("authorization") for request in api.requests} == {"Bearer sk-test"}


def anthropic_event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}"


def test_anthropic(stand_in):
    import anthropic

    taken = threading.Semaphore(0)

    def message():
        usage = {"input_tokens": 1, "output_tokens": 0}
        start = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        yield anthropic_event("message_start", message=start | {"usage": usage})
        yield anthropic_event(
            "content_block_start", index=0, content_block={"type": "text", "text": ""}
        )
        deltas = ({"type": "text_delta", "text": text} for text in "abc")
        events = (anthropic_event("content_block_delta", index=0, delta=delta) for delta in deltas)
        yield from in_step(events, taken)
        yield anthropic_event("content_block_stop", index=0)
        yield anthropic_event("message_stop")

    def answer(api, request):
        if request.target == "/v1/messages":
            return api.events(message())
        model = "m2" if "after_id=m1" in request.target else "m1"
        return api.json({"data": [{"id": model}], "last_id": model, "has_more": model == "m1"})

    api = stand_in("anthropic", answer)
    with anthropic.Anthropic(api_key="sk-test", base_url=api.base_url) as client:
        assert [model.id for model in client.models.list()] == ["m1", "m2"]
        with client.messages.stream(model="m", max_tokens=9, messages=[]) as stream:
            for _ in stream.text_stream:
                taken.release()
            assert stream.get_final_text() == "abc"
    calls = api.calls(len(api.requests))
    assert seen(calls) == [("GET", "/v1/models", None)] * 2 + [("POST", "/v1/messages", None)]
    assert calls[-1].failure is None


def test_anthropic_fetches_batch_results_around_the_proxy(stand_in):
    import anthropic

    path = "/v1/messages/batches/msgbatch_1"

    def answer(api, request):
        if request.target == path:
            return api.json({"id": "msgbatch_1", "results_url": f"{api.url}{path}/results"})
        return [response(body=b'{"custom_id": "one", "result": {"type": "canceled"}}\n')]

    api = stand_in("anthropic", answer)
    with anthropic.Anthropic(api_key="sk-test", base_url=api.base_url) as client:
        assert [row.custom_id for row in client.messages.batches.results("msgbatch_1")] == ["one"]
        client.messages.batches.retrieve("msgbatch_1")  # once it is spooled, all before it are
    assert [request.target for request in api.requests] == [path, f"{path}/results", path]
    assert seen(api.calls(2)) == [("GET", path, None)] * 2


def test_slack_sdk_which_uploads_files_around_the_proxy(stand_in):
    import slack_sdk

    def answer(api, request):
        path, _, query = request.target.partition("?")
        if path == "/api/conversations.list":
            first = "cursor" not in parse_qs(f"{query}&{request.body.decode()}")
            page = {"response_metadata": {"next_cursor": "bmV4dA==" if first else ""}}
            return api.json({"ok": True, "channels": [{"id": "C1" if first else "C2"}]} | page)
        if path == "/api/chat.postMessage":
            error = {"ok": False, "error": "ratelimited"}
            return api.json(error, "Retry-After: 30", status="429 Too Many Requests")
        upload = {"file_id": "F1", "upload_url": f"{api.url}/upload/v1/abc"}
        return api.json({"ok": True, "files": [{"id": "F1"}]} | upload)

    api = stand_in("slack", answer, "/api")
    client = slack_sdk.WebClient("xoxb-test", base_url=api.base_url)
    assert [page["channels"][0]["id"] for page in client.conversations_list()] == ["C1", "C2"]
    assert client.files_upload_v2(filename="a.txt", content="text")["file"] == {"id": "F1"}
    with pytest.raises(slack_sdk.errors.SlackApiError) as refused:
        client.chat_postMessage(channel="C1", text="Hello")
    assert refused.value.response.headers["Retry-After"] == "30"
    assert api.requests[3].target == "/upload/v1/abc"
    assert seen(api.calls(len(api.requests) - 1)) == [
        ("POST", "/conversations.list", None),
        ("POST", "/conversations.list", None),
        ("POST", "/files.getUploadURLExternal", None),
        ("POST", "/files.completeUploadExternal", None),
        ("POST", "/chat.postMessage", "requests"),
    ]


def test_stripe(stand_in):
    import stripe

    def answer(api, request):
        if request.line.startswith(b"POST"):
            return api.json({"id": "cus_3", "name": parse_qs(request.body.decode())["name"][0]})
        first = "?" not in request.target
        if request.target.startswith("/v2/"):
            next_page_url = "/v2/core/event_destinations?page=2" if first else None
            return api.json({"data": [{"id": f"ed_{2 - first}"}], "next_page_url": next_page_url})
        page = {"object": "list", "url": "/v1/customers", "has_more": first}
        return api.json(page | {"data": [{"object": "customer", "id": f"cus_{2 - first}"}]})

    api = stand_in("stripe", answer)
    client = stripe.StripeClient("sk_test_1", base_addresses={"api": api.base_url})
    assert [each.id for each in client.v1.customers.list().auto_paging_iter()] == ["cus_1", "cus_2"]
    destinations = client.v2.core.event_destinations.list().auto_paging_iter()
    assert [each.id for each in destinations] == ["ed_1", "ed_2"]
    assert client.v1.customers.create({"name": "Café"}).name == "Café"
    assert seen(api.calls(len(api.requests))) == [
        *[("GET", "/v1/customers", None)] * 2,
        *[("GET", "/v2/core/event_destinations", None)] * 2,
        ("POST", "/v1/customers", None),
    ]
