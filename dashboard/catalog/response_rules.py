"""The form with which an admin says what counts as a refusal or a quota at one API."""

import re
import time
from typing import Any, get_args

from django import forms
from msgspec.structs import replace

from collector.call import Kind
from collector.limit import MONTH_S
from collector.reading.explanation import REASONS, describe_as
from collector.sources.curl import read_curl
from dashboard.core.formatting import UNITS_S
from dashboard.models import Api, StoredResponseRule
from dashboard.ui.fields import ReplacingForm, parse_length
from dashboard.users.audit import log_change

MAX_RESPONSE_RULES = 20  # each is tried on every call to its API
MAX_PASTED_CHARS = 100_000
HEADER_FIELDS = ("remaining_header", "used_header", "limit_header", "reset_header")

_HEADER_NAME = re.compile(r"[a-z0-9_.-]+")
_CODE = re.compile(r"[\w.-]*[A-Za-z0-9][\w.-]*")


class ResponseRuleForm(ReplacingForm):
    """Adds a response rule, or replaces the one that has its name."""

    kind = forms.ChoiceField(
        required=False,
        label="Kind of limit",
        choices=[
            ("", "As the response says"),
            *((k, f"{k}: {REASONS[k]}") for k in get_args(Kind)),
        ],
    )
    status = forms.IntegerField(
        required=False,
        min_value=200,
        max_value=599,
        label="A refusal has the status",
        help_text="Such as 503. A refusal must meet all the conditions that you fill in.",
    )
    window = forms.CharField(
        required=False, label="The quota’s window", help_text="Optional: minute, 10 seconds, day."
    )
    sample = forms.CharField(
        required=False,
        max_length=MAX_PASTED_CHARS,
        widget=forms.Textarea({"rows": 5, "spellcheck": "false"}),
        label="A response to try it on",
        help_text="Paste what curl -i prints. It is not stored.",
    )
    field_order = ["name", "kind", "status", "code", "text", "window", *HEADER_FIELDS, "sample"]

    class Meta:
        model = StoredResponseRule
        fields = ["name", "kind", "status", "code", "text", *HEADER_FIELDS]
        labels = {
            "code": "A refusal has the error code",
            "text": "A refusal has the text",
            "remaining_header": "Header with what remains",
            "used_header": "Header with what is used",
            "limit_header": "Header with the limit",
            "reset_header": "Header with the reset",
        }
        help_texts = {
            "name": "Also its quota’s name.",
            "text": "Anywhere in the body, in any case.",
        }

    def __init__(self, data: Any, api: Api) -> None:
        super().__init__(data, instance=StoredResponseRule(api=api), auto_id="rule_%s")
        self.api = api

    def clean_code(self) -> str:
        code: str = self.cleaned_data["code"]
        if code and not _CODE.fullmatch(code):
            raise forms.ValidationError("A code is one word, such as SLOW_DOWN. Give more as text.")
        return code

    def clean_window(self) -> int | None:
        if not self.cleaned_data["window"]:
            return None
        amount, unit = parse_length(self.cleaned_data["window"]) or (0, "second")
        seconds = round(amount * UNITS_S[unit], 6)
        if not 1 <= seconds <= MONTH_S or seconds % 1:
            raise forms.ValidationError("Write a window from a second to a month, such as hour.")
        return int(seconds)

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        for field in HEADER_FIELDS:
            data[field] = data.get(field, "").lower().rstrip(":")
            if data[field] and not _HEADER_NAME.fullmatch(data[field]):
                self.add_error(field, "Give only the header’s name, such as X-Calls-Left.")
        if self.errors:
            return data
        self._check_conditions(data)
        rules = self.api.response_rules
        stored = rules.filter(name__iexact=data["name"]).first()
        if stored:
            self.instance, data["name"] = stored, stored.name
        elif rules.count() >= MAX_RESPONSE_RULES:
            self.add_error(None, f"An API has at most {MAX_RESPONSE_RULES} response rules.")
        self.instance.window_s = data.get("window")
        return data

    def _check_conditions(self, data: dict[str, Any]) -> None:
        has_words = data["code"] or data["text"]
        if data["status"] and data["status"] < 400 and not has_words:
            self.add_error("status", "Add a code or a text, or every success would be a refusal.")
        elif data["window"] or any(data[field] for field in HEADER_FIELDS):
            if not (data["remaining_header"] or (data["used_header"] and data["limit_header"])):
                self.add_error(
                    "remaining_header",
                    "A quota needs this header, or those with what is used and with the limit.",
                )
        elif not (data["status"] or has_words):
            self.add_error(None, "Give a refusal’s status, code or text, or a quota’s headers.")

    def describe_stored(self) -> str:
        return f"There is already a response rule named “{self.instance.name}”."

    def save(self, commit: bool = True) -> StoredResponseRule:
        with log_change(self.instance):
            rule: StoredResponseRule = super().save(commit)
        return rule

    def preview(self) -> dict[str, str]:
        """Says how the pasted response is read now, and with this rule. The form must be valid."""
        try:
            exchange = read_curl(self.cleaned_data["sample"].encode(), time.time())[-1]
        except ValueError as error:
            self.add_error("sample", str(error))
            return {}
        api, rule = self.api.watched(), self.instance.rule()
        rules = {each.name: each for each in (*api.rules, rule)}
        changed = replace(api, rules=tuple(rules[name] for name in sorted(rules)))
        return {"Now": describe_as(exchange, api), "With this rule": describe_as(exchange, changed)}
