from collector.providers.shared.provider import Provider

PROVIDER = Provider(
    name="generic",
    title="Any other API",
    # Relays and look-alikes of Telegram, Slack and Discord keep their secrets where those do.
    secret_paths=(
        r"/bot(?P<token>\d+(?::|%3[Aa])[^/]+)",
        r"/services/(?P<token>T\w+/B\w+/.+)",
        r"/api(?:/v\d+)?/webhooks/\d{17,20}/(?P<token>[^/]{16,})",
    ),
)
