from django.contrib.auth.decorators import login_not_required
from django.urls import URLPattern, path

from dashboard.api.metrics import metrics
from dashboard.api.reference import reference
from dashboard.api.views import api

_routes = api.urls
for _route in _routes[0]:  # they take a read key instead
    assert isinstance(_route, URLPattern)
    login_not_required(_route.callback)

urlpatterns = [
    path("metrics", metrics),
    path("api/v1/", reference, name="api-reference"),
    path("api/v1/", _routes),
]
