"""What every page's frame needs."""

import time
from typing import Any

from django.conf import settings
from django.http import HttpRequest


def layout(request: HttpRequest) -> dict[str, Any]:
    # A refresh gets only the page's live block, from the same template.
    refreshing = request.headers.get("HX-Target") == "live"
    return {
        "frame": "live.html" if refreshing else "base.html",
        "demo": settings.DEMO,
        "now": time.time(),
        "may_respond": True,
        "may_administer": True,
    }
