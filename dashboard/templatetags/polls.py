from typing import Any

from django import template

from dashboard.polls.forms import kinds_for
from dashboard.polls.summary import summaries
from dashboard.storage.models import Api

register = template.Library()


@register.inclusion_tag("polls/list.html")
def poll_settings(api: Api) -> dict[str, Any]:
    return {"api": api, "polls": summaries(api), "kinds": kinds_for(api)}


@register.inclusion_tag("polls/notes.html", takes_context=True)
def poll_notes(context: template.Context, api: Api) -> dict[str, Any]:
    shared = {name: context.get(name) for name in ("now", "may_administer")}
    return {"api": api, "polls": summaries(api), **shared}
