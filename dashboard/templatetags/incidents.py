from django import template

from dashboard.incidents import outlook, story

register = template.Library()
register.filter(story.tell)
register.filter(outlook.outlook)
register.filter(outlook.forecast_range)
