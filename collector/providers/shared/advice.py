"""What to do about a limit. Each text suits a refusal and a warning alike."""

from dataclasses import dataclass

from collector.call import Kind


@dataclass(frozen=True, slots=True)
class Advice:
    text: str
    url: str | None = None  # the maker's page on its limits


GENERAL_ADVICE: dict[Kind, str] = {
    "requests": "Spread calls out, and cache or batch those that repeat. After a refusal, wait as"
    " long as the API says before trying again.",
    "daily": "Cut or put off the calls that can wait, since room comes back slowly. If this"
    " happens often, ask for a higher limit.",
    "complexity": "Make each query cheaper: ask for fewer fields, nest less and use smaller pages.",
    "tokens": "Send shorter prompts, ask for less output, or spread the work over time or models.",
    "concurrency": "Run fewer calls at once, for instance with a smaller pool of workers.",
    "ip": "Every program behind this address shares the limit. Slow them down together, and send"
    " credentials if the calls have none.",
    "secondary": "This limit is on bursts, and the reported quota does not show it. Make calls one"
    " at a time, and pause longer after each refusal.",
    "billing": "Add credit or raise the spending limit of the account. Waiting does not help.",
    "too_large": "Split the call or make it smaller. One call may not exceed the whole limit, so"
    " waiting does not help.",
}
