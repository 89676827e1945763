"""The settings page for the admin's own prices of models."""

from importlib.metadata import version

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.catalog.prices import RATES, PriceForm, delete_price
from dashboard.models import Price, Role
from dashboard.ui.lists import query_listing
from dashboard.users.roles import requires


@requires(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def prices_page(request: HttpRequest) -> HttpResponse:
    form = PriceForm(request.POST or None)
    if form.may_save():
        messages.success(request, f"The price of {form.save()} is set, for past calls too.")
        return redirect("prices")
    prices = query_listing(request, "prices", Price.objects.all(), ["model"])
    context = {
        "form": form,
        "prices": prices,
        "rows": [(price, [getattr(price, name) for name in RATES]) for price in prices.page],
        "library_version": version("genai-prices"),
    }
    return render(request, "pages/prices.html", context)


@requires(Role.ADMIN)
@require_POST
def remove_price(request: HttpRequest, pk: int) -> HttpResponse:
    price = get_object_or_404(Price, pk=pk)
    delete_price(price)
    messages.success(request, f"Your price of {price} is removed.")
    return redirect("prices")
