"""Single sign-on: whom it admits with which role, and the form for its settings."""

import re
from copy import copy
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.contrib.auth.models import User
from django.core.validators import URLValidator, validate_domain_name, validate_email
from django.db import transaction

from dashboard.core.secrets import SecretError, seal, unseal, variable_of
from dashboard.models import Identity, Role, SignOn
from dashboard.ui.fields import SecretInput
from dashboard.users import provider
from dashboard.users.audit import log_change
from dashboard.users.people import (
    PersonError,
    add_person,
    end_sessions,
    is_last_admin,
    uses_sign_on,
)

_TENANT_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_USER_NAME = re.compile(r"[\w.@+-]{1,150}", re.ASCII)
_GROUP_LINE = re.compile(r"(.*[^\s:=,])[\s:=,]+(\w+)")
MAX_GROUP_LINE_CHARS = 300


def admit(sign_on: SignOn, claims: provider.Claims) -> User:
    """Returns the user whom the provider's claims name, made if new, or raises PersonError."""
    identity = provider.identity_in(claims, sign_on.issuer)
    with transaction.atomic():
        known = Identity.objects.filter(issuer=identity.issuer, subject=identity.subject).first()
        is_demoted = sign_on.admits(identity) and sign_on.group_role(identity) != Role.ADMIN
        if known and is_demoted and is_last_admin(known.user):
            identity.groups = known.groups  # until they sign in while there is another admin
        if known or sign_on.admits(identity):
            # This is saved before a refusal too, which so ends the person's other sessions.
            identity.pk = known.pk if known else None
            identity.user = known.user if known else _user_for(identity, sign_on, claims)
            identity.save()
            _enforce(sign_on, identity, had_group_role=bool(known and sign_on.group_role(known)))
    if not sign_on.admits(identity):
        raise PersonError(_why_refused(sign_on, identity, claims))
    if not identity.user.is_active:
        raise PersonError(f"{identity.user} is deactivated.")
    return identity.user


def _user_for(identity: Identity, sign_on: SignOn, claims: provider.Claims) -> User:
    """Returns a new user, or the one who was invited by this address and has not yet come."""
    names = (str(claims.get("preferred_username") or "").lower(), identity.subject)
    name = identity.address or next(filter(_USER_NAME.fullmatch, names), "")
    if not name:
        raise PersonError("The provider gave no name that an account can have.")
    user = User.objects.filter(username__iexact=name).first()
    if user is None:
        return add_person(name, sign_on.group_role(identity) or sign_on.role)
    if not user.is_active:
        raise PersonError(f"{user} is deactivated.")
    if uses_sign_on(user):
        advice = "The provider knows you as someone else. Ask an admin to invite you by a new name."
    elif user.has_usable_password():
        advice = "Sign in with its password, or ask an admin to reset that."
    elif user.last_login or not identity.domain:
        advice = "Open the link that an admin made for it, or ask for a new one."
    else:
        return user
    raise PersonError(f"Another account is named {name}. {advice}")


def _enforce(sign_on: SignOn, identity: Identity, *, had_group_role: bool) -> None:
    """Gives someone their groups' role, and signs them out if they are no longer admitted."""
    user = identity.user
    with log_change(user):
        if role := sign_on.group_role(identity) or (had_group_role and sign_on.role):
            Role(role).give_to(user)
            user.save(update_fields=["is_superuser", "is_staff"])
        if not sign_on.admits(identity):
            end_sessions(user)


def _why_refused(sign_on: SignOn, identity: Identity, claims: provider.Claims) -> str:
    if sign_on.groups and (claims.get("hasgroups") or "groups" in claims.get("_claim_names", ())):
        return (
            "You are in too many groups for the provider to list them. An admin can have it send"
            " only the groups that are assigned to this application."
        )
    if identity.address and not identity.domain and claims["iss"] in provider.GOOGLE_ISSUERS:
        return f"{identity.address} is a personal Google account, and is not allowed in."
    if identity.address:
        return f"{identity.address} is not allowed in. Ask an admin to allow it."
    if identity.tenant:
        return (
            "The provider did not give a verified e-mail address. An admin can allow one of your"
            f" groups or your tenant, {identity.tenant}, or add the optional claim xms_edov."
        )
    in_no_group = ", or an allowed group" if sign_on.groups else ""
    return f"The provider did not give a verified e-mail address{in_no_group}."


@transaction.atomic
def replace_sign_on(new: SignOn | None, by: User, claims: provider.Claims | None = None) -> None:
    """Saves the settings, or with None turns sign-on off, and applies that to everyone at once.

    It raises PersonError unless `by` is still an admin who can sign in. `claims` are from their
    own sign-in under the new settings, if they made one.
    """
    old = SignOn.objects.first() or SignOn()
    if new and claims and admit(new, claims) != by:
        raise PersonError("That would lock you out: the provider then knows you as someone else.")
    with log_change(SignOn(pk=1)):
        if new:
            new.save()
        else:
            SignOn.objects.all().delete()
    in_force = new or SignOn(role=old.role)  # which admits nobody
    for identity in Identity.objects.select_related("user"):
        _enforce(in_force, identity, had_group_role=bool(old.group_role(identity)))
    by = User.objects.get(pk=by.pk)
    if uses_sign_on(by) and not (by.is_superuser and in_force.admits(by.identity)):
        raise PersonError("That would lock you out. An admin who has a password can do it.")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _lines(placeholder: str) -> forms.Textarea:
    return forms.Textarea({"rows": 3, "spellcheck": "false", "placeholder": placeholder})


