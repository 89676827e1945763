"""Sends saved reports by e-mail."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any
from zoneinfo import ZoneInfo

from django.db import DatabaseError

from dashboard.alerts.mail import MailError
from dashboard.core.grains import HOUR, MINUTE, QUARTER
from dashboard.core.period import day_start
from dashboard.models.reports import SCHEDULE_RANGES, SavedReport
from dashboard.reports.forms import ReportForm
from dashboard.reports.mailing import mail_report
from dashboard.reports.ranges import ONE_DAY, Days, day_at, days_of

SETTLE_S = QUARTER  # after a period ends, for the calls that are still on their way
FIRST_RETRY_S = MINUTE
LONGEST_RETRY_S = HOUR

log = logging.getLogger(__name__)


def last_whole(schedule: str, query: Mapping[str, Any], now: float) -> Days:
    """Returns the latest day, week or month that is over."""
    return days_of(SCHEDULE_RANGES[schedule], day_at(now - SETTLE_S, ZoneInfo(query["tz"])))


def next_run(saved: SavedReport, now: float) -> float:
    """Returns when the first period that has not been sent is due, which may be past."""
    zone = ZoneInfo(saved.query["tz"])
    sent = saved.sent_until or last_whole(saved.schedule, saved.query, now)[1]
    times = (day_start(sent + days * ONE_DAY, zone) + SETTLE_S for days in count(2))
    return next(at for at in times if last_whole(saved.schedule, saved.query, at)[1] > sent)


def send_due(now: float) -> None:
    for saved in SavedReport.objects.exclude(schedule="").select_related("channel"):
        if next_run(saved, now) <= now:
            send_latest(saved, saved.recipients, now)
        elif saved.owed_to and (saved.retry_at or 0) <= now:
            send_latest(saved, [one for one in saved.recipients if one in dict(saved.owed_to)], now)


def send_latest(saved: SavedReport, to: Sequence[str], now: float) -> str:
    """Sends the last whole period, with any that an address has missed. Returns what failed."""
    first, last = last_whole(saved.schedule, saved.query, now)
    first = min(first, (saved.sent_until or last) + ONE_DAY)
    by_start = defaultdict(list)
    for address in to:
        by_start[dict(saved.owed_to).get(address, str(first))].append(address)
    owed, errors, sent_at = [], [], saved.sent_at
    for start, addresses in by_start.items():
        failure = _send(saved, start, str(last), addresses, now)
        if failure is None or failure.partial:
            sent_at = now
        if failure:
            errors.append(f"{start} to {last}: {failure}")
            owed += [(one, start) for one in (failure.deferred if failure.permanent else addresses)]
    wait_s = min(LONGEST_RETRY_S, FIRST_RETRY_S * 2**saved.failures)
    # Marked after it is sent, so that a crash between the two repeats it and never loses it.
    SavedReport.objects.filter(pk=saved.pk, schedule=saved.schedule).update(
        sent_until=last,
        sent_at=sent_at,
        owed_to=owed,
        error=" ".join(errors),
        failures=saved.failures + 1 if owed else 0,
        retry_at=now + wait_s if owed else None,
    )
    return " ".join(errors)


def _send(
    saved: SavedReport, first: str, last: str, to: Sequence[str], now: float
) -> MailError | None:
    """Mails the report of some days, and returns its failure, if any."""
    if saved.channel is None:
        return MailError("Its e-mail channel was deleted. Choose another.")
    try:
        form = ReportForm({**saved.query, "range": "", "from": first, "to": last}, now)
        if not form.is_valid():
            return MailError(form.error_text())
        mail_report(form, saved.name, saved.channel, to, saved.formats)
    except MailError as failure:
        return failure
    except DatabaseError:
        raise
    except Exception:  # one report must not hold up the others
        log.exception("The report %s could not be made.", saved.name)
        return MailError("It could not be made. The log says why.")
    return None
