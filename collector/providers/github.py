"""GitHub names a user only in refusals, so its quotas are kept by credential."""

from functools import lru_cache

from msgspec.structs import replace

from collector.call import Reading
from collector.providers.shared.provider import Provider
from collector.providers.shared.quotas import Family, quota
from collector.providers.shared.refusals import RefusalRule
from collector.providers.shared.response import Response
from collector.providers.shared.values import clean_text

_WINDOWS_S = {"core": 3600, "graphql": 3600, "search": 60, "code_search": 60}
_read_headers = Family("x-ratelimit-{}", quota("core"))


@lru_cache(maxsize=64)
def resource_quota(resource: str) -> Reading:
    blank = quota(resource, window_s=_WINDOWS_S.get(resource), shape="fixed")
    return replace(blank, kind="complexity", unit="points") if resource == "graphql" else blank


def read_quota(response: Response) -> list[Reading]:
    path = response.path.removeprefix("/api/v3")
    resource = clean_text(response.headers.get("x-ratelimit-resource", ""))
    if not resource:  # older servers do not send it
        is_search = path.startswith(("/search/", "/legacy/"))
        resource = "graphql" if response.is_graphql else "search" if is_search else "core"
    blank = resource_quota(resource)
    if path == "/rate_limit" or (response.status == 304 and response.credential):
        blank = replace(blank, cost=0.0)
    return [
        replace(blank, limit=each.limit, remaining=each.remaining, reset_at=each.reset_at)
        for each in _read_headers(response)
    ]


PROVIDER = Provider(
    name="github",
    title="GitHub",
    base_url="https://api.github.com",
    hosts=("uploads.github.com", "api.*.ghe.com"),
    marks=("x-github-enterprise-version", "x-github-media-type"),
    hosted_base_path="/api/v3",
    docs_url="https://docs.github.com/en/rest/using-the-rest-api/rate-limits-for-the-rest-api",
    quotas=(read_quota,),
    rules=(
        RefusalRule(
            "secondary", status=[200, 403, 429], message="^you have .{0,20}(secondary rate|abuse)"
        ),
        RefusalRule("secondary", message="was submitted too quickly$"),
        RefusalRule("ip", message=r"^api rate limit exceeded for (\d+\.\d+\.|[0-9a-f]*:)"),
        RefusalRule("complexity", status=[200], codes="RATE_LIMITED RATE_LIMIT", quota="graphql"),
        RefusalRule(None, codes="NOT_FOUND FORBIDDEN"),
    ),
    tips={
        "requests": "All of a user's tokens share this quota. Use conditional requests, since a"
        " 304 is free, take webhooks in place of polling, or move the work to a GitHub App.",
        "ip": "Calls with no token share 60 an hour for each address. Send a token.",
        "secondary": "Make calls one at a time, with a second between writes. After a refusal,"
        " wait for Retry-After, or else a minute.",
    },
)
