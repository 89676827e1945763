"""Makes the fingerprint that stands for a credential."""

import hmac
import re
from functools import lru_cache

from collector.hook.quotamark_hook.describing.credentials import digest

_DIGESTED = re.compile("qm_sha256_([0-9a-f]{64})")


def digest_credential(credential: str) -> bytes:
    """The credential's SHA-256, which needs no key, so that a hook can send it instead."""
    digested = _DIGESTED.fullmatch(credential)
    return bytes.fromhex(digested[1] if digested else digest(credential))


def stand_in_for(digest: bytes) -> str:
    """A credential with this digest, for an exchange from a hook, which kept the real one."""
    return f"qm_sha256_{digest.hex()}"


def unknown_account(client: str) -> str:
    """Returns the account of a client whose source shows no credential. It shares no gauge."""
    return f"unknown ({client})"


@lru_cache(maxsize=1024)  # it holds digests, never credentials
def fingerprint(digest: bytes, installation_key: bytes) -> str:
    return hmac.digest(installation_key, digest, "sha256").hex()
