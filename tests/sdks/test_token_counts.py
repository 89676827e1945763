"""The tokens that we read, beside those that the real SDKs report for the same responses."""

import json
import time

import anthropic
import openai
import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.instrumentation.genai.anthropic import AnthropicInstrumentor
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from collector.settings import WatchedApi
from collector.sources.otlp import PROTOBUF, decode_export
from collector.sources.spans import decode_spans
from tests.cases import KEY

CHAT = {"prompt_tokens": 1200, "completion_tokens": 310, "total_tokens": 1510}
CHAT |= {"prompt_tokens_details": {"cached_tokens": 1024}}
RESPONSE = {"input_tokens": 900, "output_tokens": 70, "total_tokens": 970}
RESPONSE |= {"input_tokens_details": {"cached_tokens": 600}}
MESSAGE = {"input_tokens": 30, "cache_creation_input_tokens": 200, "cache_read_input_tokens": 5000}


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}"


def answer(api, request):
    sent = json.loads(request.body)
    if sent["model"] == "busy":
        return api.json({"error": {"message": "No."}}, status="429 Too Many Requests")
    whole = {"id": "1", "model": "m", "service_tier": "flex"}
    if request.target.endswith("/embeddings"):
        return api.json({"data": [{"embedding": [1.0]}], "usage": {"prompt_tokens": 8}})
    if request.target.endswith("/completions"):
        whole |= {"choices": [], "usage": CHAT}
        events = [f"data: {json.dumps(whole | {'usage': usage})}" for usage in (None, CHAT)]
    elif request.target.endswith("/responses"):
        whole |= {"output": [], "usage": RESPONSE}
        begun = whole | {"usage": None, "service_tier": "auto"}
        events = [event("response.created", response=begun)]
        events.append(event("response.completed", response=whole))
    else:
        whole = {"id": "1", "model": "m", "role": "assistant", "content": []}
        events = [event("message_start", message=whole | {"usage": MESSAGE | {"output_tokens": 1}})]
        # A server's tool makes the input grow while the message is written.
        delta = event("message_delta", delta={}, usage={"input_tokens": 45, "output_tokens": 12})
        events += [delta, event("message_stop")]
        whole |= {"usage": MESSAGE | {"output_tokens": 12}}
    return api.events(events) if sent.get("stream") else api.json(whole)


def call_openai(base_url):
    with openai.OpenAI(api_key="sk-test", base_url=base_url, max_retries=0) as client:
        chat = {"model": "m", "messages": []}
        asked = {"stream": True, "stream_options": {"include_usage": True}}
        for usage in (
            client.chat.completions.create(**chat).usage,
            list(client.chat.completions.create(**chat, **asked))[-1].usage,
        ):
            cached = usage.prompt_tokens_details.cached_tokens
            yield usage.prompt_tokens, cached, usage.completion_tokens, "flex"
        for usage in (
            client.responses.create(model="m", input="").usage,
            list(client.responses.create(model="m", input="", stream=True))[-1].response.usage,
        ):
            cached = usage.input_tokens_details.cached_tokens
            yield usage.input_tokens, cached, usage.output_tokens, "flex"
        yield client.embeddings.create(model="m", input="").usage.prompt_tokens, None, 0, ""
        with pytest.raises(openai.RateLimitError):
            client.chat.completions.create(model="busy", messages=[])


def call_anthropic(base_url):
    with anthropic.Anthropic(api_key="sk-test", base_url=base_url, max_retries=0) as client:
        asked = {"max_tokens": 20, "messages": []}
        usages = [client.messages.create(model="m", **asked).usage]
        with client.messages.stream(model="m", **asked) as stream:
            usages.append(stream.get_final_message().usage)
        for usage in usages:
            cached = usage.cache_read_input_tokens
            taken = usage.input_tokens + usage.cache_creation_input_tokens + cached
            yield taken, cached, usage.output_tokens, ""
        with pytest.raises(anthropic.RateLimitError):
            client.messages.create(model="busy", **asked)


@pytest.mark.parametrize(
    ("provider", "base_path", "call", "instrumentor"),
    [
        ("openai", "/v1", call_openai, OpenAIInstrumentor),
        ("anthropic", "", call_anthropic, AnthropicInstrumentor),
    ],
)
def test_the_proxy_and_gen_ai_spans_agree_with_the_sdk(
    stand_in, provider, base_path, call, instrumentor
):
    api = stand_in(provider, answer, base_path)
    exporter, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentor().instrument(tracer_provider=tracing)
    try:
        reported = list(call(api.base_url))
    finally:
        instrumentor().uninstrument()
    body = encode_spans(exporter.get_finished_spans()).SerializeToString()
    arrivals = decode_spans(decode_export(body, PROTOBUF), time.time()).arrivals
    spans = [one.read(WatchedApi("api", api.url, provider), KEY) for one in arrivals]
    for *served, refused in (api.calls(len(reported) + 1), spans):
        tokens = [one.tokens for one in served]
        assert [(one.input, one.cached, one.output, one.tier) for one in tokens] == reported
        assert {one.model for one in served} == {"m"}
        assert (refused.model, refused.status, refused.cost_unit) == ("busy", 429, None)
