"""Times the capacity pages at 10 million calls: python -m tests.bench.capacity_speed"""

import random
import time
import tracemalloc

from tests.bench.what_if import in_empty_installation

DAY = 86_400
DAYS = 90
CALLS_A_DAY = 111_200
PAGES = ("/capacity", "/capacity/monday", "/capacity/monday?plan=standard&without=1")


def record_one_day(start):
    """On Pro: five operations from three clients, and a burst past the minute's limit."""
    from dashboard.demo import catalog
    from dashboard.demo.monday import MondayStandIn
    from dashboard.recording.recorder import record_calls
    from dashboard.recording.watcher import watch
    from tests.support.what_if import add_watched, send

    chance = random.Random(1)
    requests = [catalog.LIST_USERS, catalog.ITEM_DETAILS, catalog.CREATE_ITEM]
    requests += [catalog.CHANGE_STATUS, catalog.CHECK_BUDGET]
    times = [start + chance.uniform(0, DAY) for _ in range(CALLS_A_DAY - 5000)]
    times += [start + 7200 + chance.uniform(0, 60) for _ in range(5000)]
    api, stand_in = add_watched("monday", "pro"), MondayStandIn("pro")
    calls = [
        send(api, stand_in, chance.choice(requests), at, chance.choice("abc"))
        for at in sorted(times)
    ]
    record_calls(api.pk, calls, start + DAY)
    watch(start + DAY)
    return api


def repeat_day(api, start):
    """Copies its rows to each earlier day. No call is pruned."""
    from django.db import connection, transaction

    from dashboard.storage import models

    shifted = dict.fromkeys((models.StoredCall, models.FailedCall), "started_at")
    shifted |= dict.fromkeys(
        (models.Usage, models.MinuteTotal, models.QuotaPeak, models.QuotaSpend), "at"
    )
    with transaction.atomic(), connection.cursor() as cursor:
        for model, time_column in shifted.items():
            table = model._meta.db_table
            columns = [f.column for f in model._meta.concrete_fields if f.column != "id"]
            names = ", ".join(f'"{column}"' for column in columns)
            values = names.replace(f'"{time_column}"', f'"{time_column}" - %s')
            for back in range(DAYS - 1, 0, -1):
                cursor.execute(
                    f"INSERT INTO {table} ({names}) SELECT {values} FROM {table}"
                    f" WHERE api_id = %s AND {time_column} >= %s AND {time_column} < %s"
                    + (" AND grain IN (60, 900, 3600, 86400)" if "grain" in columns else ""),
                    [back * DAY, api.pk, start, start + DAY],
                )
    first = start - (DAYS - 1) * DAY
    models.Api.objects.update(first_call_at=first)
    models.Quota.objects.update(first_at=first)
    models.Coverage.objects.create(api=api, sender="bench", start=first, end=start + DAY)
    print(f"{models.StoredCall.objects.count():,} calls")
    print(f"{models.FailedCall.objects.count():,} refusals")


def main():
    from django.contrib.auth.models import User
    from django.test import Client

    start = (int(time.time()) // DAY - 1) * DAY
    repeat_day(record_one_day(start), start)
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.create_superuser("bench"))
    for page in PAGES:
        seconds = []
        for _ in range(3):
            began = time.process_time()
            assert client.get(page).status_code == 200
            seconds.append(time.process_time() - began)
        tracemalloc.start()
        client.get(page)
        print(f"{page}: {sorted(seconds)[1]:.2f} s, {tracemalloc.get_traced_memory()[1] >> 20} MB")
        tracemalloc.stop()


if __name__ == "__main__":
    in_empty_installation(main)
