"""Django looks for an app's models here."""

from dashboard.storage.models import alerts, incidents, ingest, polls, reports, team  # noqa: F401
