from collector.limit import Limit
from collector.providers.shared.provider import Provider
from collector.providers.shared.refusals import Rule

_ACCOUNT, _ENDPOINT = "calls a second", "endpoint calls a second"
_REASON = "stripe-rate-limited-reason"

PROVIDER = Provider(
    name="stripe",
    title="Stripe",
    base_url="https://api.stripe.com",
    hosts=("files.stripe.com",),
    marks=("stripe-version", _REASON),
    docs_url="https://docs.stripe.com/rate-limits",
    rules=(
        Rule(None, codes="lock_timeout"),
        Rule(None, status=[402]),  # a customer's payment failed, not ours
        Rule("concurrency", header=(_REASON, "concurrency")),
        Rule("requests", header=(_REASON, "global-rate"), quota=_ACCOUNT),
        Rule("requests", header=(_REASON, "endpoint-rate"), quota=_ENDPOINT),
    ),
    plans=("live", "sandbox"),
    limits=(
        Limit(quota=_ACCOUNT, window_s=1, size_by_plan={"live": 100, "sandbox": 25}),
        Limit(quota=_ENDPOINT, window_s=1, size=25, per_endpoint=True),
    ),
    tips={
        "requests": "Limits are for each second, so smooth out bursts with a queue. Retry a"
        " refused call after a growing, random wait.",
    },
)
