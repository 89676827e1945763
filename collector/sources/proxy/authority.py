"""A certificate authority, with which a forward proxy answers for an API's host."""

import ipaddress
import os
import ssl
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_der_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from collector.limit import DAY_S

AUTHORITY_DAYS = 3650
HOST_DAYS = 7
MAX_CACHED_HOSTS = 1024

_OTHER_USES = (
    "digital_signature",
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "encipher_only",
    "decipher_only",
)
_ALL_ADDRESSES = [x509.IPAddress(ipaddress.ip_network(each)) for each in ("0.0.0.0/0", "::/0")]


class Authority:
    """A certificate in PEM and its key in DER. This class writes neither to a file."""

    def __init__(self, certificate: bytes, key: bytes) -> None:
        self.certificate, self.key = certificate, key
        self._own = x509.load_pem_x509_certificate(certificate)
        self._signer = _load_key(key)
        self._contexts = lru_cache(MAX_CACHED_HOSTS)(self._make_context)

    @classmethod
    def create(cls, hosts: Collection[str] | None = None, key: bytes | None = None) -> Self:
        """Returns an authority that is valid for `hosts` alone, if they are given.

        With an earlier authority's key, clients that trust the earlier one accept this one too,
        for the hosts that both name.
        """
        key = key or _encode_key(ec.generate_private_key(ec.SECP256R1()), Encoding.DER)
        signer = _load_key(key)
        key_id = x509.SubjectKeyIdentifier.from_public_key(signer.public_key())
        name = _name(f"quotamark authority {key_id.digest[:4].hex()}")
        signs_only = x509.KeyUsage(
            key_cert_sign=True, crl_sign=True, **dict.fromkeys(_OTHER_USES, False)
        )
        builder = (
            _builder(name, name, signer, AUTHORITY_DAYS)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_only, critical=True)
            .add_extension(key_id, critical=False)
        )
        if hosts is not None:
            builder = builder.add_extension(_constraints(hosts), critical=True)
        return cls(builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM), key)

    def tls_context(self, host: str) -> ssl.SSLContext:
        """Returns a server's context with a certificate for the host, which is new each day."""
        return self._contexts(host, int(time.time() // DAY_S))

    def _make_context(self, host: str, day: int) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._signer.public_key())
        address = parse_address(host)
        name = x509.IPAddress(address) if address else x509.DNSName(host)
        certificate = (
            _builder(_name("quotamark proxy"), self._own.subject, key, HOST_DAYS)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer_id, critical=False)
            .sign(self._signer, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with (
            _pipe(certificate.public_bytes(Encoding.PEM)) as certificate_path,
            _pipe(_encode_key(key, Encoding.PEM)) as key_path,
        ):
            context.load_cert_chain(certificate_path, key_path)
        return context


def parse_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Returns the IP address that a host is, or None if it is a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _constraints(hosts: Collection[str]) -> x509.NameConstraints:
    """Returns constraints on both names and addresses, since a kind that has none is free."""
    names = [x509.DNSName(host) for host in hosts if not parse_address(host)]
    addresses = [x509.IPAddress(ipaddress.ip_network(h)) for h in hosts if parse_address(h)]
    permitted = [*(names or [x509.DNSName("invalid")]), *addresses]
    return x509.NameConstraints(permitted, None if addresses else _ALL_ADDRESSES)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),  # a client's clock may be behind
        not_valid_after=now + timedelta(days=days),
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _encode_key(key: ec.EllipticCurvePrivateKey, encoding: Encoding) -> bytes:
    return key.private_bytes(encoding, PrivateFormat.PKCS8, NoEncryption())


def _load_key(encoded: bytes) -> ec.EllipticCurvePrivateKey:
    key = load_der_private_key(encoded, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


@contextmanager
def _pipe(content: bytes) -> Iterator[str]:
    """Yields the path of a pipe that holds the content, as `ssl` loads keys only by path."""
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    try:
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
