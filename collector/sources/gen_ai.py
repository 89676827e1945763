"""Reads the attributes of OpenTelemetry's `gen_ai` spans, by their present and earlier names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from collector.call import Tokens
from collector.hook.quotamark_hook.describing.shapes import scrub_name
from collector.hook.quotamark_hook.usage import UNTIMED, billing_tier
from collector.providers.shared.models import MAX_CALL_TOKENS
from collector.providers.shared.response import MODEL_NAME
from collector.providers.shared.values import parse_count

# The paths of HTTP spans that may be the child of a `gen_ai` span.
MODEL_PATHS = re.compile(
    r"(?:/(?:completions|responses|messages|embed(?:dings)?|chat|converse|invoke)(?:-[a-z-]+)?"
    r"|[gG]enerateContent)$"
)

# The operations that call a model, and their paths. An agent's or a tool's span only holds them.
_PATHS = {
    "chat": "/chat/completions",
    "text_completion": "/completions",
    "embeddings": "/embeddings",
    "generate_content": "/generateContent",
}
# The exceptions that the openai and anthropic SDKs raise for one status alone.
_STATUSES = {
    "BadRequestError": "400",
    "AuthenticationError": "401",
    "PermissionDeniedError": "403",
    "NotFoundError": "404",
    "UnprocessableEntityError": "422",
    "RateLimitError": "429",
    "OverloadedError": "529",
}


@dataclass(frozen=True, slots=True)
class ModelSpan:
    """What a `gen_ai` span says beyond what an HTTP span does."""

    provider: str
    path: str  # under the API's base URL. A span names only its operation, so this is the usual one
    model: str | None
    tokens: Tokens | None


def read_model_span(attributes: Mapping[str, str]) -> ModelSpan | None:
    """Returns what a span says of its call to a model, or None if it is of something else."""

    def first(*names: str) -> str:
        return next(filter(None, (attributes.get(f"gen_ai.{name}") for name in names)), "")

    def count(*names: str) -> int | None:
        found = parse_count(first(*(f"usage.{name}" for name in names)))
        return int(found) if found is not None and found <= MAX_CALL_TOKENS // 4 else None

    if (path := _PATHS.get(attributes.get("gen_ai.operation.name", ""))) is None:
        return None
    provider, model = first("provider.name", "system").lower(), first("request.model")
    taken, given = (
        count("input_tokens", "prompt_tokens"),
        count("output_tokens", "completion_tokens"),
    )
    cached = count("cache_read.input_tokens", "cache_read_input_tokens")
    written = count(
        "cache_write.input_tokens", "cache_creation.input_tokens", "cache_creation_input_tokens"
    )
    # The conventions count these in the input, and some instrumentations do not.
    if taken is not None and taken < (of_cache := (cached or 0) + (written or 0)):
        taken += of_cache
    if path == "/embeddings" and taken is not None:
        given = 0
    total = None if taken is None or given is None else taken + given
    if provider == "anthropic":
        path, total = "/v1/messages", total and total - (cached or 0)
    elif attributes.get("openai.api.type") == "responses":
        path = "/responses"
    said = (
        attributes.get("openai.response.service_tier")
        or attributes.get("anthropic.response.service_tier")
        or first("openai.response.service_tier")
    )
    audio = count("audio.input_tokens") or count("audio.output_tokens")
    tier = billing_tier({"service_tier": said, "audio_tokens": audio}, b"", b"")
    for_5m, for_1h = (
        parse_count(attributes.get(f"anthropic.usage.cache_creation.ephemeral_{ttl}_input_tokens"))
        for ttl in ("5m", "1h")
    )
    is_timed = (for_5m or 0) + (for_1h or 0) == written
    if written and "claude" in model and not is_timed:
        tier = f"{tier} {UNTIMED}".strip()
    written_1h = int(for_1h) if is_timed and for_1h else None
    tokens = Tokens(taken, cached, given, total, written, written_1h, tier=tier)
    name = scrub_name(model.removeprefix("models/")) if MODEL_NAME.fullmatch(model) else None
    return ModelSpan(provider, path, name, None if taken is given is None else tokens)


def status_of(attributes: Mapping[str, str], failed: bool) -> str:
    """Returns the status that a `gen_ai` span's outcome stands for, or else its error."""
    error = attributes.get("error.type", "")
    return _STATUSES.get(error.rpartition(".")[2], error) if failed or error else "200"
