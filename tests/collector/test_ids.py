import random
import string

import pytest

from collector.ids import looks_like_id

IDS = """
    7 -12 1.2.3 2025-01-31 2025-01-31T09:30:00Z 3f2504e0-4f89-11d3-9a0c-0305e82c3301 a94a8fe
    deadbeefdeadbeefdeadbeef cus_NffrFeUfNVHib appLkNDICXNqxSDhG 01ARZ3NDEKTSV4RRFFQ69G5FAV
    C0A1B2CDE PROJ-12 user123 group%2Fproject dQwfwXWgXcQ
"""
WORDS = """
    oauth2 s3 ec2 sha256 x509 k8s 2fa 3d_secure ipv6 base64 ed25519 office365 i18nLanguages
    conversations.history chat.postMessage getUserByID vpcEndpoints signJwt jwks.json feed
    access_tokens .well-known DescribeDBInstances caf%C3%A9
"""


@pytest.mark.parametrize("text", IDS.split())
def test_ids(text):
    assert looks_like_id(text)


@pytest.mark.parametrize("text", WORDS.split())
def test_words(text):
    assert not looks_like_id(text)


@pytest.mark.parametrize(("prefix", "length"), [("app", 14), ("cus_", 14), ("", 11), ("", 22)])
def test_nearly_all_random_tokens_are_ids(prefix, length):
    choices = random.Random(0).choices
    alphabet = string.ascii_letters + string.digits
    tokens = [prefix + "".join(choices(alphabet, k=length)) for _ in range(1000)]
    assert sum(map(looks_like_id, tokens)) >= 950
