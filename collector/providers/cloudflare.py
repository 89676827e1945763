from collector.providers.shared.provider import Provider

PROVIDER = Provider(
    name="cloudflare",
    title="Cloudflare",
    base_url="https://api.cloudflare.com/client/v4",
    docs_url="https://developers.cloudflare.com/fundamentals/api/reference/limits",
    tips={
        "requests": "A user's tokens and dashboard share one limit, and a breach blocks every"
        " call for five minutes. Spread bulk work out.",
    },
)
