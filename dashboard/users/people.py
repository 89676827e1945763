"""People, their roles, and the links that let them choose a password."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from axes.utils import reset as forget_failures
from django import forms
from django.conf import settings
from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.forms import UsernameField
from django.contrib.auth.models import AnonymousUser, User
from django.contrib.auth.tokens import default_token_generator
from django.core.signing import BadSignature, TimestampSigner
from django.db import transaction
from django.urls import reverse

from dashboard.models import Role, SignOn
from dashboard.ui.fields import LowerChoiceField
from dashboard.users.audit import log_change

KNOWN_BROWSER = " (known browser)"  # follows a name whose failed sign-ins are counted apart


class PersonError(Exception):
    """A change to a person, or their sign-in, is refused. The text says why."""


def role_of(user: AbstractBaseUser | AnonymousUser | None) -> Role | None:
    if not isinstance(user, User) or not user.is_active:
        return None
    return Role.of(user)


def add_person(name: str, role: str) -> User:
    user = User(username=name)
    Role(role).give_to(user)
    user.set_unusable_password()
    with log_change(user):
        user.save()
    return user


class InviteForm(forms.ModelForm):  # type: ignore[type-arg]
    """Adds someone who has no password yet."""

    role = LowerChoiceField(choices=Role, initial=Role.VIEWER)

    class Meta:
        model = User
        fields = ["username"]
        field_classes = {"username": UsernameField}
        labels = {"username": "Name"}
        help_texts = {"username": "What they will sign in with. An e-mail address will do."}
        error_messages = {"username": {"invalid": "A name has only letters, digits and @ . + - _"}}

    def clean_username(self) -> str:
        name: str = self.cleaned_data["username"]
        if User.objects.filter(username__iexact=name).exists():
            raise forms.ValidationError(f"There is already someone named {name}.")
        return name

    def save(self, commit: bool = True) -> User:
        return add_person(self.instance.username, self.cleaned_data["role"])


def uses_sign_on(user: User) -> bool:
    """Returns whether the account belongs to the OpenID provider."""
    return hasattr(user, "identity")


def can_sign_in(user: User) -> bool:
    if uses_sign_on(user):
        sign_on = SignOn.objects.first()
        return user.is_active and bool(sign_on and sign_on.admits(user.identity))
    return user.is_active and user.has_usable_password()


def admins_need_sign_on() -> bool:
    """Returns whether single sign-on is on, and no admin could sign in without it."""
    with_password = User.objects.filter(is_superuser=True, identity=None)
    return SignOn.objects.exists() and not any(map(can_sign_in, with_password))


def has_group_role(user: User) -> bool:
    """Returns whether someone's role is set by their groups at the provider."""
    sign_on = SignOn.objects.first()
    return bool(sign_on and uses_sign_on(user) and sign_on.group_role(user.identity))


def awaits_password(user: User) -> bool:
    """Returns whether someone was invited or reset, and has yet to choose a password."""
    return user.is_active and not uses_sign_on(user) and not user.has_usable_password()


def describe_access(user: User) -> str:
    if not user.is_active:
        return "Deactivated"
    if uses_sign_on(user):
        return "Single sign-on" if can_sign_in(user) else "No longer allowed"
    return "Password" if can_sign_in(user) else "No password yet"


def is_last_admin(user: User) -> bool:
    """Returns whether someone is an admin, and no other admin can sign in.

    It locks the admins for the transaction, or two could each demote the other at once.
    """
    active = User.objects.filter(is_superuser=True, is_active=True)
    admins = list(active.select_for_update().order_by("pk"))
    return user in admins and not any(can_sign_in(one) for one in admins if one != user)


@contextmanager
def _keeping_an_admin(user: User) -> Iterator[None]:
    with transaction.atomic():
        if is_last_admin(user):
            raise PersonError(f"{user} is the last admin who can sign in. Make another one first.")
        yield


def set_role(user: User, role: str) -> None:
    if has_group_role(user):
        raise PersonError(f"{user} has the role of their group. Change that, or their groups.")
    with nullcontext() if role == Role.ADMIN else _keeping_an_admin(user), log_change(user):
        Role(role).give_to(user)
        user.save(update_fields=["is_superuser", "is_staff"])


def end_sessions(user: User) -> None:
    """Voids someone's password, and so their sessions and links, which its hash signs."""
    user.set_unusable_password()
    user.save(update_fields=["password"])


def deactivate(user: User) -> None:
    with _keeping_an_admin(user), log_change(user):
        User.objects.filter(pk=user.pk).update(is_active=False)
        end_sessions(user)


def reactivate(user: User) -> None:
    user.is_active = True
    with log_change(user):
        user.save(update_fields=["is_active"])


def reset_password(user: User) -> None:
    if uses_sign_on(user):
        raise PersonError(f"{user} uses single sign-on, and has no password here.")
    if not user.is_active:
        raise PersonError(f"{user} is deactivated.")
    with log_change(user):
        end_sessions(user)
    for name in (user.username, user.username + KNOWN_BROWSER):
        forget_failures(username=name)


def password_path(user: User) -> str:
    """Returns the link on which someone chooses a password. Choosing one voids it."""
    return reverse("choose-password", args=[user.pk, default_token_generator.make_token(user)])


def _first_run_signer() -> TimestampSigner:
    return TimestampSigner(salt="first run", sep=".")


def first_run_token() -> str:
    return _first_run_signer().sign("admin")


def is_first_run_token(token: str) -> bool:
    try:
        _first_run_signer().unsign(token, max_age=settings.PASSWORD_RESET_TIMEOUT)
    except BadSignature:
        return False
    return True


def has_admin() -> bool:
    return User.objects.filter(is_superuser=True).exists()


def first_run_path() -> str | None:
    """Returns the link that creates the first admin, or None once there is one."""
    return None if has_admin() else reverse("first-run", args=[first_run_token()])
