"""An API's endpoints, clients and accounts, with merges and routes resolved when reading."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, Generic

from collector.reading.credentials import unknown_account
from dashboard.models import Account, Api, Client, Endpoint
from dashboard.models.names import N, follow

DIMENSIONS = ("endpoint", "client", "account")
HIDDEN_CLIENT = "another client"
# The fields by which one name points at another. The first that is set counts.
_LINKS = ("merged_into_id", "belongs_to_id")


class Dimension(Generic[N]):
    """An API's names of one kind. Looking up an id gives the name that now stands for it."""

    def __init__(self, model: type[N], rows: dict[int, N], links: Sequence[str] = _LINKS) -> None:
        self.rows = rows
        self._manager = model._default_manager
        self._links = links
        self._standing: dict[int, N] = {}
        self._members: dict[int, list[int]] = {}
        self._indexed = 0

    def __getitem__(self, row_id: int) -> N:
        if row_id not in self._standing:
            self._standing[row_id] = follow(self._row(row_id), self._onward)
        return self._standing[row_id]

    def _row(self, row_id: int) -> N:
        if row_id not in self.rows:  # recorded since the names were read
            self.rows[row_id] = self._manager.get(pk=row_id)
        return self.rows[row_id]

    def _onward(self, row: N) -> N | None:
        onward_id = next(filter(None, (getattr(row, link) for link in self._links)), None)
        return self._row(onward_id) if onward_id else None

    def members(self, name: N) -> list[int]:
        """Returns the ids of all the rows that a name stands for."""
        if self._indexed != len(self.rows):
            self._members, self._indexed = defaultdict(list), len(self.rows)
            for row_id in list(self.rows):
                self._members[self[row_id].pk].append(row_id)
        return list(self._members.get(name.pk, ()))

    def parts(self, name: N) -> list[N]:
        """Returns the rows that were merged into a name or joined to it, the newest first."""
        rows = (self.rows[member] for member in self.members(name))
        parts = [row for row in rows if row.merged_into_id or getattr(row, "joined_to_id", None)]
        return sorted(parts, key=lambda row: -row.first_at)

    def standing(self) -> list[N]:
        return sorted({self[row_id] for row_id in list(self.rows)}, key=str)


class Dimensions:
    """The names by which an API's calls are grouped. Each kind is read when it is first used."""

    def __init__(self, api: Api) -> None:
        self.api = api

    def _read(self, model: type[N]) -> Dimension[N]:
        return Dimension(model, model._default_manager.filter(api=self.api).in_bulk())

    @cached_property
    def endpoints(self) -> Dimension[Endpoint]:
        return self._read(Endpoint)

    @cached_property
    def routes(self) -> Dimension[Endpoint]:
        """The endpoints without the admin's merges, which change names and never quotas."""
        return Dimension(Endpoint, self.endpoints.rows, ["belongs_to_id"])

    @cached_property
    def clients(self) -> Dimension[Client]:
        return self._read(Client)

    @cached_property
    def credentials(self) -> Dimension[Account]:
        """The accounts without the joins that the worker has made."""
        return self._read(Account)

    @cached_property
    def accounts(self) -> Dimension[Account]:
        return Dimension(Account, self.credentials.rows, [*_LINKS, "joined_to_id"])

    def forget_accounts(self) -> None:
        """Has the accounts read again, after a join."""
        del self.accounts, self.credentials

    def hide_clients_but(self, ids: Collection[int]) -> None:
        """Takes the names off all other clients, and off the accounts named after them.

        Only the rows in memory change, so nothing that is written from them can name one.
        """
        hidden = [row for pk, row in self.clients.rows.items() if pk not in ids]
        their_accounts = {unknown_account(client.name) for client in hidden}
        for client in hidden:
            client.name, client.label = HIDDEN_CLIENT, ""
        for account in self.credentials.rows.values():
            if account.name in their_accounts:
                account.name = unknown_account(HIDDEN_CLIENT)

    def of(self, dimension: str) -> Dimension[Any]:
        """Returns one of `DIMENSIONS`."""
        found: Dimension[Any] = getattr(self, f"{dimension}s")
        return found
