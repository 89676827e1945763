"""What the readers of HAR files and access logs share."""

import gzip
import hashlib
import sqlite3
import zlib
from dataclasses import dataclass, field
from typing import BinaryIO, cast

from collector.exchange import Exchange

MAX_LISTED_ENTRIES = 5  # of those that were skipped for one reason
GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)

# An exchange, and the text that is the same for it in whichever file it comes.
Entry = tuple[Exchange, str]


class FileError(ValueError):
    """The file cannot be read. The message quotes nothing from it, as it holds secrets."""


@dataclass(slots=True)
class InvalidEntries:
    """The entries that were skipped for one reason."""

    count: int = 0
    numbers: list[int] = field(default_factory=list)  # of the first few, from 1


@dataclass(slots=True)
class Skipped:
    """The entries of a file that gave no exchange."""

    noun: str = "entry"
    plural: str = "entries"
    # Tunnels, data: URLs, and what a browser, nginx or Envoy answered or blocked itself.
    not_calls: int = 0
    invalid: dict[str, InvalidEntries] = field(default_factory=dict)  # by reason

    def add_invalid(self, number: int, reason: str) -> None:
        entries = self.invalid.setdefault(reason, InvalidEntries())
        entries.count += 1
        if entries.count <= MAX_LISTED_ENTRIES:
            entries.numbers.append(number)

    def phrase(self, count: int) -> str:
        """Returns the start of a sentence, such as "Skipped 2 lines"."""
        return f"Skipped {count:,} {self.noun if count == 1 else self.plural}"

    def describe_invalid(self) -> list[str]:
        """Returns a sentence for each reason, which says how many entries had it and which."""
        lines = []
        for reason, entries in self.invalid.items():
            skipped, which = self.phrase(entries.count), ", ".join(map(str, entries.numbers))
            if entries.count == 1:
                lines.append(f"{skipped} (number {which}), as it {reason}")
            else:
                more = ", …" if entries.count > MAX_LISTED_ENTRIES else ""
                lines.append(f"{skipped} (numbers {which}{more}), as each {reason}")
        return lines


class Identities:
    """Gives each entry of one file its identity. Identical entries are numbered, so each counts.

    The hash is keyed, since a URL may hold a secret. The counts go in a temporary file, so memory
    does not grow.
    """

    def __init__(self, installation_key: bytes) -> None:
        self._key = installation_key
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE entry (hash INTEGER PRIMARY KEY, seen INTEGER)")

    def next_for(self, text: str) -> int:
        same, seen = self._digest(text), 1
        if not self._db.execute("INSERT OR IGNORE INTO entry VALUES (?, 1)", [same]).rowcount:
            self._db.execute("UPDATE entry SET seen = seen + 1 WHERE hash = ?", [same])
            [(seen,)] = self._db.execute("SELECT seen FROM entry WHERE hash = ?", [same])
        return self._digest(f"{same} {seen}")

    def close(self) -> None:
        self._db.close()

    def _digest(self, text: str) -> int:
        digest = hashlib.blake2b(text.encode(), digest_size=8, key=self._key).digest()
        return int.from_bytes(digest, signed=True)


def open_content(file: BinaryIO) -> BinaryIO:
    """Returns a file from its start, unzipped if it is gzip. Reading may raise `GZIP_ERRORS`."""
    file.seek(0)
    is_gzip = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    return cast(BinaryIO, gzip.GzipFile(fileobj=file, mode="rb")) if is_gzip else file
