"""How long a 30-day report takes at 10 million calls, and the memory that an export needs.

Run from the checkout: python -m tests.bench.reports
It writes about 1 GB of rollups into a temporary SQLite database. Times are of the processor.
"""

import os
import tempfile
import time
import tracemalloc

from dashboard.analysis.grains import DAY, HOUR, QUARTER
from dashboard.analysis.latency import LATENCY_COLUMNS
from dashboard.commands.main import open_storage

ENDPOINTS, CLIENTS = 200, 5  # every pair calls in every quarter-hour
CALLS_A_QUARTER = 4  # of each pair: 11.5 million in 30 days
END = 1803859200  # 2027-03-01
START = END - 62 * DAY  # the report's days, and the period before
EXPORTED = (20_000, 200_000)


def fill():
    from django.db import connection, transaction

    from dashboard.storage.models import Account, Api, Client, Coverage, Endpoint

    api = Api.objects.create(slug="api", first_call_at=START, last_call_at=END)
    Coverage.objects.create(api=api, start=START, end=END)
    for model, count in ((Endpoint, ENDPOINTS), (Client, CLIENTS), (Account, 1)):
        for number in range(count):
            model.objects.create(api=api, name=f"name {number}", first_at=START, last_at=END)
    latency = ", ".join("%(calls)s" if n == 6 else "0" for n in range(len(LATENCY_COLUMNS)))
    sql = (
        "INSERT INTO dashboard_usage (api_id, grain, at, endpoint_id, client_id, account_id, calls,"
        f" refused, errors, ungauged, weight, peak, {', '.join(LATENCY_COLUMNS)})"
        " SELECT e.api_id, %(grain)s, %(at)s, e.id, c.id, 1, %(calls)s, 0, 0, 0, %(calls)s, 0.5,"
        f" {latency} FROM dashboard_endpoint e CROSS JOIN dashboard_client c"
    )
    for day in range(START, END, DAY):
        buckets = [
            {"grain": grain, "at": at, "calls": CALLS_A_QUARTER * grain // QUARTER}
            for at in range(day, day + DAY, QUARTER)
            for grain in (DAY, HOUR, QUARTER)
            if at % grain == 0
        ]
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.executemany(sql, buckets)


def report(**values):
    from dashboard.reports.forms import ReportForm

    form = ReportForm({"from": "2027-01-30", "to": "2027-02-28", **values}, END + DAY)
    assert form.is_valid(), form.errors
    return form.report()


def time_reports():
    from dashboard.reports.files import report_file

    for zone in ("UTC", "Asia/Kolkata"):
        for form, by in (
            ("json", "api,endpoint"),
            ("xlsx", "api,endpoint"),
            ("html", "api,endpoint"),
            ("json", "endpoint,day"),
        ):
            began = time.process_time()
            report_file(report(tz=zone, by=by), form)
            print(f"{zone:13} {form:5} by {by:13} {time.process_time() - began:5.2f} s")


def measure_exports():
    from dashboard.reports.raw import raw_text
    from dashboard.storage.models import StoredCall

    names = dict.fromkeys(("api_id", "endpoint_id", "client_id", "account_id"), 1)
    for count in EXPORTED:
        StoredCall.objects.bulk_create(
            StoredCall(**names, started_at=END - DAY + n / 10, recorded_at=END, outcome=0, weight=1)
            for n in range(StoredCall.objects.count(), count)
        )
        began = time.process_time()
        lines = sum(text.count("\n") for text in raw_text(report(), "calls", "csv"))
        rate = lines / (time.process_time() - began)
        tracemalloc.start()
        for _ in raw_text(report(), "calls", "csv"):
            pass
        peak_mb = tracemalloc.get_traced_memory()[1] / 1024**2
        tracemalloc.stop()
        print(f"export of {lines - 1:,} calls: {rate:,.0f} a second, {peak_mb:.1f} MB at most")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"QUOTAMARK_DATA_DIR": folder, "QUOTAMARK_DATABASE_URL": ""}
        open_storage()
        fill()
        print(f"{report(by='api').rows()[0]['calls']:,} calls in the 30 days")
        time_reports()
        measure_exports()
