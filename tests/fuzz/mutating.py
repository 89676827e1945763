"""Changes one value of a JSON document."""

import json
import random
from copy import deepcopy

ODD_VALUES = [
    *(None, True, [], {}, [[]], [None], [{}], {"": {}}),
    *(0, -1, 1, 200, 429, 0.5, 1e-320, 1e14, 1e308, 2**31, 2**63, 10**400),
    *(float("nan"), float("inf"), -float("inf")),
    *("", " ", "0", "-1", "1e999", "nan", "²", "٣", "9" * 14, "9" * 5000, "a" * 400),
    *("\0", "\ud800", "İ", "%00", "%ff", "\n", "{", "..", "//[", "https://[", "https://a:99999"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "Mon, 1 Jan 99999 00:00:00 GMT"),
]


def mutate_json(data, seed, mutate_bytes):
    """None unless it is a JSON object or list."""
    try:
        return _dump(_changed(json.loads(data), random.Random(seed), mutate_bytes))
    except (ValueError, RecursionError, IndexError):
        return None


def _dump(document):
    return json.dumps(document).encode()


def _changed(document, chance, mutate_bytes):
    places = list(_places(document))
    owner, key = chance.choice(places)
    value, roll = owner[key], chance.random()
    if isinstance(value, str) and roll < 0.6:
        text = value.encode(errors="replace")
        changed = mutate_json(text, chance.random(), mutate_bytes)  # a body holds JSON too
        owner[key] = (changed or mutate_bytes(text, len(text) + 32)).decode(errors="replace")
    elif isinstance(value, str) and roll < 0.7:
        at = chance.randint(0, len(value))
        owner[key] = f"{value[:at]}{chance.choice(ODD_VALUES)}{value[at:]}"
    elif roll > 0.95:
        del owner[key]
    elif roll > 0.9:
        other_owner, other_key = chance.choice(places)
        owner[key] = deepcopy(other_owner[other_key])
    else:
        owner[key] = chance.choice(ODD_VALUES)
    return document


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])
