"""The link that makes the first admin."""

from django.contrib.auth.models import User
from django.core.signing import Signer
from django.urls import reverse


def first_run_token() -> str:
    return Signer(salt="first run").signature("admin")


def first_run_path() -> str | None:
    """None once there is an admin, which is what makes the link work only once."""
    return None if User.objects.exists() else reverse("first-run", args=[first_run_token()])
