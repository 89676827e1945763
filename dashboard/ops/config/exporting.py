"""Exports the stored configuration as TOML, without its secrets."""

from typing import Any

import tomli_w

from dashboard.core.secrets import variable_of
from dashboard.models import Api, Channel, Installation
from dashboard.ops.config.alerts import export_channel, export_thresholds
from dashboard.ops.config.apis import export_api, export_limit, export_response_rule
from dashboard.ops.config.document import Secret, dotted
from dashboard.ops.config.forward_proxy import export_forward_proxy
from dashboard.ops.config.polls import export_poll
from dashboard.ops.config.prices import export_prices
from dashboard.ops.config.teams import export_teams

_WITHHELD = """\
# These secrets are stored encrypted, and are not exported. Applying this file here leaves them
# alone. To apply it elsewhere, add each as the name of an environment variable: "$NAME".
"""


def export_config() -> str:
    withheld: list[str] = []
    text = tomli_w.dumps(_name_secrets(stored_config(), (), withheld))
    if not withheld:
        return text
    return _WITHHELD + "".join(f"#   {key}\n" for key in withheld) + f"\n{text}"


def stored_config() -> dict[str, Any]:
    return _filled(
        public_url=Installation.objects.values_list("public_url", flat=True).first(),
        apis={api.slug: _api(api) for api in Api.objects.all()},
        forward_proxy=export_forward_proxy(),
        teams=export_teams(),
        prices=export_prices(),
        channels={channel.name: export_channel(channel) for channel in Channel.objects.all()},
    )


def _api(api: Api) -> dict[str, Any]:
    return export_api(api) | _filled(
        limits={one.quota: export_limit(one) for one in api.declared_limits.order_by("quota")},
        response_rules={one.name: export_response_rule(one) for one in api.response_rules.all()},
        polls={poll.name: export_poll(poll) for poll in api.polls.all()},
        thresholds=export_thresholds(api),
    )


def _filled(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _name_secrets(
    table: dict[str, Any], path: tuple[str, ...], withheld: list[str]
) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for key, value in table.items():
        match value:
            case dict():
                plain[key] = _name_secrets(value, (*path, key), withheld)
            case Secret(sealed) if variable_of(sealed):
                plain[key] = sealed
            case Secret():
                withheld.append(dotted(*path, key))
            case float() if value.is_integer():
                plain[key] = int(value)
            case _:
                plain[key] = value
    return plain
