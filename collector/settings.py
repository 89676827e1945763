"""The settings file: all that a collector knows of the installation."""

import hashlib
import tempfile
from pathlib import Path

import msgspec

SETTINGS_FILE = "collector.json"
KEY_PREFIX = "qm_"  # no slug has an underscore, so a key can lead a proxy path


class WatchedApi(msgspec.Struct, frozen=True):
    slug: str
    base_url: str  # no trailing slash
    provider: str


class Settings(msgspec.Struct, frozen=True):
    installation_key: bytes
    apis: tuple[WatchedApi, ...] = ()  # those that the proxy may forward to
    key_hashes: tuple[str, ...] = ()  # of the keys that may send calls


def hash_key(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def read_settings(data_dir: Path) -> Settings:
    return msgspec.json.decode((data_dir / SETTINGS_FILE).read_bytes(), type=Settings)


def write_settings(data_dir: Path, settings: Settings) -> None:
    """Replace the file in one step, unless it already says the same."""
    path = data_dir / SETTINGS_FILE
    content = msgspec.json.encode(settings)
    if path.exists() and path.read_bytes() == content:
        return
    with tempfile.TemporaryDirectory(dir=data_dir) as folder:
        draft = Path(folder, SETTINGS_FILE)
        draft.touch(mode=0o600)
        draft.write_bytes(content)
        draft.replace(path)
