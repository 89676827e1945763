from collector.call import Reading
from collector.providers.shared.general import general_with
from collector.providers.shared.provider import Provider, account_is_host
from collector.providers.shared.quotas import measure, quota
from collector.providers.shared.response import Response
from collector.providers.shared.values import clean_text

_PREFIX = "zendesk-ratelimit-"


def read_endpoint_quotas(response: Response) -> list[Reading]:
    readings = []
    for name, value in response.headers.items():
        if name.startswith(_PREFIX):
            fields = dict(part.strip().partition("=")[::2] for part in value.split(";"))
            readings += measure(
                quota(clean_text(name.removeprefix(_PREFIX)) or "endpoint"),
                limit=fields.get("total"),
                remaining=fields.get("remaining"),
                reset_at=response.clock.reset_at(fields.get("resets")),
            )
    return readings


PROVIDER = Provider(
    name="zendesk",
    title="Zendesk",
    hosts=("*.zendesk.com",),
    marks=("x-zendesk-api-version",),
    docs_url="https://developer.zendesk.com/api-reference/introduction/rate-limits",
    quotas=(general_with(window_s=60, per_endpoint=False), read_endpoint_quotas),
    account=account_is_host,
    tips={
        "requests": "The whole account shares a limit a minute, and some endpoints have a lower"
        " one. Use the bulk and incremental endpoints, and obey Retry-After.",
    },
)