class SignOnForm(forms.ModelForm):  # type: ignore[type-arg]
    """Checks the settings, with the provider too. Pass its `instance` to `replace_sign_on`."""

    allowed = forms.CharField(
        required=False,
        label="Who may sign in",
        widget=_lines("example.com"),
        help_text="Addresses and domains that the provider has verified, or an Entra ID tenant’s"
        " ID. One a line.",
    )
    groups = forms.CharField(
        required=False,
        label="Groups that may sign in",
        widget=_lines("platform: admin\non-call: responder"),
        help_text="A group and its role on each line. With Entra ID, give the group’s object ID.",
    )

    class Meta:
        model = SignOn
        fields = ["issuer", "client_id", "client_secret", "allowed", "role", "groups"]
        widgets = {"client_secret": SecretInput}

    def __init__(self, data: Any, current: SignOn | None, redirect_url: str) -> None:
        self._current, self._redirect_url = current or SignOn(pk=1), redirect_url
        shown = {
            "allowed": "\n".join(self._current.allowed),
            "groups": "\n".join(f"{name}: {role}" for name, role in self._current.groups.items()),
        }
        super().__init__(data, instance=copy(self._current), initial=shown)
        if current:
            variable = variable_of(current.client_secret)
            secret = self.fields["client_secret"]
            secret.required = False
            secret.widget.attrs["placeholder"] = f"${variable}" if variable else "Unchanged"

    def clean_issuer(self) -> str:
        text: str = self.cleaned_data["issuer"]
        url = text if "://" in text else f"https://{text}"
        url = url.rstrip("/").removesuffix(provider.DISCOVERY_PATH)
        URLValidator(["https", "http"])(url)
        parts = urlsplit(url)
        if parts.username is not None or parts.query or parts.fragment:
            raise forms.ValidationError("An issuer URL has no user name, query or fragment.")
        if parts.scheme != "https" and not _is_loopback(parts.hostname or ""):
            raise forms.ValidationError("An issuer URL starts with https://.")
        if url == self._current.issuer:
            return url  # so that someone can be shut out while the provider is down
        try:
            provider.check_issuer(url)
        except provider.ProviderError as error:
            if error.code == "mismatching_issuer":
                raise forms.ValidationError(
                    "The provider there has another issuer URL. With Entra ID, it holds your"
                    " tenant’s ID, and not common, organizations or a domain."
                ) from None
            raise forms.ValidationError(
                f"No OpenID provider answers at {url}{provider.DISCOVERY_PATH}: {error}"
            ) from None
        return url

    def clean_client_secret(self) -> str:
        if not (typed := self.cleaned_data["client_secret"]):
            # Or the old provider's secret would go to the new one.
            if self.cleaned_data.get("issuer", self._current.issuer) != self._current.issuer:
                raise forms.ValidationError("Another issuer needs its own secret.")
            return self._current.client_secret
        try:
            unseal(sealed := seal(typed))
        except SecretError as error:
            raise forms.ValidationError(str(error)) from None
        return sealed

    def clean_allowed(self) -> list[str]:
        typed = re.findall(r"[^\s,;]+", self.cleaned_data["allowed"].lower())
        return list(dict.fromkeys(map(_allowed_entry, typed)))

    def clean_groups(self) -> dict[str, str]:
        groups = {}
        for line in filter(None, map(str.strip, self.cleaned_data["groups"].splitlines())):
            found = len(line) <= MAX_GROUP_LINE_CHARS and _GROUP_LINE.fullmatch(line)
            if not found or found[2].lower() not in Role.values:
                raise forms.ValidationError(
                    f"{line[:60]} is not a group and a role. Write it like platform: admin. The"
                    f" roles are {', '.join(Role.values)}."
                )
            if found[1] in groups:
                raise forms.ValidationError(f"{found[1]} is listed twice.")
            groups[found[1]] = found[2].lower()
        return groups

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if self.errors:
            return data
        if not (data["allowed"] or data["groups"]):
            self.add_error("allowed", "Give at least one address, domain, tenant or group.")
        elif (new := SignOn(**data)).client != self._current.client and provider.rejects_client(
            new, self._redirect_url
        ):
            self.add_error("client_secret", "The provider rejects this client ID and secret.")
        return data


def _allowed_entry(typed: str) -> str:
    if _TENANT_ID.fullmatch(typed):
        return typed
    entry = typed.removeprefix("*") if "@" in typed else f"@{typed}"
    try:
        validate_domain_name(entry[1:]) if entry[0] == "@" else validate_email(entry)
    except forms.ValidationError:
        raise forms.ValidationError(
            f"{typed} is not an address, a domain or a tenant ID."
        ) from None
    return entry
