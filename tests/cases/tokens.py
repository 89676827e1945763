"""Answers of language models, and the tokens that each says were used."""

import json
from typing import NamedTuple

from collector.call import Tokens
from collector.exchange import Body
from tests.cases import exchange

CHAT = "https://api.openai.com/v1/chat/completions"
RESPONSES = "https://api.openai.com/v1/responses"
MESSAGES = "https://api.anthropic.com/v1/messages"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/m-1:"


class Answer(NamedTuple):
    url: str
    body: bytes
    tokens: Tokens | None

    def exchange(self, headers=(), model="m-1"):
        media_type = "text/event-stream" if self.body.startswith(b"data") else "application/json"
        seen = exchange(self.url, 200, {"content-type": media_type, **dict(headers)}, self.body)
        seen.method = "POST"
        sent = {} if self.url.startswith(GEMINI) else {"model": model}
        seen.request_body = Body(json.dumps(sent).encode())
        return seen


def whole(**document):
    return json.dumps(document).encode()


def stream(*events):
    return b"".join(b"data: %b\n\n" % whole(**event) for event in events)


def completed(before, after):
    counts = {"input_tokens": 900, "input_tokens_details": {"cached_tokens": 600}}
    usage = counts | {"output_tokens": 70, "total_tokens": 970}
    tool = {"properties": {"usage": {"type": "string"}}, "description": "b" * after}
    quoted = json.dumps({"usage": {"total_tokens": 1}})
    response = {"output": "a" * before, "usage": usage, "tools": [tool], "user": quoted}
    return stream({"response": {"usage": None}}, {"response": response})


WORDS = [{"delta": {"text": "word"}}] * 4000
CLAUDE = {"input_tokens": 30, "cache_creation_input_tokens": 200, "cache_read_input_tokens": 5000}
CLAUDE_TOKENS = Tokens(5230, 5000, 12, 242, written=200)
START = {"type": "message_start", "message": {"usage": CLAUDE | {"output_tokens": 1}}}
DELTA = {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 12}}
PROMPT = {"prompt_tokens": 40, "prompt_tokens_details": {"cached_tokens": 32}}
THOUGHT = {"promptTokenCount": 40, "candidatesTokenCount": 5, "thoughtsTokenCount": 20}

ANSWERS = {
    "chat": Answer(
        CHAT,
        whole(usage=PROMPT | {"completion_tokens": 2, "total_tokens": 42}),
        Tokens(40, 32, 2, 42),
    ),
    "only a total": Answer(CHAT, whole(usage={"total_tokens": 42}), Tokens(total=42)),
    "junk": Answer(CHAT, whole(usage={"prompt_tokens": -1, "total_tokens": 1e14}), None),
    "embeddings": Answer(
        "https://api.openai.com/v1/embeddings",
        whole(data=[0.5] * 40_000, usage={"prompt_tokens": 8, "total_tokens": 8}),
        Tokens(8, None, 0, 8),
    ),
    "stream with no usage": Answer(CHAT, stream({"usage": None}, *WORDS), None),
    "short event": Answer(RESPONSES, completed(0, 0), Tokens(900, 600, 70, 970)),
    "long event": Answer(RESPONSES, completed(200_000, 0), Tokens(900, 600, 70, 970)),
    "long event, usage in its middle": Answer(
        RESPONSES, completed(200_000, 50_000), Tokens(900, 600, 70, 970)
    ),
    "long event, usage at its start": Answer(
        RESPONSES, completed(0, 200_000), Tokens(900, 600, 70, 970)
    ),
    "message": Answer(MESSAGES, whole(usage=CLAUDE | {"output_tokens": 12}), CLAUDE_TOKENS),
    "streamed message": Answer(MESSAGES, stream(START, *WORDS, DELTA), CLAUDE_TOKENS),
    "abandoned message": Answer(MESSAGES, stream(START, *WORDS), Tokens(5230, 5000, written=200)),
    "fast, with an hour's cache and a search": Answer(
        MESSAGES,
        whole(
            content=[{"type": "tool_use", "input": {"speed": "slow"}}],
            usage=CLAUDE
            | {"output_tokens": 12, "service_tier": "standard", "speed": "fast"}
            | {"cache_creation": {"ephemeral_1h_input_tokens": 150}}
            | {"server_tool_use": {"web_search_requests": 1}},
        ),
        Tokens(5230, 5000, 12, 242, written=200, written_1h=150, searches=1, tier="fast"),
    ),
    "the last tier of a stream": Answer(
        RESPONSES,
        stream(
            {"response": {"service_tier": "auto"}},
            *WORDS,
            {
                "response": {
                    "service_tier": "flex",
                    "usage": {"input_tokens": 9, "output_tokens": 1},
                }
            },
        ),
        Tokens(9, None, 1, 10, tier="flex"),
    ),
    "audio, in a tier that is not known": Answer(
        CHAT,
        whole(
            usage=PROMPT
            | {"completion_tokens": 2, "completion_tokens_details": {"audio_tokens": 2}},
            service_tier="sk_gold",
        ),
        Tokens(40, 32, 2, 42, tier="media other"),
    ),
    "gemini": Answer(
        GEMINI + "generateContent",
        whole(usageMetadata=THOUGHT | {"cachedContentTokenCount": 10, "totalTokenCount": 65}),
        Tokens(40, 10, 25, 65),
    ),
    "gemini's running counts": Answer(
        GEMINI + "streamGenerateContent",
        stream(*({"usageMetadata": THOUGHT | {"candidatesTokenCount": n}} for n in range(2001))),
        Tokens(40, None, 2020, 2060),
    ),
}
