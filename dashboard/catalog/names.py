"""Labels and merges endpoints, clients and accounts, and marks clients as critical."""

from typing import Any

from django import forms

from dashboard.catalog.dimensions import Dimension
from dashboard.catalog.dirty import mark_dirty
from dashboard.models import OTHER, Account, Client, Endpoint, Name
from dashboard.users.audit import log_change


class NameForm(forms.ModelForm):  # type: ignore[type-arg]
    """A name's label, and the name to merge it into. Only `unmerge` undoes a merge."""

    merge_into = forms.TypedChoiceField(
        required=False,
        coerce=int,
        empty_value=None,
        help_text="Their history shows as one. This can be undone.",
    )
    critical = Client._meta.get_field("critical").formfield()

    class Meta:
        model = Name
        fields = ["label"]
        labels = {"label": "Show it as"}

    def __init__(self, data: Any, name: Name, dimension: Dimension[Any], search: str = "") -> None:
        super().__init__(data, instance=name)
        chosen = str(self.data.get("merge_into") or "")[:18]
        offered, self.is_cut = dimension.choices(
            int(chosen) if chosen.isdecimal() else None, search
        )
        others = [row for row in offered if row != name and OTHER not in (row.name, name.name)]
        unchanged = f"Keep it in {name.merged_into}" if name.merged_into else "Keep it apart"
        choices = [("", unchanged), *((row.pk, row.title) for row in others)]
        self.fields["merge_into"].choices = choices  # type: ignore[attr-defined]
        if isinstance(name, Client):
            self.initial["critical"] = name.critical
        else:
            del self.fields["critical"]
        if isinstance(name, Endpoint):
            self.fields["merge_into"].help_text = (
                "Their calls show as one, but each keeps its own quotas and incidents."
                " This can be undone."
            )

    def save(self, commit: bool = True) -> Name:
        name: Name = super().save(commit=False)
        fields = ["label"]  # the recorder writes the other fields meanwhile
        if isinstance(name, Client):
            name.critical = self.cleaned_data["critical"]
            fields.append("critical")
        if target := self.cleaned_data["merge_into"]:
            name.merged_into_id = target
            fields.append("merged_into")
        _store(name, fields)
        return name


def unmerge(name: Name) -> None:
    """Undoes a merge or a join. The worker never joins such an account again."""
    values: dict[str, object] = {"merged_into": None}
    if isinstance(name, Account):
        values |= {"joined_to": None, "join_reason": "", "kept_apart": True}
    for field, value in values.items():
        setattr(name, field, value)
    _store(name, list(values))


def _store(name: Name, fields: list[str]) -> None:
    with log_change(name):
        name.save(update_fields=fields)
    if isinstance(name, Account) and "merged_into" in fields:  # no other name bears on a quota
        mark_dirty(name.api)
