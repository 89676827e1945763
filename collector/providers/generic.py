from collector.providers.shared.provider import Provider

PROVIDER = Provider(
    name="generic",
    title="Any other API",
    # Relays and look-alikes of Telegram and Slack carry their secrets in the same places.
    secret_paths=(r"/bot(?P<token>\d+(?::|%3[Aa])[^/]+)", r"/services/(?P<token>T\w+/B\w+/.+)"),
)
