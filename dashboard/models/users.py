"""Roles, single sign-on, the audit log and submitted forms. People are Django's users."""

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models


class Role(models.TextChoices):
    """What someone may do, from least to most. It is stored in two flags of Django's user."""

    VIEWER = "viewer"
    RESPONDER = "responder"
    ADMIN = "admin"

    @classmethod
    def of(cls, user: User) -> "Role":
        """Returns the role that someone has, or would have again if reactivated."""
        return cls.ADMIN if user.is_superuser else cls.RESPONDER if user.is_staff else cls.VIEWER

    def give_to(self, user: User) -> None:
        user.is_superuser, user.is_staff = self == Role.ADMIN, self != Role.VIEWER


class SignOn(models.Model):
    """The settings of single sign-on. There is one row, or none while it is off."""

    issuer = models.CharField(
        "issuer URL",
        max_length=300,
        help_text="Such as https://accounts.google.com or"
        " https://login.microsoftonline.com/TENANT/v2.0.",
    )
    client_id = models.CharField("client ID", max_length=300)
    client_secret = models.TextField(
        max_length=1000,
        help_text="It is encrypted and never shown again. $NAME names an environment variable.",
    )
    # Addresses, domains as "@example.com", and the IDs of Entra ID tenants.
    allowed = models.JSONField(default=list, blank=True)
    role = models.CharField(
        "role of a newcomer",
        max_length=10,
        choices=Role,
        default=Role.VIEWER,
        help_text="For someone who is in none of the groups below.",
    )
    groups = models.JSONField(default=dict, blank=True)  # the role of each allowed group

    class Meta:
        verbose_name = "single sign-on"

    @property
    def client(self) -> tuple[str, str, str]:
        """What identifies quotamark to the provider."""
        return self.issuer, self.client_id, self.client_secret

    @property
    def extra_scopes(self) -> list[str]:
        """The scopes that give groups, and a name to someone who may have no verified address."""
        if self.groups:
            return ["profile", "groups"]
        return [] if all("@" in entry for entry in self.allowed) else ["profile"]

    def asks_like(self, other: "SignOn") -> bool:
        """Returns whether both send the same requests to the provider."""
        return (self.client, self.extra_scopes) == (other.client, other.extra_scopes)

    def admits(self, identity: "Identity") -> bool:
        entries = (identity.address, f"@{identity.domain}", identity.tenant)
        listed = identity.issuer == self.issuer and any(one in self.allowed for one in entries)
        return listed or self.group_role(identity) is not None

    def group_role(self, identity: "Identity") -> Role | None:
        """Returns the highest role of someone's allowed groups, if they are in any."""
        groups = identity.groups if identity.issuer == self.issuer else ()
        given = {self.groups.get(group) for group in groups}
        return next((role for role in reversed(Role) if role in given), None)


class Identity(models.Model):
    """Who a user is at the provider. An address can pass to someone else, and a subject cannot."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="identity")
    issuer = models.CharField(max_length=300)
    subject = models.CharField(max_length=255)
    # What the provider vouched for at the latest sign-in. Each may be empty.
    address = models.CharField(max_length=254)
    domain = models.TextField(default="")
    tenant = models.TextField(default="")
    groups = models.JSONField(default=list)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="identity_name")]


class Change(models.Model):
    """A line in the audit log. It is all text, so that it outlives what it names."""

    at = models.FloatField()
    who = models.TextField()
    action = models.CharField(max_length=10)
    thing = models.TextField()
    fields = models.JSONField()  # name, old value, new value


class Submission(models.Model):
    """A form that was sent in the last few minutes, with the response that a repeat of it gets."""

    id = models.CharField(max_length=64, primary_key=True)
    at = models.FloatField()
    response = models.TextField(blank=True)  # encrypted, and empty while the view runs
