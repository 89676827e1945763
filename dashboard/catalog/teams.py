"""Says which team a client belongs to. It is worked out when read, so it holds for past calls."""

import glob
from fnmatch import fnmatchcase

from dashboard.catalog.dimensions import Dimensions
from dashboard.models import OTHER, Client, Team

NO_TEAM = "(no team)"


class Teams:
    """The teams as they are set now. Making one costs a query, so keep it for a whole job."""

    def __init__(self) -> None:
        entries = [(entry, team.name) for team in Team.objects.all() for entry in team.clients]
        self._entries = sorted(entries, key=lambda pair: (_precedence(pair[0]), pair[1]))

    def of(self, client: Client) -> str:
        """Returns the name of a client's team, or `NO_TEAM`.

        Pass the client that stands for a row, `dimensions.clients[id]`, so that merges count.
        """
        if client.name == OTHER:  # it holds the calls of many clients
            return NO_TEAM
        teams = (team for entry, team in self._entries if _matches(entry, client))
        return next(teams, client.default_team or NO_TEAM)

    def client_ids(self, dimensions: Dimensions, *teams: str) -> list[int]:
        """Returns the ids under which the teams' calls to one API were recorded."""
        clients = dimensions.clients
        return [pk for pk in list(clients.rows) if self.of(clients[pk]) in teams]


def team_names() -> list[str]:
    """Returns the names of the teams that an admin has added, or that spans have named."""
    from_spans = Client.objects.exclude(default_team="").values_list("default_team", flat=True)
    return sorted({*Team.objects.values_list("name", flat=True), *from_spans.distinct()})


def _precedence(entry: str) -> tuple[bool, int]:
    """Returns a sort key that puts names first, and then the patterns that spell out the most."""
    return "*" in entry, -len(entry.replace("*", ""))


def _matches(entry: str, client: Client) -> bool:
    pattern = "*".join(map(glob.escape, entry.casefold().split("*")))
    return any(fnmatchcase(name.casefold(), pattern) for name in (client.name, str(client)))
