from typing import Any

from django import forms

from dashboard.capacity.outlook import History

LARGEST_SIZE = 10**15


class SizeField(forms.IntegerField):
    widget = forms.TextInput(attrs={"inputmode": "numeric"})

    def to_python(self, value: Any) -> int | None:
        """Takes "10,000", as the page writes it. "1,5" is no whole number."""
        first, *groups = str(value or "").strip().replace(" ", ",").split(",")
        whole = all(len(group) == 3 for group in groups)
        return super().to_python("".join([first, *groups]) if whole else value)


class WhatIfForm(forms.Form):
    plan = forms.ChoiceField(required=False)
    size = SizeField(required=False, min_value=1, max_value=LARGEST_SIZE)
    without = forms.TypedChoiceField(required=False, coerce=int, empty_value=None)
    attempts = forms.BooleanField(required=False, label="Count each retry as demand of its own")

    def __init__(self, query: Any, history: History, quota: str) -> None:
        super().__init__(query, label_suffix="")
        api = history.api
        plans = [(plan, plan) for plan in api.provider.plans if plan != api.plan]
        clients = [(client.pk, str(client)) for client in history.names.clients.standing()]
        self._offer("plan", [("", f"{api.plan} (now)" if api.plan else "As now"), *plans])
        self._offer("without", [("", "Keep every client"), *clients])
        self.fields["size"].label = f"Limit of {quota}"
        self.fields["size"].widget.attrs["placeholder"] = "As on the plan" if plans else "As now"
        if not plans or query.get("plan") == api.plan:
            self.data = {name: value for name, value in query.items() if name != "plan"}
        if not plans:
            del self.fields["plan"]

    def _offer(self, name: str, choices: list[Any]) -> None:
        field = self.fields[name]
        assert isinstance(field, forms.ChoiceField)
        field.choices = choices
