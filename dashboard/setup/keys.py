import secrets

from django import forms

from collector.settings import KEY_PREFIX, hash_key
from dashboard.storage.installation import publish_settings
from dashboard.storage.models import Key


class KeyForm(forms.Form):
    name = forms.CharField(max_length=60, help_text="What will use it.")
    reads = forms.BooleanField(required=False, label="For reading, not for sending calls")

    def clean_name(self) -> str:
        name: str = self.cleaned_data["name"]
        if Key.objects.filter(name=name).exists():
            raise forms.ValidationError(f"There is already a key named {name}.")
        return name

    def save(self, now: float) -> str:
        """The text that callers send. Nothing can show it again."""
        text = KEY_PREFIX + secrets.token_hex(20)
        Key.objects.create(**self.cleaned_data, hash=hash_key(text), created_at=now)
        publish_settings()
        return text


def revoke_key(key: Key) -> None:
    key.delete()
    publish_settings()
