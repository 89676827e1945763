from msgspec.structs import replace

from collector.call import Reading
from collector.providers.shared.provider import Provider
from collector.providers.shared.quotas import Family, buckets, quota
from collector.providers.shared.response import Response
from collector.providers.shared.values import parse_number

_HOUR_S = 3600
_read_points = Family(
    "x-ratelimit-complexity-{}",
    quota("complexity", window_s=_HOUR_S, kind="complexity", unit="points"),
)


def read_cost(response: Response) -> float | None:
    return parse_number(response.headers.get("x-complexity"))


def read_complexity(response: Response) -> list[Reading]:
    return [replace(each, cost=read_cost(response)) for each in _read_points(response)]


PROVIDER = Provider(
    name="linear",
    title="Linear",
    base_url="https://api.linear.app",
    docs_url="https://linear.app/developers/rate-limiting",
    quotas=(
        buckets(
            Family("x-ratelimit-requests-{}", quota("requests", window_s=_HOUR_S)), read_complexity
        ),
        Family("x-ratelimit-endpoint-requests-{}", quota("endpoint requests", per_endpoint=True)),
    ),
    cost=read_cost,
    cost_unit="points",
    tips={
        "requests": "Take webhooks in place of polling, and filter in the query and not"
        " afterwards.",
    },
)
