from collector.providers.shared.provider import Provider

PROVIDER = Provider(name="generic", title="Any other API")
