"""Sets and removes an admin's own price of a model."""

from typing import Any

from django import forms

from dashboard.catalog.dirty import mark_budgets_dirty
from dashboard.models import Price
from dashboard.ui.fields import AmountField, ReplacingForm
from dashboard.users.audit import log_change

RATES = ("input", "cached", "output", "cache_write", "cache_write_1h")
MAX_RATE_USD = 100_000


class _RateField(AmountField):
    default_error_messages = {"invalid": "Write US dollars for a million tokens, such as 2.50."}

    def __init__(self, **options: Any) -> None:
        super().__init__(units=("usd",), min_value=0, max_value=MAX_RATE_USD, **options)

    def to_python(self, value: Any) -> Any:
        return super().to_python(value.strip().removeprefix("$") if value else value)


class PriceForm(ReplacingForm):
    """Sets a model's price, or replaces the one that it has."""

    model = forms.CharField(
        max_length=120,
        help_text="As your requests name it. For another service tier, add it: gpt-5 flex.",
    )
    input = _RateField()
    cached = _RateField(
        required=False,
        label="Cached input",
        help_text="Optional, like the last two. Calls that need one are unpriced without it.",
    )
    output = _RateField()
    cache_write = _RateField(required=False)
    cache_write_1h = _RateField(required=False, label="Cache write for an hour")

    class Meta:
        model = Price
        fields = ["model", *RATES]

    def clean_model(self) -> str:
        name = " ".join(self.cleaned_data["model"].lower().split())
        self.instance = Price.objects.filter(model=name).first() or self.instance
        return name

    def describe_stored(self) -> str:
        return f"You have already set a price for {self.instance}."

    def save(self, commit: bool = True) -> Price:
        with log_change(self.instance):
            price: Price = super().save(commit)
        mark_budgets_dirty()
        return price


def delete_price(price: Price) -> None:
    with log_change(price):
        price.delete()
    mark_budgets_dirty()
