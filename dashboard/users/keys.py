"""Makes, checks and revokes the keys that let programs in."""

import re
import secrets

from django import forms
from django.http import HttpRequest, HttpResponse

from collector.settings import KEY_PREFIX, hash_bearer, hash_key
from dashboard.installation import publish_settings
from dashboard.models import Key
from dashboard.users.audit import log_change

KEY_FORMAT = re.compile(rf"{KEY_PREFIX}[A-Za-z0-9]{{32,128}}")
_USES = {
    "send": "Send calls: through the proxy, from a hook, or as spans",
    "read": "Read the JSON API and the metrics",
    "collect": "Run a collector on another network",
}


class KeyForm(forms.ModelForm):  # type: ignore[type-arg]
    """Makes a key."""

    use = forms.ChoiceField(required=False, choices=_USES, label="It may")

    class Meta:
        model = Key
        fields = ["name"]

    def clean_name(self) -> str:
        name: str = self.cleaned_data["name"]
        if Key.objects.filter(name__iexact=name).exists():
            raise forms.ValidationError(f"There is already a key named {name}.")
        return name

    def save(self, now: float, text: str | None = None) -> str:  # type: ignore[override]
        """Saves the key and returns its text, which nothing can show again."""
        text = KEY_PREFIX + secrets.token_hex(20) if text is None else text
        if not KEY_FORMAT.fullmatch(text):
            raise forms.ValidationError(
                f"A key is {KEY_PREFIX} and 32 to 128 random letters or digits."
            )
        if Key.objects.filter(hash=hash_key(text)).exists():
            raise forms.ValidationError("That key has another name already.")
        key, use = self.instance, self.cleaned_data["use"]
        key.reads, key.collects = use == "read", use == "collect"
        key.hash, key.created_at = hash_key(text), now
        with log_change(key):
            super().save()
        publish_settings()
        return text


def is_known_key(name: str, text: str) -> bool:
    return Key.objects.filter(name__iexact=name.strip(), hash=hash_key(text)).exists()


def revoke_key(key: Key) -> None:
    with log_change(key):
        key.delete()
    publish_settings()


class KeyRefused(Exception):
    """A request has no key that may read."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status
        self.headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}

    def as_text(self) -> HttpResponse:
        return HttpResponse(f"{self}\n", "text/plain", self.status, headers=self.headers)


def read_key(request: HttpRequest) -> Key:
    """Returns the request's read key, or raises `KeyRefused`."""
    sent = hash_bearer(request.headers.get("Authorization", ""))
    if sent is None:
        raise KeyRefused(401, "Send a read key, as `Authorization: Bearer KEY`.")
    key = Key.objects.filter(hash=sent).first()
    if key is None:
        raise KeyRefused(401, "That key is not known. It may have been revoked.")
    if not key.reads:
        raise KeyRefused(403, "That key cannot read. Make one with `key add NAME --read`.")
    return key


def example_call(site: str) -> str:
    """Returns a command that tries a read key."""
    return f'curl -H "Authorization: Bearer $KEY" {site}/api/v1/quotas'
