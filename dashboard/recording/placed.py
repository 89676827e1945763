"""A call, with the rows that it belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Q
from msgspec.structs import replace

from collector.call import Call, Reading
from dashboard.recording.admission import Cap, Sightings, admit
from dashboard.recording.callers import account_name, resolve_accounts, resolve_clients
from dashboard.recording.endpoints import resolve_endpoints
from dashboard.storage.models import OTHER, Account, Api, Endpoint, Outcome, Quota

QUOTAS = Cap(3000, Q())


@dataclass(frozen=True, slots=True)
class PlacedCall:
    call: Call
    endpoint_id: int
    client_id: int
    account_id: int
    gauged: list[tuple[Quota, Reading]]  # the readings that have a gauge

    @property
    def outcome(self) -> int:
        if self.call.failure is None:
            return Outcome.OK.value
        return (Outcome.REFUSED if self.call.failure.kind else Outcome.ERROR).value

    @property
    def peak(self) -> float | None:
        shares = [share_used(reading) for reading in self.call.readings]
        return max((share for share in shares if share is not None), default=None)

    def refused_by(self, reading: Reading) -> bool:
        failure = self.call.failure
        if failure is None or failure.kind is None:
            return False
        return failure.quota == reading.quota if failure.quota else reading.remaining == 0

    def cost_of(self, reading: Reading) -> float | None:
        """At most what the call took from the quota, or None where that is unknown."""
        if reading.cost is not None or self.outcome != Outcome.REFUSED:
            return reading.cost
        if reading.remaining == 0:
            return 0
        return 1 if reading.unit == "calls" else None


def share_used(reading: Reading) -> float | None:
    return max(0, reading.limit - reading.remaining) / reading.limit if reading.limit else None


def quota_name(
    quota: str, scope: str, account_id: int | None, endpoint_id: int | None, route: str, basis: str
) -> str:
    return f"{basis}\n{account_id}\n{endpoint_id}\n{route}\n{quota}\n{scope}"


def place(api: Api, calls: Sequence[Call]) -> list[PlacedCall]:
    endpoints = resolve_endpoints(api, calls)
    clients = resolve_clients(api, calls)
    accounts = resolve_accounts(api, calls)
    sightings = Sightings()
    named_readings = [
        [
            (name, _with_reset(reading, call.read_at))
            for reading in call.readings
            if (name := _see_quota(sightings, call, reading, endpoint, accounts))
        ]
        for call, endpoint in zip(calls, endpoints, strict=True)
    ]
    quotas = admit(Quota, api, sightings)
    return [
        PlacedCall(
            call,
            endpoint.pk,
            clients[call.client].pk,
            accounts[account_name(call)].pk,
            [(quotas[name], reading) for name, reading in readings if name in quotas],
        )
        for call, endpoint, readings in zip(calls, endpoints, named_readings, strict=True)
    ]


def _see_quota(
    sightings: Sightings,
    call: Call,
    reading: Reading,
    endpoint: Endpoint,
    accounts: dict[str, Account],
) -> str | None:
    account = accounts[reading.account or account_name(call)]
    by_endpoint = reading.per_endpoint is not False
    if account.name == OTHER or (by_endpoint and endpoint.name == OTHER):
        return None  # "other" mixes many counters
    endpoint_id = endpoint.pk if by_endpoint else None
    route = (reading.per_endpoint and call.endpoint) or ""
    name = quota_name(reading.quota, reading.scope, account.pk, endpoint_id, route, "reported")
    sightings.see(
        name,
        call.started_at,
        QUOTAS,
        quota=reading.quota,
        scope=reading.scope,
        account_id=account.pk,
        endpoint_id=endpoint_id,
        route=route,
        per_endpoint=reading.per_endpoint,
    )
    return name


def _with_reset(reading: Reading, read_at: float) -> Reading:
    if reading.aligned and reading.window_s and reading.reset_at is None:
        return replace(reading, reset_at=(read_at // reading.window_s + 1) * reading.window_s)
    return reading
