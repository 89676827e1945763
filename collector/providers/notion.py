from collector.limit import Limit
from collector.providers.shared.provider import Provider
from collector.providers.shared.refusals import Rule

_QUOTA = "calls a minute"

PROVIDER = Provider(
    name="notion",
    title="Notion",
    base_url="https://api.notion.com",
    docs_url="https://developers.notion.com/reference/request-limits",
    rules=(Rule("requests", status=[429], quota=_QUOTA),),
    limits=(Limit(quota=_QUOTA, window_s=60, size=180),),  # three a second on average
    tips={
        "requests": "Keep each connection to about three calls a second with a queue, and obey"
        " Retry-After.",
    },
)
