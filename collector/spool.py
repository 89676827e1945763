"""A durable queue of encoded batches, between the collectors and the recorder on one machine."""

import sqlite3
from pathlib import Path

import msgspec

from collector.call import Batch

SPOOL_FILE = "spool.sqlite3"
MAX_SPOOL_BYTES = 1024**3
LOCK_WAIT_S = 5


def decode_batch(encoded: bytes) -> Batch:
    return msgspec.msgpack.decode(encoded, type=Batch)


class Spool:
    """For one thread at a time. Every method may raise `sqlite3.Error`; a full spool does too."""

    def __init__(self, data_dir: Path, max_bytes: int = MAX_SPOOL_BYTES) -> None:
        self._db = sqlite3.connect(
            data_dir / SPOOL_FILE,
            timeout=LOCK_WAIT_S,
            isolation_level=None,
            check_same_thread=False,
        )
        self._db.execute("PRAGMA auto_vacuum = FULL")  # give the disk back after an outage
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        (page_bytes,) = self._db.execute("PRAGMA page_size").fetchone()
        self._db.execute(f"PRAGMA max_page_count = {max_bytes // page_bytes}")
        self._db.execute(
            "CREATE TABLE IF NOT EXISTS batch (id INTEGER PRIMARY KEY AUTOINCREMENT, encoded BLOB)"
        )

    def put(self, batch: Batch) -> None:
        self._db.execute("INSERT INTO batch (encoded) VALUES (?)", [msgspec.msgpack.encode(batch)])

    def oldest(self, count: int) -> list[tuple[int, bytes]]:
        """Ids and encoded batches. They stay until they are removed."""
        return self._db.execute("SELECT * FROM batch ORDER BY id LIMIT ?", [count]).fetchall()

    def remove_through(self, batch_id: int) -> None:
        self._db.execute("DELETE FROM batch WHERE id <= ?", [batch_id])

    def close(self) -> None:
        self._db.close()
