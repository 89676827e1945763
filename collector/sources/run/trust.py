"""The certificates that a program trusts, with the run's authority added to them."""

import re
import shutil
import ssl
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

# Each variable, and the one that its readers fall back on.
BUNDLE_VARIABLES = {
    "SSL_CERT_FILE": None,  # OpenSSL, Go, Ruby, Python's own library and httpx
    "CURL_CA_BUNDLE": "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE": "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE": "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO": "SSL_CERT_FILE",
    "HTTPLIB2_CA_CERTS": "SSL_CERT_FILE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": "SSL_CERT_FILE",
    "NIX_SSL_CERT_FILE": "SSL_CERT_FILE",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE": "SSL_CERT_FILE",
    "CARGO_HTTP_CAINFO": "SSL_CERT_FILE",
    "PIP_CERT": "REQUESTS_CA_BUNDLE",
    "DENO_CERT": "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS": "SSL_CERT_FILE",
}
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_JAVA_STORE = re.compile(r"""-Djavax\.net\.ssl\.trustStore=["']?([^\s"']+)""")
# In a JKS file, and in a PKCS #12 file with no password, a certificate follows one of these marks.
_JAVA_CERTIFICATE = re.compile(
    rb"(?:\x05X\.509\0\0..|\x09\x16\x01\xa0\x82..\x04\x82..)(?=\x30\x82(..))", re.DOTALL
)


class Trust:
    """What the program trusted before the run, by its environment."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._bundles = {name: self._bundle(name) for name in BUNDLE_VARIABLES}
        self._java = _read_java_store(environment)

    def write_bundles(self, folder: Path, authority: bytes) -> dict[str, str]:
        """Returns each variable with a file that holds what it did before, and the authority."""
        paths: dict[tuple[bytes, ...], Path] = {}
        for name, bundle in self._bundles.items():
            if bundle not in paths:
                paths[bundle] = folder / f"{name.lower()}.pem"
                paths[bundle].write_bytes(b"\n".join([*bundle, authority]))
        return {name: str(paths[bundle]) for name, bundle in self._bundles.items()}

    def write_java_store(self, folder: Path, authority: bytes) -> Path:
        """Returns a trust store with an empty password, which holds Java's and the authority."""
        entries = []
        for number, pem in enumerate([*(self._java or self._bundles["SSL_CERT_FILE"]), authority]):
            with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # of old roots
                certificate = x509.load_pem_x509_certificate(pem)
                entries.append(pkcs12.PKCS12Certificate(certificate, b"%d" % number))
        path = folder / "java.p12"
        path.write_bytes(pkcs12.serialize_java_truststore(entries, NoEncryption()))
        return path

    def write_wgetrc(self, folder: Path, bundle: str) -> Path:
        """Returns wget's settings with a bundle added, as wget reads no variable for one."""
        own = Path(self._environment.get("SYSTEM_WGETRC", "/etc/wgetrc"))
        settings = own.read_bytes() if own.is_file() else b""
        path = folder / "wgetrc"
        path.write_bytes(settings + f"\nca_certificate = {bundle}\n".encode())
        return path

    def write_all(self, folder: Path) -> Path:
        """Returns a file of all that any runtime trusted, by which the proxy verifies APIs."""
        path = folder / "upstream.pem"
        bundles = (*self._bundles.values(), self._java, _system_bundle())
        path.write_bytes(b"\n".join(dict.fromkeys(pem for each in bundles for pem in each)))
        return path

    def _bundle(self, name: str | None) -> tuple[bytes, ...]:
        if name is None:
            return _system_bundle()
        named = self._environment.get(name)
        return _read_bundle(named) if named else self._bundle(BUNDLE_VARIABLES[name])


@cache
def _system_bundle() -> tuple[bytes, ...]:
    """Returns the system's certificates and certifi's, as each runtime has one or the other."""
    own = _read_bundle(ssl.get_default_verify_paths().openssl_cafile)
    folder = () if own else _read_bundle(ssl.get_default_verify_paths().openssl_capath)
    return tuple(dict.fromkeys([*own, *folder, *_read_bundle(certifi.where())]))


@cache
def _read_bundle(place: str) -> tuple[bytes, ...]:
    """Returns the certificates in a file or a folder. What cannot be read trusts nothing."""
    found = []
    for path in [Path(place), *Path(place).glob("*")]:
        with suppress(OSError):
            found += _PEM.findall(path.read_bytes())
    return tuple(dict.fromkeys(found))


def _read_java_store(environment: Mapping[str, str]) -> tuple[bytes, ...]:
    """Returns the certificates of the store that the options name, or else of the default Java."""
    java = Path(shutil.which("java") or "/").resolve()
    home = Path(environment.get("JAVA_HOME") or java.parent.parent)
    named = _JAVA_STORE.findall(environment.get("JAVA_TOOL_OPTIONS", ""))
    try:
        store = (Path(named[-1]) if named else home / "lib/security/cacerts").read_bytes()
    except OSError:
        return ()
    return tuple(
        ssl.DER_cert_to_PEM_cert(store[mark.end() :][: 4 + int.from_bytes(mark[1])]).encode()
        for mark in _JAVA_CERTIFICATE.finditer(store)
    )
