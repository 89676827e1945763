"""Exports and applies teams."""

from typing import Any

from dashboard.catalog.teams import TeamForm
from dashboard.models import Team
from dashboard.ops.config.document import Table


def export_teams() -> dict[str, Any]:
    return {team.name: {"clients": team.clients} for team in Team.objects.all()}


def apply_team(table: Table) -> None:
    stored = Team.objects.filter(name__iexact=table.name).first()
    data = {"name": table.name, **table.read({"clients": list})}
    table.valid(TeamForm(data, stored), "name").save()
