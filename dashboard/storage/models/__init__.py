"""Times are seconds since the epoch, and unknown is NULL."""

from dashboard.storage.models.access import Installation, Key
from dashboard.storage.models.apis import Api, DeclaredLimit, Route
from dashboard.storage.models.calls import FailedCall, LastRefusal, Outcome, StoredCall
from dashboard.storage.models.collection import Coverage, InvalidBatch, SeenCall, Sender, Upload
from dashboard.storage.models.machines import Machine
from dashboard.storage.models.names import OTHER, Account, Client, Endpoint, Name
from dashboard.storage.models.quotas import Quota, Window
from dashboard.storage.models.rollups import (
    FailureCount,
    MinuteTotal,
    QuotaPeak,
    QuotaSpend,
    Total,
    Usage,
)

__all__ = [
    "OTHER",
    "Account",
    "Api",
    "Client",
    "Coverage",
    "DeclaredLimit",
    "Endpoint",
    "FailedCall",
    "FailureCount",
    "Installation",
    "InvalidBatch",
    "Key",
    "LastRefusal",
    "Machine",
    "MinuteTotal",
    "Name",
    "Outcome",
    "Quota",
    "QuotaPeak",
    "QuotaSpend",
    "Route",
    "SeenCall",
    "Sender",
    "StoredCall",
    "Total",
    "Upload",
    "Usage",
    "Window",
]
