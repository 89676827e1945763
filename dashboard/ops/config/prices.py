"""Exports and applies the admin's prices."""

from typing import Any

from dashboard.catalog.prices import RATES, PriceForm
from dashboard.models import Price
from dashboard.ops.config.document import Table


def export_prices() -> dict[str, Any]:
    return {
        price.model: {name: rate for name in RATES if (rate := getattr(price, name)) is not None}
        for price in Price.objects.all()
    }


def apply_price(table: Table) -> None:
    data = {"model": table.name, **table.read(dict.fromkeys(RATES, str))}
    table.valid(PriceForm(data), "model").save()
