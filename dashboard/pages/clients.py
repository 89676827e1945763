"""The list of clients, across all APIs."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_GET

from dashboard.catalog.dimensions import Dimensions
from dashboard.catalog.teams import Teams
from dashboard.models import Api, Client, Role
from dashboard.ui.lists import listing
from dashboard.usage.ranges import preset_period
from dashboard.usage.totals import Totals, usage_by
from dashboard.users.roles import requires


@dataclass(slots=True)
class ClientRow:
    """The clients that have one name and one team. Each API has its own record of them."""

    name: str
    team: str
    clients: list[Client]
    totals: Totals = field(default_factory=Totals)

    def __str__(self) -> str:
        return " ".join([self.name, self.team, *(one.api.slug for one in self.clients)])

    @property
    def is_critical(self) -> bool:
        return any(client.critical for client in self.clients)


@requires(Role.VIEWER)
@require_GET
def clients_page(request: HttpRequest) -> HttpResponse:
    teams, alike = Teams(), defaultdict(list)
    for client in (
        Client.objects.filter(merged_into=None).prefetch_related("api").order_by("api__slug")
    ):
        alike[str(client), teams.of(client)].append(client)
    rows = [ClientRow(name, team, clients) for (name, team), clients in alike.items()]
    listed = listing(request, "clients", sorted(rows, key=lambda row: row.name.casefold()))
    _add_totals(list(listed.page), time.time())
    return render(request, "pages/clients.html", {"clients": listed})


def _add_totals(rows: list[ClientRow], now: float) -> None:
    """Reads the last 24 hours of the rows that are shown."""
    period = preset_period("24h", now)
    by_api: dict[Api, dict[Client, ClientRow]] = defaultdict(dict)
    for row in rows:
        for client in row.clients:
            by_api[client.api][client] = row
    for api, shown in by_api.items():
        usage = usage_by(Dimensions(api), period.start, period.end, ["client"], latency=False)
        for (client,), totals in usage.items():
            if client in shown:
                shown[client].totals.add(totals)
