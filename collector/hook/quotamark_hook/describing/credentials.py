"""Finds a request's credential as quotamark's proxy does, so that both name the same account."""

from __future__ import annotations

import hashlib
import re
from urllib.parse import unquote, unquote_plus

MIN_CREDENTIAL_CHARS = 12  # a shorter one, as in ?key=timezone, may be a word of the path

# The first that a request has is its credential.
CREDENTIAL_HEADERS = (
    "authorization",
    "x-api-key",
    "api-key",
    "apikey",
    "x-goog-api-key",
    "private-token",
    "job-token",
    "x-shopify-access-token",
    "x-shopify-storefront-access-token",
    "dd-api-key",
    "x-auth-token",
    "x-auth-key",
    "x-access-token",
    "x-api-token",
    "x-rapidapi-key",
    "ocp-apim-subscription-key",
)
CREDENTIAL_PARAMETERS = (
    "access_token",
    "private_token",
    "api_key",
    "apikey",
    "api-key",
    "api_token",
    "hapikey",
    "oauth_token",
    "x-amz-credential",
    "key",
    "token",
)

_HEADER_SET = frozenset(CREDENTIAL_HEADERS)
_PARAMETER = re.compile(
    rf"(?:^|&)({'|'.join(CREDENTIAL_PARAMETERS)})=([^&#]+)", re.IGNORECASE | re.ASCII
)
# A signed header differs on every call. These parts of it name the signer.
_SIGNERS = tuple(
    re.compile(rf'\b{name}="?([^",/\s]+)')
    for name in ("Credential", "oauth_token", "oauth_consumer_key", "username", "keyId")
)


def find_credential(headers: dict[str, str], query: str) -> str | None:
    if not _HEADER_SET.isdisjoint(headers):
        for name in CREDENTIAL_HEADERS:
            if value := headers.get(name, "").strip():
                return _without_scheme(value) if name == "authorization" else value
    if query:
        values = {name.lower(): value for name, value in _PARAMETER.findall(query)}
        for name in CREDENTIAL_PARAMETERS:
            if name in values:
                value = unquote_plus(values[name])
                return value.partition("/")[0] if name == "x-amz-credential" else value
    return None


def hide_credential(credential: str | None, text: str) -> str:
    """In a path or a quota's name, which must come out as the proxy's do."""
    if credential is None or len(credential) < MIN_CREDENTIAL_CHARS:
        return text
    return text.replace(credential, "{token}")


def digest(credential: str) -> str:
    return hashlib.sha256(credential.encode(errors="replace")).hexdigest()


def _without_scheme(value: str) -> str:
    credential = value.partition(" ")[2].strip() or value
    if "," in credential:
        for pattern in _SIGNERS:
            if signer := pattern.search(credential):
                return unquote(signer[1])
    return credential
