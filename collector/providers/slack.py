from collector.limit import Limit
from collector.providers.shared.errors import ApiError, json_errors
from collector.providers.shared.provider import Provider
from collector.providers.shared.refusals import Rule
from collector.providers.shared.response import Response
from collector.providers.shared.values import dig

_QUOTA = "calls a minute"


def not_ok(response: Response) -> list[ApiError]:
    document = response.json_with(b'"error"')
    return json_errors({"error": document.get("error")}) if dig(document, "ok") is False else []


PROVIDER = Provider(
    name="slack",
    title="Slack",
    base_url="https://slack.com/api",
    hosts=("hooks.slack.com", "www.slack.com"),
    marks=("x-slack-req-id",),
    docs_url="https://api.slack.com/docs/rate-limits",
    literal_paths=r"(?:/api)?/[a-z][A-Za-z]*(?:\.[A-Za-z][A-Za-z0-9]*)+",
    secret_paths=(r"/(?:services|workflows|triggers|commands|actions)/(?P<token>.+)",),
    body_paths="",
    errors_in_success=not_ok,
    rules=(
        Rule("requests", codes="ratelimited", quota=_QUOTA),
        Rule("requests", status=[429], quota=_QUOTA),
    ),
    # A method's tier is 1, 20, 50 or 100 calls a minute, and can differ from app to app.
    limits=(Limit(quota=_QUOTA, window_s=60, per_endpoint=True),),
    tips={
        "requests": "Each method has its own limit for the app and workspace, and a channel takes"
        " about one message a second. Slow that method down, and obey Retry-After.",
    },
)
