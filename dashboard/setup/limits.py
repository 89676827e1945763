"""Limits that the admin declares."""

import re
from datetime import time
from typing import Any
from zoneinfo import available_timezones

from django import forms
from django.db import transaction

from collector.limit import DAY_S, MONTH_S
from dashboard.analysis.grains import QUARTER
from dashboard.recording.watcher import watch_again
from dashboard.storage.limits import limits_of
from dashboard.storage.models import Api, DeclaredLimit, Quota, QuotaPeak
from dashboard.wording import UNITS_S, describe_window

_WINDOW = re.compile(r"(?:per |an? )?(\d{0,7}) ?([a-z]+?)s?")
_GROUPED = re.compile(r"\d{1,3}(?:[, _'\u00a0\u202f]\d{3})+")


class CountField(forms.IntegerField):
    widget = forms.TextInput

    def to_python(self, value: Any) -> int | None:
        text = str(value or "").strip()
        if "." in text:  # 5.000 is five thousand in some countries and five in others
            raise forms.ValidationError("Write a whole number with no dot, such as 5000 or 5,000.")
        return super().to_python(re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text)


class LimitForm(forms.Form):
    size = CountField(min_value=1, max_value=10**15, label="Calls")
    window = forms.CharField(
        label="Per", help_text="From a second to a month: second, 10 seconds, hour, day, month."
    )
    quota = forms.CharField(
        max_length=60,
        required=False,
        label="Name",
        help_text="Optional. A published limit of the same name is replaced.",
    )
    endpoints = forms.CharField(
        max_length=300,
        required=False,
        help_text="Optional. An endpoint's name; * stands for any text, as in POST /orders*.",
    )
    per_endpoint = forms.BooleanField(required=False, label="Each endpoint has its own count")
    shared = forms.BooleanField(required=False, label="All accounts share one count")
    reset_time = forms.TimeField(
        required=False,
        label="Resets at",
        input_formats=["%H:%M", "%H:%M:%S", "%I:%M %p", "%I %p"],
        help_text="Such as 00:00. Left empty, a day or longer resets at midnight, and a"
        " shorter window slides.",
    )
    zone = forms.CharField(
        required=False, label="Time zone", help_text="Such as Europe/Paris. UTC if empty."
    )
    reset_day = forms.IntegerField(
        required=False,
        min_value=1,
        max_value=28,
        label="Day of the month",
        help_text="On which a month resets.",
    )
    sliding = forms.BooleanField(required=False, label="The window slides, however long it is")

    def __init__(self, data: Any, api: Api) -> None:
        super().__init__(data)
        self.api = api

    def clean_window(self) -> int:
        found = _WINDOW.fullmatch(self.cleaned_data["window"].lower())
        word = found[2] if found and not found[0].endswith("ms") else "?"
        unit = next((unit for unit in UNITS_S if unit.startswith(word)), None)
        if not found or not unit:
            raise forms.ValidationError(
                "Write the window like second, 10 seconds, hour, day or month."
            )
        seconds = int(found[1] or 1) * UNITS_S[unit]
        if not 1 <= seconds <= MONTH_S:
            raise forms.ValidationError("A window is from a second to a month long.")
        if (seconds > QUARTER and seconds % QUARTER) or (seconds > DAY_S and seconds % DAY_S):
            raise forms.ValidationError(
                "A long window is a whole number of quarter-hours, or of days."
            )
        self.cleaned_data["rolling_month"] = seconds == MONTH_S and unit != "month"
        return seconds

    def clean_zone(self) -> str:
        text = self.cleaned_data["zone"] or "UTC"
        return find_zone(text)

    def clean_reset_time(self) -> time | None:
        at: time | None = self.cleaned_data["reset_time"]
        if at and (at.minute % 15 or at.second):
            raise forms.ValidationError("A reset falls on a quarter-hour: :00, :15, :30 or :45.")
        return at

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if self.errors:
            return data
        window_s = data["window"]
        by_clock = data["reset_time"] is not None or window_s >= DAY_S
        data["sliding"] = data["sliding"] or data["rolling_month"] or not by_clock
        if not data["sliding"] and DAY_S % window_s and window_s not in (7 * DAY_S, MONTH_S):
            self.add_error(
                "window",
                "A window that resets by the clock divides a day, or is a week or a month."
                " Others can slide.",
            )
        return data

    def store(self) -> DeclaredLimit:
        """Write the limit alone. `save` also sees to what was counted against it."""
        limit, _ = DeclaredLimit.objects.update_or_create(
            api=self.api,
            quota=self._name(),
            defaults={**self._counting(), "size": self.cleaned_data["size"]},
        )
        return limit

    def save(self, now: float) -> DeclaredLimit:
        name, counting = self._name(), self._counting()
        before = limits_of(self.api).get(name)
        with transaction.atomic():
            if before and any(getattr(before, field) != value for field, value in counting.items()):
                _forget_counts(self.api, name)  # a new size keeps its history, a new window cannot
            limit = self.store()
        watch_again(self.api, now)
        return limit

    def _counting(self) -> dict[str, Any]:
        data = self.cleaned_data
        return {
            "window_s": data["window"],
            "endpoints": data["endpoints"] or "*",
            "per_endpoint": data["per_endpoint"],
            "per_account": not data["shared"],
            "sliding": data["sliding"],
            "zone": data["zone"],
            "reset_time": data["reset_time"] or time(),
            "reset_day": data["reset_day"] or 1,
        }

    def _name(self) -> str:
        data = self.cleaned_data
        return data["quota"] or self._default_name(data["endpoints"] or "*")

    def _default_name(self, endpoints: str) -> str:
        data = self.cleaned_data
        for limit in self.api.provider.limits:  # a number for the limit that it publishes
            if (limit.window_s, limit.endpoints, limit.per_endpoint) == (
                data["window"],
                endpoints,
                data["per_endpoint"],
            ):
                return limit.quota
        name = f"calls {describe_window(data['window'])}"
        return name if endpoints == "*" else f"{name} to {endpoints}"[:60]


def find_zone(text: str) -> str:
    zones = {zone.lower(): zone for zone in available_timezones()}
    if zone := zones.get(text.strip().lower().replace(" ", "_")):
        return zone
    raise forms.ValidationError(
        f"There is no time zone named {text}. Write it like Europe/Paris or UTC."
    )


def remove_limit(limit: DeclaredLimit, now: float) -> None:
    with transaction.atomic():
        _forget_counts(limit.api, limit.quota)
        limit.delete()
    watch_again(limit.api, now)


def _forget_counts(api: Api, name: str) -> None:
    quotas = Quota.objects.filter(api=api, quota=name, counted=True)
    QuotaPeak.objects.filter(api=api, quota__in=quotas).delete()
    quotas.delete()
