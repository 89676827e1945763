"""Finds the credential of a request, and makes the fingerprint that stands for it."""

import hashlib
import hmac
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote, unquote_plus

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

_DIGESTED = re.compile("qm_sha256_([0-9a-f]{64})")
_HEADER_SET = frozenset(CREDENTIAL_HEADERS)
_PARAMETER = re.compile(
    rf"(?:^|&)({'|'.join(CREDENTIAL_PARAMETERS)})=([^&#]+)", re.IGNORECASE | re.ASCII
)
# A signed header differs on every call. These parts of it name the signer.
_SIGNERS = tuple(
    re.compile(rf'\b{name}="?([^",/\s]+)')
    for name in ("Credential", "oauth_token", "oauth_consumer_key", "username", "keyId")
)


def find_credential(request_headers: Mapping[str, str], url: str) -> str | None:
    """The credential without its scheme, from a header or else from the query."""
    if not _HEADER_SET.isdisjoint(request_headers):
        for name in CREDENTIAL_HEADERS:
            if value := request_headers.get(name, "").strip():
                return _without_scheme(value) if name == "authorization" else value
    if query := url.partition("?")[2]:
        values = {name.lower(): value for name, value in _PARAMETER.findall(query)}
        for name in CREDENTIAL_PARAMETERS:
            if name in values:
                value = unquote_plus(values[name])
                return value.partition("/")[0] if name == "x-amz-credential" else value
    return None


def digest_credential(credential: str) -> bytes:
    """The step that needs no key, so that a caller can take it and keep the credential."""
    if digested := _DIGESTED.fullmatch(credential):
        return bytes.fromhex(digested[1])
    return hashlib.sha256(credential.encode(errors="replace")).digest()


def stand_in_for(digest: bytes) -> str:
    """A credential with this digest, for an exchange from a hook, which kept the real one."""
    return f"qm_sha256_{digest.hex()}"


def unknown_account(client: str) -> str:
    """A span shows no credential. Two clients may hold different ones, so they share no gauge."""
    return f"unknown ({client})"


@lru_cache(maxsize=1024)  # it holds digests, never credentials
def fingerprint(digest: bytes, installation_key: bytes) -> str:
    return hmac.digest(installation_key, digest, "sha256").hex()


def _without_scheme(value: str) -> str:
    credential = value.partition(" ")[2].strip() or value
    if "," in credential:
        for pattern in _SIGNERS:
            if signer := pattern.search(credential):
                return unquote(signer[1])
    return credential
