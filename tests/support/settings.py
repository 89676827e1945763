"""Django's settings for tests, which must never touch the data of a real installation."""

import atexit
import os
import tempfile

_data = tempfile.TemporaryDirectory(prefix="quotamark-test-")
atexit.register(_data.cleanup)
os.environ["QUOTAMARK_DATA_DIR"] = _data.name
os.environ["QUOTAMARK_DATABASE_URL"] = os.environ.get("_QUOTAMARK_TEST_DATABASE_URL", "")

from dashboard.settings import *  # noqa: E402, F403
from dashboard.settings import DATA_DIR, DATABASES  # noqa: E402

if "sqlite" in DATABASES["default"]["ENGINE"]:
    DATABASES["default"]["TEST"] = {"NAME": DATA_DIR / "test.sqlite3"}  # a real file
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
