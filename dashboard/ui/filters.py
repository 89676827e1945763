"""The filters and tags that every template can use."""

from urllib.parse import urlsplit

from django import template
from django.utils.html import escape, format_html_join
from django.utils.safestring import SafeString, mark_safe

from collector.providers import GENERAL
from dashboard.core import formatting as wording
from dashboard.models import Api

register = template.Library()
for name in (
    "ago",
    "ahead",
    "count",
    "duration",
    "in_unit",
    "kind_name",
    "latency",
    "moment",
    "number",
    "percent",
    "quantity",
):
    register.filter(name, getattr(wording, name))
register.filter("window", wording.describe_window)


@register.filter
def breakable(name: object) -> SafeString:
    """Return a name as HTML that can wrap at its slashes."""
    return mark_safe(escape(name).replace("/", "<wbr>/"))


@register.filter
def maker(api: Api) -> str:
    """Return the title of an API's provider, or its host if the provider is not known."""
    return urlsplit(api.base_url).netloc if api.provider is GENERAL else api.provider.title


@register.simple_tag(takes_context=True)
def page_link(context: template.Context, parameter: str, page: int) -> str:
    """Return the current query string with one page number changed."""
    query = context["request"].GET.copy()
    query[parameter] = str(page)
    return f"?{query.urlencode()}"


@register.simple_tag(takes_context=True)
def hidden_query(context: template.Context, *but: str) -> SafeString:
    """Return hidden inputs that carry the URL's parameters, except those named, through a form."""
    lists = context["request"].GET.lists()
    kept = ((name, value) for name, values in lists if name not in but for value in values)
    return format_html_join("", '<input type="hidden" name="{}" value="{}">', kept)
