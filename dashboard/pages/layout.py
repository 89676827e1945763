"""What every page's frame needs."""

import time
from typing import Any

from django.conf import settings
from django.http import HttpRequest

from dashboard.setup.people import role_of
from dashboard.storage.models.team import Role


def layout(request: HttpRequest) -> dict[str, Any]:
    # A refresh gets only the page's live block, from the same template.
    refreshing = request.headers.get("HX-Target") == "live"
    role = role_of(getattr(request, "user", None))
    return {
        "frame": "live.html" if refreshing else "base.html",
        "demo": settings.DEMO,
        "now": time.time(),
        "may_respond": role in (Role.RESPONDER, Role.ADMIN),
        "may_administer": role == Role.ADMIN,
    }
