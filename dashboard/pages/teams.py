"""The settings pages for teams."""

from collections import defaultdict

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.catalog.dimensions import Dimensions
from dashboard.catalog.teams import NO_TEAM, TeamForm, Teams, delete_team, team_names, team_users
from dashboard.models import Api, Role, Team
from dashboard.ui.lists import listing
from dashboard.users.roles import requires


@requires(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def teams_page(request: HttpRequest) -> HttpResponse:
    form = TeamForm(request.POST or None)
    if form.is_valid():
        messages.success(request, f"The team {form.save()} is added.")
        return redirect("teams")
    teams, members = Teams(), defaultdict(set)
    clients = []
    for api in Api.objects.all():
        for client in Dimensions(api).clients.standing():
            team = teams.of(client)
            members[team].add(str(client))
            clients.append({"client": client, "api": api, "team": team, "by": teams.claims(client)})
    clients.sort(key=lambda row: (row["team"] != NO_TEAM, str(row["client"])))
    stored = Team.objects.in_bulk(field_name="name")
    context = {
        "form": form,
        "teams": [(name, stored.get(name), len(members[name])) for name in team_names()],
        "clients": listing(request, "clients", clients, "{client} {api.slug} {team}".format_map),
    }
    return render(request, "pages/teams.html", context)


@requires(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def edit_team(request: HttpRequest, pk: int) -> HttpResponse:
    team = get_object_or_404(Team, pk=pk)
    form = TeamForm(request.POST or None, team)
    if not form.is_valid():
        return render(request, "pages/edit_team.html", {"team": team, "form": form})
    messages.success(request, f"The team {form.save()} is saved.")
    return redirect("teams")


@requires(Role.ADMIN)
@require_POST
def remove_team(request: HttpRequest, pk: int) -> HttpResponse:
    team = get_object_or_404(Team, pk=pk)
    if users := team_users(team):
        messages.error(request, f"{team} is in use. First change or remove {', '.join(users)}.")
        return redirect("edit-team", pk)
    delete_team(team)
    messages.success(request, f"The team {team} is removed.")
    return redirect("teams")
