"""Django looks for an app's models here."""

import dashboard.storage.models  # noqa: F401
