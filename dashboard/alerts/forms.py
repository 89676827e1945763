"""The forms for thresholds and silences."""

from typing import Any

from django import forms
from django.db.models import Q

from dashboard.catalog.dimensions import Dimensions
from dashboard.core.grains import HOUR
from dashboard.models import Alert, Api, Rule, Silence, Thresholds
from dashboard.models.alerts import NOT_A_PERCENTAGE
from dashboard.quotas.gauge import gauges_of
from dashboard.quotas.thresholds import DEFAULTS
from dashboard.ui.fields import AmountField, CountField, ReplacingForm
from dashboard.users.audit import log_change

SILENCE_HOURS = {1: "1 hour", 4: "4 hours", 12: "12 hours", 24: "1 day", 168: "1 week"}


class PercentField(AmountField):
    default_error_messages = {"invalid": NOT_A_PERCENTAGE}

    def __init__(self, **options: Any) -> None:
        super().__init__(units=("%", "percent"), **options)


class MinutesField(AmountField):
    default_error_messages = {"invalid": "Write a number of minutes, such as 5."}

    def __init__(self, **options: Any) -> None:
        super().__init__(units=("minutes", "minute", "mins", "min", "m"), **options)


def quota_names(api: Api, now: float) -> set[str]:
    """Returns every name by which a quota of the API can be given, titles included."""
    return {
        name for gauge in gauges_of(Dimensions(api), now) for name in (gauge.quota, gauge.title)
    }


class ThresholdsForm(ReplacingForm):
    """Sets the thresholds of an API or a quota, in place of any that it has."""

    class Meta:
        model = Thresholds
        fields = ["quota", *DEFAULTS]
        field_classes = {
            "refusals": CountField,
            **dict.fromkeys(["near_percent", "error_percent"], PercentField),
            **dict.fromkeys(["critical_minutes", "hold_minutes", "keep_minutes"], MinutesField),
        }
        widgets = {"quota": forms.TextInput({"list": "quota-names"})}

    def __init__(self, data: Any, api: Api, initial: dict[str, Any] | None = None) -> None:
        super().__init__(
            data, instance=Thresholds(api=api), initial=initial, auto_id="threshold_%s"
        )
        for name, value in DEFAULTS.items():
            self.fields[name].widget.attrs["placeholder"] = f"{value:g}"

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if not self.errors and all(data[name] is None for name in DEFAULTS):
            raise forms.ValidationError("Change at least one value.")
        if data.get("quota") and data.get("error_percent") is not None:
            self.add_error("error_percent", "Errors belong to the API. Leave the quota empty.")
        if not self.errors:
            same = Thresholds.objects.filter(api=self.instance.api_id, quota__iexact=data["quota"])
            self.instance.pk = same.values_list("pk", flat=True).first()
        return data

    def describe_stored(self) -> str:
        return f"There is already a set of thresholds for {self.instance.quota or 'the whole API'}."

    def save(self, commit: bool = True) -> Thresholds:
        row: Thresholds = self.instance
        with log_change(row):
            super().save(commit)
        return row


class SilenceForm(forms.ModelForm):  # type: ignore[type-arg]
    """Starts a silence."""

    api = forms.ModelChoiceField(
        Api.objects.active(), required=False, to_field_name="slug", empty_label="All", label="API"
    )
    hours = forms.TypedChoiceField(label="For", coerce=int, choices=list(SILENCE_HOURS.items()))

    class Meta:
        model = Silence
        fields = ["api", "rule", "quota", "hours", "reason"]

    def __init__(self, data: Any, now: float, initial: dict[str, Any] | None = None) -> None:
        super().__init__(data, initial=initial)
        self.now = now
        self.fields["rule"].choices = [("", "All"), *Rule.choices]  # type: ignore[attr-defined]

    def clean_quota(self) -> str:
        quota: str = self.cleaned_data["quota"]
        api = self.cleaned_data.get("api")
        if not quota:
            return quota
        if api is None:
            raise forms.ValidationError("Choose the API that the quota belongs to.")
        # A misspelt name would silence nothing.
        alerted = Alert.objects.filter(Q(quota__iexact=quota) | Q(quota_title__iexact=quota))
        known = {name.lower() for name in quota_names(api, self.now)}
        if quota.lower() not in known and not alerted.filter(api=api).exists():
            raise forms.ValidationError(f"{api.slug} has no quota named {quota}.")
        return quota

    def save(self, author: str) -> Silence:  # type: ignore[override]
        silence: Silence = self.instance
        silence.ends_at, silence.author = self.now + self.cleaned_data["hours"] * HOUR, author
        with log_change(silence):
            super().save()
        return silence
