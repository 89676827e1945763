from django import template

from dashboard.reports.document import change_text, share_text
from dashboard.reports.scope import length_text, time_text

register = template.Library()
register.filter("share", share_text)
register.filter("change", change_text)
register.filter("length_of_time", length_text)
register.filter("time_in", time_text)
