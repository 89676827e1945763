from collections.abc import Collection
from dataclasses import fields

from dashboard.analysis.windows import Window
from dashboard.storage.models import Api
from dashboard.storage.models import Window as WindowRow


def windows_between(
    api: Api, first_reset: float, last_reset: float | None, quota_ids: Collection[int] | None = None
) -> list[tuple[int, Window]]:
    """Each window that resets in the range, with its quota's id."""
    rows = WindowRow.objects.filter(api=api, reset__gte=int(first_reset))
    if last_reset is not None:
        rows = rows.filter(reset__lte=last_reset)
    if quota_ids is not None:
        rows = rows.filter(quota__in=quota_ids)
    columns = rows.values_list("quota", *(field.name for field in fields(Window)))
    return [(quota_id, Window(*values)) for quota_id, *values in columns]
