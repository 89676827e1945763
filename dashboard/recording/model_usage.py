"""Adds calls to language models to their rollup, in rows that any later price can be applied to."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from collector.call import Call, Tokens
from collector.hook.quotamark_hook.usage import MEDIA
from dashboard.core.bulk import Rollup
from dashboard.core.grains import DAY, GRAINS, SECOND, floor_to
from dashboard.models import OTHER, Api, ModelUsage, Outcome
from dashboard.models.spend import CONTEXT_STEPS, TOKEN_COUNTS, UNKNOWN_MODEL, UNREPORTED
from dashboard.recording.placed import PlacedCall

MAX_MODELS = 200  # of one API in one day

# These are billed, and no response that is read says how much.
_UNREAD = re.compile(r"(/batches|:batchGenerateContent)$|/(?:images|audio)/")


def write_model_usage(api: Api, placed: Sequence[PlacedCall], now: int, sign: int = 1) -> None:
    """Adds calls, or with a sign of -1 takes out calls as they were added."""
    has_models = api.provider.cost_unit == "tokens"
    rollup = Rollup(
        ModelUsage,
        (
            *("grain", "at", "endpoint_id", "client_id", "account_id"),
            *("model", "tier", "context", "kinds"),
        ),
        {
            **dict.fromkeys(("calls", "refused", "errors", "billed", *TOKEN_COUNTS), "sum"),
            "recorded_at": "max",
        },
    )
    models: dict[int, set[str]] = {}
    for one in placed:
        call = one.call
        if call.model or call.cost_unit == "tokens":
            tokens, billed = call.tokens or Tokens(), call.cost_unit == "tokens"
        elif has_models and call.method == "POST" and (unread := _UNREAD.search(call.path)):
            tokens, billed = Tokens(tier="batch" if unread[1] else MEDIA), not call.failure
        else:
            continue
        counts = tokens.input, tokens.cached, tokens.written, tokens.written_1h, tokens.output
        written_5m = (tokens.written or 0) - (tokens.written_1h or 0)
        extras = tokens.cached, written_5m, tokens.written_1h, tokens.searches
        kinds = sum(1 << n for n, count in enumerate(extras) if count)
        caller = one.endpoint_id, one.client_id, one.account_id
        priced_as = _admit(api, call, models), tokens.tier, _context(tokens), kinds
        outcomes = True, one.outcome == Outcome.REFUSED, one.outcome == Outcome.ERROR, billed
        amounts = (each and sign * each for each in (*map(int, outcomes), *counts, tokens.searches))
        rollup.add((SECOND, int(call.started_at), *caller, *priced_as), (*amounts, now))
    rollup.carry_up(GRAINS)
    rollup.save(api.pk)


def _context(tokens: Tokens) -> int:
    """Returns the highest of `CONTEXT_STEPS` that the call's input is past."""
    if tokens.input is None or tokens.output is None:
        return UNREPORTED
    return CONTEXT_STEPS[max(0, bisect_left(CONTEXT_STEPS, tokens.input) - 1)]


def _admit(api: Api, call: Call, models: dict[int, set[str]]) -> str:
    """Returns the call's model, or "other" past the cap. `models` keeps those of each day."""
    day, name = floor_to(call.started_at, DAY), call.model or UNKNOWN_MODEL
    if day not in models:
        rows = ModelUsage.objects.filter(api=api, grain=DAY, at=day)
        models[day] = set(rows.values_list("model", flat=True).distinct())
    if len(models[day]) < MAX_MODELS:
        models[day].add(name)
    return name if name in models[day] else OTHER
