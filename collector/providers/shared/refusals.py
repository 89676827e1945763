"""Whether a failed call was turned away by a limit, and by which."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from collector.call import Kind, Reading
from collector.limit import DAY_S
from collector.providers.shared.errors import ApiError, fold_code
from collector.providers.shared.response import Response
from collector.providers.shared.values import as_list, dig


@dataclass(frozen=True, slots=True)
class Verdict:
    """`kind` is None for what only looks like a refusal, and "any" where it is left open."""

    kind: Kind | Literal["any"] | None
    quota: str | None = None
    error: ApiError | None = None  # the one that decided


Judge = Callable[[Response], Verdict | None]


class Rule:
    """Gives its verdict on a failed call that meets all its conditions.

    `codes` are separated by spaces, and any one will do. `message` and the second half of `header`
    are regular expressions, searched for without case.
    """

    def __init__(
        self,
        kind: Kind | Literal["any"] | None,
        *,
        status: Iterable[int] = (),
        codes: str = "",
        message: str = "",
        header: tuple[str, str] | None = None,
        quota: str | None = None,
    ) -> None:
        self.kind, self.quota = kind, quota
        self.statuses = frozenset(status)
        self.codes = frozenset(map(fold_code, codes.split()))
        self.message = re.compile(message, re.IGNORECASE)
        self.header = (header[0], re.compile(header[1], re.IGNORECASE)) if header else None

    def __call__(self, response: Response) -> Verdict | None:
        if self.statuses and response.status not in self.statuses:
            return None
        if self.header and not self.header[1].search(response.headers.get(self.header[0], "")):
            return None
        for error in response.errors or [ApiError()]:
            has_code = not self.codes or not self.codes.isdisjoint(map(fold_code, error.codes))
            if has_code and self.message.search(error.message):
                return Verdict(self.kind, self.quota, error)
        return None


# An error may quote the caller's own text, which proves nothing.
_QUOTED = re.compile(r"""(?<!\w)(["'`]).{0,200}?\1(?!\w)""")
_LIMIT_WORDS = re.compile(
    r"rate[ -]?limit (?:\w+ ){0,3}(?:exceeded|reached|hit)|(?:being|been|are) rate[ -]?limited"
    r"|(?:exceeded|reached|hit) (?:\w+ ){0,4}rate[ -]?limit|^rate[ -]?limited|^throttled"
    r"|too many (?:\w+ )?(?:requests|calls)|(?:request|call) was throttled"
    r"|(?:daily|monthly|hourly|api|requests?|calls?) (?:limit|quota) (?:\w+ ){0,2}"
    r"(?:exceeded|reached)",
    re.IGNORECASE,
)
_NO_CREDIT = (
    r"insufficient[ _](?:credits?|quota|balance)|credit balance is too low|out of credits?"
    r"|no credits? (?:is |are )?(?:left|remaining)|spend(?:ing)? (?:limit|cap)"
)
_SHORT_WINDOW = re.compile(r"\b(?:per|an?)[ -](?:\d+ )?(?:sec|min|hour)[^.]*")
_KIND_WORDS: dict[Kind, re.Pattern[str]] = {
    "too_large": re.compile(
        r"request too large|exceeds (?:the )?max\w* (?:\w+ )?(?:complexity|cost)"
    ),
    "secondary": re.compile(r"secondary rate|abuse detection|abnormal usage"),
    "concurrency": re.compile(r"concurren|simultaneous|parallel requests|in.flight"),
    "daily": re.compile(
        r"\b(?:daily|weekly|monthly|[rt]pd)\b|\bper[ -](?:\d+ )?(?:day|week|month)|per 24 hours"
    ),
    "tokens": re.compile(r"tokens? per |\btpm\b|token rate limit"),
    "complexity": re.compile(r"complexity|query cost|\bpoints\b"),
    "ip": re.compile(r"\b(?:per|this|your|same|one) ip\b|\bip (?:address )?(?:rate|limit)"),
}


def _says_limit(response: Response) -> Verdict | None:
    if response.status in (200, 400, 403):
        for error in response.errors:
            if _LIMIT_WORDS.search(_QUOTED.sub("", error.message)):
                return Verdict("any", error=error)
    return None


def _forbidden_when_empty(response: Response) -> Verdict | None:
    """Recordings often lack the body that would say why."""
    if response.status == 403 and not response.errors and empty_quotas(response):
        return Verdict("any")
    return None


GENERAL_RULES: tuple[Judge, ...] = (
    Rule(None, codes="overloaded_error engine_overloaded temporary-reduced-capacity"),
    Rule("billing", codes="insufficient_quota insufficient_credits billing_hard_limit_reached"),
    Rule("too_large", codes="MAX_COST_EXCEEDED MAX_COMPLEXITY_EXCEEDED"),
    Rule(
        "any",
        codes="rate_limit rate_limited rate_limit_exceeded rate_limit_reached rate_limit_error"
        " too_many_requests throttled throttling ThrottlingException 429",
    ),
    Rule("any", status=[429]),
    Rule("billing", status=[400, 402, 403], message=rf"^(?:\w+ ){{0,6}}(?:{_NO_CREDIT})"),
    _says_limit,
    _forbidden_when_empty,
)


def empty_quotas(response: Response) -> list[Reading]:
    """The one that will stay empty longest comes first."""
    empty = [reading for reading in response.readings if reading.remaining < 1]
    return sorted(empty, key=lambda each: (each.reset_at or 0, each.window_s or 0), reverse=True)


def kind_of(verdict: Verdict, response: Response) -> Kind | None:
    """An open verdict is settled by the error's words, and else by the quota that is empty."""
    if verdict.kind != "any":
        return verdict.kind
    error = verdict.error or ApiError()
    text = error.message.lower()
    if window := _SHORT_WINDOW.search(text):  # what follows may advertise another plan's limits
        text = text[: window.end()]
    if re.search(_NO_CREDIT, text.partition(". ")[0]):
        return "billing"
    codes = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", " ".join(error.codes)).lower()
    for kind, pattern in _KIND_WORDS.items():
        if pattern.search(codes) or pattern.search(text):
            return kind
    for reading in _violated(response) or empty_quotas(response):
        is_long = (reading.reset_at or 0) - response.clock.read_at >= DAY_S
        return "daily" if is_long else reading.kind
    return "requests"


def refusing_quota(kind: Kind, response: Response) -> str | None:
    """The reading that explains a refusal, if one does."""
    if kind in ("billing", "too_large", "secondary"):
        return None
    empty = _violated(response) or empty_quotas(response)
    if found := [reading for reading in empty if reading.kind == kind]:
        return found[0].quota
    if kind in ("tokens", "complexity"):  # a call can cost more than is left
        found = [reading for reading in response.readings if reading.kind == kind]
        return found[0].quota if len(found) == 1 else None
    # Headers seldom say that their count is for a day or for an address.
    counts = [each for each in empty if each.kind == "requests"]
    if kind == "daily":
        counts = [each for each in counts if each.window_s is None]
    return counts[0].quota if counts and kind != "concurrency" else None


def _violated(response: Response) -> list[Reading]:
    names = as_list(dig(response.json_with(b"violated-policies"), "violated-policies"))
    return [reading for reading in response.readings if reading.quota in names]
