"""Tells the worker what to derive again."""

from dashboard.models import Api, DirtyRange


def mark_dirty(api: Api) -> None:
    """Has all of an API's history derived again, after an edit of its limits, routes or merges."""
    first, last = Api.objects.values_list("first_call_at", "last_call_at").get(pk=api.pk)
    if first is not None and last is not None:
        DirtyRange.objects.create(api=api, start=first, end=last)


def mark_budgets_dirty() -> None:
    """Has the APIs with budgets derived again, after an edit of a price or a team."""
    for api in Api.objects.filter(declared_limits__unit__in=("tokens", "dollars")).distinct():
        mark_dirty(api)
