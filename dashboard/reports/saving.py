"""Saving a report, and its schedule."""

from typing import Any

from django import forms

from dashboard.alerts.channel_form import AddressesField
from dashboard.reports.files import MEDIA_TYPES
from dashboard.reports.forms import ReportForm, TextsField, words_in
from dashboard.reports.schedule import last_whole
from dashboard.storage.models.alerts import Channel
from dashboard.storage.models.reports import SavedReport

MAX_RECIPIENTS_CHARS = 2000
DEFAULT_FORMATS = ["html", "xlsx"]


class RecipientsInput(forms.TextInput):
    def format_value(self, value: Any) -> str | None:
        return ", ".join(value) if isinstance(value, list) else super().format_value(value)


class SavedReportForm(ReportForm):
    name = forms.CharField(max_length=60, help_text="It heads the report and its e-mail.")
    schedule = forms.ChoiceField(
        required=False,
        label="Send by e-mail",
        choices=[
            ("", "Never"),
            ("daily", "Daily: the day before"),
            ("weekly", "Weekly: Monday to Sunday"),
            ("monthly", "Monthly: the month before"),
        ],
        help_text="It goes at 00:15 in the report's zone, for the period that has just ended.",
    )
    channel = forms.ModelChoiceField(
        Channel.objects.filter(type=Channel.Type.EMAIL),
        required=False,
        to_field_name="name",
        empty_label=None,
        label="Through",
        error_messages={"invalid_choice": "There is no e-mail channel named %(value)s."},
    )
    recipients = TextsField(
        required=False, widget=RecipientsInput, help_text="Addresses, with commas between them."
    )
    formats = TextsField(
        required=False,
        label="Attach",
        widget=forms.CheckboxSelectMultiple(choices=[(f, f.upper()) for f in MEDIA_TYPES]),
    )

    def __init__(
        self, data: Any, now: float, saved: SavedReport | None = None, **options: Any
    ) -> None:
        super().__init__(data, now, **options)
        self.saved = saved or SavedReport()

    def clean_name(self) -> str:
        name = " ".join(self.cleaned_data["name"].split())
        if SavedReport.objects.filter(name=name).exclude(pk=self.saved.pk).exists():
            raise forms.ValidationError(f"There is already a report named {name}.")
        return name

    def clean_recipients(self) -> list[str]:
        texts = self.cleaned_data["recipients"]
        named = AddressesField(max_length=MAX_RECIPIENTS_CHARS).clean(texts) if texts else []
        return list(dict.fromkeys(address for _, address in named))

    def clean_formats(self) -> list[str]:
        formats = words_in(self.cleaned_data["formats"]) or DEFAULT_FORMATS
        if unknown := [form for form in formats if form not in MEDIA_TYPES]:
            raise forms.ValidationError(f"{unknown[0]} is not one of {', '.join(MEDIA_TYPES)}.")
        return formats

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        if data.get("schedule") and not self.errors:
            if not data["channel"]:
                self.add_error("channel", "A schedule needs an e-mail channel.")
            if not data["recipients"]:
                self.add_error("recipients", "Say whom to send it to.")
        return data

    def save(self) -> SavedReport:
        data, saved = self.cleaned_data, self.saved
        before = values_of(saved) if saved.pk else None
        rescheduled = data["schedule"] != saved.schedule
        saved.name, saved.query, saved.schedule = data["name"], self.query(), data["schedule"]
        saved.channel = data["channel"] if saved.schedule else None
        saved.recipients, saved.formats = data["recipients"], data["formats"]
        if values_of(saved) == before:
            return saved
        if rescheduled:  # it starts with the period that is under way
            saved.sent_until = (
                last_whole(saved.schedule, saved.query, self.now)[1] if saved.schedule else None
            )
        saved.error, saved.failures, saved.retry_at = "", 0, None
        saved.save()
        return saved


def values_of(saved: SavedReport) -> dict[str, Any]:
    """What `SavedReportForm` takes to save the same."""
    return {
        "name": saved.name,
        **saved.query,
        "schedule": saved.schedule,
        "channel": saved.channel.name if saved.channel else "",
        "recipients": saved.recipients,
        "formats": saved.formats,
    }
