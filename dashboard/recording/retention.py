"""Deletes detail that has been kept for its time. Each time runs from when it was recorded."""

from django.db.models import Q

from dashboard.analysis.grains import DAY, MINUTE
from dashboard.storage.models import (
    Api,
    FailedCall,
    LastRefusal,
    MinuteTotal,
    QuotaPeak,
    SeenCall,
    Sender,
    StoredCall,
    Upload,
    Window,
)

CALLS_KEPT_S = 14 * DAY
MINUTES_KEPT_S = 100 * DAY
REFUSALS_KEPT_S = 400 * DAY
ROWS_AT_ONCE = 5000  # so that the recorder never waits long for the lock


def prune(now: float) -> None:
    # Ids rise with the time of recording, so the oldest calls are found with no index of their own.
    oldest = StoredCall.objects.order_by("pk").values("pk")[:ROWS_AT_ONCE]
    calls = StoredCall.objects.filter(pk__in=oldest, recorded_at__lt=now - CALLS_KEPT_S)
    while calls.delete()[0]:
        pass
    expired = FailedCall.objects.filter(expires_at__lt=now).values("pk")[:ROWS_AT_ONCE]
    while FailedCall.objects.filter(pk__in=expired).delete()[0]:
        pass

    cutoff = now - MINUTES_KEPT_S
    for api in Api.objects.all():
        old = Q(api=api, recorded_at__lt=cutoff)
        MinuteTotal.objects.filter(old, at__lt=cutoff).delete()
        QuotaPeak.objects.filter(old, grain=MINUTE, at__lt=cutoff).delete()
        Window.objects.filter(old, reset__lt=cutoff).delete()
        LastRefusal.objects.filter(api=api, at__lt=cutoff).delete()
        SeenCall.objects.filter(api=api, expires_at__lt=now).delete()
    Sender.objects.filter(seen_at__lt=cutoff).delete()
    Upload.objects.filter(updated_at__lt=now - DAY).delete()
