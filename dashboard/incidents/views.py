import time

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404

from dashboard.incidents.story import tell
from dashboard.storage.models.incidents import Incident


def incident_page(request: HttpRequest, pk: int) -> HttpResponse:
    story = tell(get_object_or_404(Incident, pk=pk), time.time())
    return HttpResponse(story.limit, content_type="text/plain")
