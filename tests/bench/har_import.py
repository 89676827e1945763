"""The memory and time of `quotamark import` on a HAR file of 1 GB, and on one a tenth that size.

Run from the checkout: python -m tests.bench.har_import
Its entries are small, at about 1 kB, so that there are as many as such a file is likely to hold.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.bench.table import Row, print_table
from tests.bench.workload import END, MONTH_S, Traffic, pin

SMALL_BYTES, LARGE_BYTES = 10**8, 10**9
CALLS_A_MONTH = 10_000_000
MAX_MEMORY_MB = 200
MAX_SLOWING = 1.2  # of the time for each byte
_IMPORT = "from dashboard.__main__ import main; main()"


def measure():
    pin()
    (small_mb, small_s, _), (large_mb, large_s, entries) = map(run, (SMALL_BYTES, LARGE_BYTES))
    slowing = large_s / LARGE_BYTES / (small_s / SMALL_BYTES)
    return [
        Row(
            f"importing a 1 GB HAR of {entries:,} calls",
            f"{large_mb:.0f} MB, {large_s:.0f} s",
            f"100 MB HAR: {small_mb:.0f} MB, {small_s:.1f} s",
            f"under {MAX_MEMORY_MB} MB; linear time",
            large_mb < MAX_MEMORY_MB and slowing <= MAX_SLOWING,
        )
    ]


def run(size_bytes):
    """The most megabytes that the import held, its processor's seconds, and its entries."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "calls.har"
        entries = write_har(path, size_bytes)
        return *run_import(path, entries), entries


def run_import(path, entries):
    """The most megabytes that an import into a new database held, and its processor's seconds."""
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, "-c", _IMPORT, "import", path],
            env=os.environ | {"QUOTAMARK_DATA_DIR": f"{folder}/data", "QUOTAMARK_DATABASE_URL": ""},
            stderr=subprocess.PIPE,
            text=True,
        ) as importer,
    ):
        said = importer.stderr.read()
        _, _, used = os.wait4(importer.pid, 0)
    counts = re.findall(r"([\d,]+) calls recorded", said)
    assert sum(int(count.replace(",", "")) for count in counts) == entries, said
    return used.ru_maxrss * 1024 / 10**6, used.ru_utime + used.ru_stime


def write_har(path, size_bytes):
    entries = 0
    with path.open("w") as file:
        written = file.write('{"log": {"version": "1.2", "entries": [')
        for _, calls in Traffic(CALLS_A_MONTH, END - MONTH_S, END).slots():
            for call in calls:
                written += file.write(("," if entries else "") + json.dumps(_entry(call)))
                entries += 1
            if written >= size_bytes:
                break
        file.write("]}}")
    return entries


def _entry(call):
    [reading] = call.readings
    base = "https://api.github.com" if call.api == "shared" else "https://api.copera.ai/public/v1"
    sent = {"authorization": "Bearer made-up", "user-agent": call.client, "accept": "*/*"}
    got = {
        "content-type": "application/json",
        "x-ratelimit-limit": f"{reading.limit:.0f}",
        "x-ratelimit-remaining": f"{reading.remaining:.0f}",
        "x-ratelimit-reset": f"{reading.reset_at:.0f}",
    }
    body = {"message": call.failure.message} if call.failure else {"items": ["a thing"] * 25}
    return {
        "startedDateTime": datetime.fromtimestamp(call.started_at, UTC).isoformat(),
        "time": call.total_s * 1000,
        "request": {"method": call.method, "url": base + call.path, "headers": _listed(sent)},
        "response": {
            "status": call.status,
            "headers": _listed(got),
            "content": {"mimeType": "application/json", "text": json.dumps(body)},
        },
    }


def _listed(headers):
    return [{"name": name, "value": value} for name, value in headers.items()]


if __name__ == "__main__":
    print_table(measure())
