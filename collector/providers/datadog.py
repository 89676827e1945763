from msgspec.structs import replace

from collector.call import Reading
from collector.providers.shared.general import read_general
from collector.providers.shared.provider import Provider
from collector.providers.shared.response import Response


def read_quota(response: Response) -> list[Reading]:
    return [
        replace(each, shape="fixed", aligned=each.window_s is not None)
        for each in read_general(response)
    ]


PROVIDER = Provider(
    name="datadog",
    title="Datadog",
    base_url="https://api.datadoghq.com",
    hosts=("api.*.datadoghq.com", "api.datadoghq.eu", "api.ddog-gov.com", "app.datadoghq.com"),
    docs_url="https://docs.datadoghq.com/api/latest/rate-limits/",
    quotas=(read_quota,),
    tips={
        "requests": "Endpoints with the same limit name share a count. Spread calls over its"
        " period, or ask Datadog's support to raise it.",
    },
)
