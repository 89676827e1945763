"""The speed and memory of `quotamark import` on an nginx access log, and on a tenth of it.

Run from the checkout: python -m tests.bench.access_log [LINES]
"""

import gzip
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from collector.settings import WatchedApi
from collector.sources.access_log import read_log, read_logged_call, split_lines
from collector.sources.entries import Identities, Skipped, open_content
from tests.bench.har_import import run_import
from tests.bench.recorder import PROXY_RATE, START
from tests.bench.table import Row, print_table
from tests.bench.workload import Traffic, pin
from tests.support.access_logs import nginx_line

LINES = 500_000
LINES_A_SECOND = 100  # in the log
TIMES_THE_PROXY = 3
MAX_GROWTH = 1.2  # of memory, for ten times the lines
KEY = b"bench"
BASES = {"shared": "https://api.github.com", "apart": "https://api.copera.ai/public/v1"}


def measure(lines=LINES):
    pin()
    with tempfile.TemporaryDirectory() as folder:
        small, large = (write_log(Path(folder, f"{n}.gz"), n) for n in (lines // 10, lines))
        rates = {"read into calls": lines // 10 / read(small)}
        small_mb, _ = run_import(small, lines // 10)
        large_mb, large_s = run_import(large, lines)
    rates["imported, recorded and derived"] = lines / large_s
    return [
        *(
            Row(
                f"an access log, {what}",
                f"{rate:,.0f} lines a second",
                f"the proxy: about {PROXY_RATE:,} calls a second",
                f"{TIMES_THE_PROXY}× the proxy",
                rate >= TIMES_THE_PROXY * PROXY_RATE,
            )
            for what, rate in rates.items()
        ),
        Row(
            f"memory of importing {lines:,} lines",
            f"{large_mb:.0f} MB",
            f"a tenth of them: {small_mb:.0f} MB",
            "flat",
            large_mb <= MAX_GROWTH * small_mb,
        ),
    ]


def read(path):
    """The processor's seconds to make calls of the lines, which is as far as the proxy goes."""
    apis = [
        WatchedApi(name, base, name)
        for name, base in zip(("github", "copera"), BASES.values(), strict=True)
    ]
    began = time.process_time()
    with path.open("rb") as file, closing(Identities(KEY)) as identities:
        for exchange, text in read_log(split_lines(open_content(file)), Skipped()):
            api = apis[not exchange.url.startswith(BASES["shared"])]
            assert read_logged_call(exchange, api, KEY).readings
            identities.next_for(text)
    return time.process_time() - began


def write_log(path, lines):
    with gzip.open(path, "wb", compresslevel=1) as file:
        for _, calls in Traffic(lines, START, START + lines // LINES_A_SECOND).slots():
            file.writelines(map(_line, calls))
    return path


def _line(call):
    [reading] = call.readings
    figures = {"limit": reading.limit, "remaining": reading.remaining, "reset": reading.reset_at}
    return nginx_line(
        call.started_at,
        {f"x-ratelimit-{name}": f"{figure:.0f}" for name, figure in figures.items()},
        request_id=f"{hash(call.started_at):032x}",
        quotamark_base=BASES[call.api],
        quotamark_path=call.path,
        quotamark_credential="123456",
        upstream_status=str(call.status),
        http_user_agent=call.client,
    )


if __name__ == "__main__":
    print_table(measure(*map(int, sys.argv[1:])))
