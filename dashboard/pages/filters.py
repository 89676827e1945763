"""What every template can use."""

from django import template
from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from dashboard import wording

register = template.Library()
for name in (
    "ago",
    "ahead",
    "count",
    "duration",
    "kind_name",
    "latency",
    "moment",
    "number",
    "percent",
):
    register.filter(name, getattr(wording, name))
register.filter("window", wording.describe_window)


@register.filter
def breakable(name: object) -> SafeString:
    """Lets a long path wrap at its slashes."""
    return mark_safe(escape(name).replace("/", "<wbr>/"))


@register.simple_tag(takes_context=True)
def page_link(context: template.RequestContext, parameter: str, page: int) -> str:
    query = context.request.GET.copy()
    query[parameter] = str(page)
    return f"?{query.urlencode()}"
