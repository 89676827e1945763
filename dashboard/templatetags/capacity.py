from django import template

from dashboard.capacity import wording

register = template.Library()
for name in ("name_of", "needed", "outgrows", "refusals", "trend_of"):
    register.filter(name, getattr(wording, name))
