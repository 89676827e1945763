"""Exports and applies thresholds, channels, and the public URL that messages link to."""

from typing import Any

from dashboard.alerts.channel_form import SEALED, ChannelForm, PublicUrlForm
from dashboard.alerts.forms import ThresholdsForm
from dashboard.installation import public_url
from dashboard.models import Api, Channel
from dashboard.ops.config.document import ConfigError, Secret, Table
from dashboard.quotas.thresholds import DEFAULTS

THRESHOLD_KEYS: dict[str, type] = dict.fromkeys(DEFAULTS, str)


def export_thresholds(api: Api) -> dict[str, Any]:
    by_quota = {
        row.quota: {key: value for key in DEFAULTS if (value := getattr(row, key)) is not None}
        for row in api.thresholds.all()
    }
    own = by_quota.pop("", {})
    return {**own, **({"quotas": by_quota} if by_quota else {})}


def apply_thresholds(table: Table, api: Api, quota: str = "") -> None:
    data = table.read(THRESHOLD_KEYS, () if quota else ["quotas"])
    if data or quota:
        table.valid(ThresholdsForm({**data, "quota": quota}, api), "quota").save()


def apply_public_url(document: Table) -> list[str]:
    """Stores the public URL, and returns any warnings."""
    data = document.read(
        {"public_url": str}, ["apis", "forward_proxy", "teams", "prices", "channels"]
    )
    return document.valid(PublicUrlForm(data), "").save_public_url() if data else []


def _keys(channel: Channel) -> dict[str, type]:
    own = ChannelForm(None, channel).fields.keys() - {"name", "public_url"}
    keys = [key for key in ChannelForm.base_fields if key in own or key in ("apis", "team")]
    return {
        key: Secret if key in SEALED else list if key in ("recipients", "apis") else str
        for key in ("type", *keys)
    }


def export_channel(channel: Channel) -> dict[str, Any]:
    values = vars(channel) | {"severity": "critical" if channel.critical_only else "warning"}
    return {
        key: Secret(values[key]) if kind is Secret else values[key]
        for key, kind in _keys(channel).items()
        if values[key]
    }


def apply_channel(table: Table, now: float) -> None:
    stored = Channel.objects.filter(name__iexact=table.name).first()
    kind = str(table.values.get("type", stored.type if stored else "")).strip().lower()
    if kind not in Channel.Type.values:
        raise table.mistake("type", f"Give one of: {', '.join(Channel.Type.values)}.")
    if stored and stored.type != kind:
        raise table.mistake("type", f"It is {stored.type}. Another type needs another name.")
    channel = stored or Channel(type=kind)
    data = table.read(_keys(channel))
    if not public_url():
        raise ConfigError(
            "public_url: Messages link to the pages. Say where they are, above the first table."
        )
    if kind == Channel.Type.WEBHOOK and not (data.get("secret") or channel.secret):
        raise table.mistake("secret", 'Name the variable of its signing secret, as in "$NAME".')
    if kind == Channel.Type.EMAIL and data.get("secret") and not data.get("username", "").strip():
        raise table.mistake("username", "A password needs a user name.")
    data.setdefault("severity", ChannelForm(None, Channel(type=kind)).initial["severity"])
    data["apis"] = sorted({slug.strip().lower() for slug in data.get("apis", ())})
    known = {*Api.objects.values_list("slug", flat=True), *channel.apis}
    if unknown := [slug for slug in data["apis"] if slug not in known]:
        raise table.mistake("apis", f"There is no API named {unknown[0]}.")
    if data["apis"] == sorted(channel.apis):
        data["apis"] = channel.apis
    table.valid(ChannelForm({**data, "name": table.name}, channel), "name").save(now)
