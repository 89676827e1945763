"""Deleting an API, with everything that points at it."""

import time
from typing import Any

from django.db import models, transaction

from dashboard.setup.apis import set_archived
from dashboard.storage.models import Api

ROWS_AT_ONCE = 10_000
# A writer that waits for SQLite's lock tries again every 0.1 s, and must find it free.
PAUSE_S = 0.11


def rows_of(api: Api) -> list["models.QuerySet[Any]"]:
    """What goes with an API. The large tables, which have no cascade, come first."""
    relations = [
        field
        for field in Api._meta.get_fields(include_hidden=True)
        if isinstance(field, models.ManyToOneRel)
        and field.on_delete in (models.DO_NOTHING, models.CASCADE)
    ]
    relations.sort(key=lambda relation: relation.on_delete is models.CASCADE)
    return [
        relation.field.model._base_manager.filter(**{relation.field.name: api}).order_by()
        for relation in relations
    ]


def delete_api(api: Api) -> None:
    """If it is cut short, the API stays archived and can be deleted again."""
    set_archived(api, True)
    for rows in rows_of(api):
        piece = rows.model._base_manager.filter(pk__in=rows.values("pk")[:ROWS_AT_ONCE])
        while piece.delete()[0] >= ROWS_AT_ONCE:
            time.sleep(PAUSE_S)
    with transaction.atomic():
        # The recorder takes the same lock, so it adds nothing after this last sweep.
        list(Api.objects.select_for_update().filter(pk=api.pk))
        for rows in rows_of(api):
            rows.delete()
        api.delete()
