"""Gives each call its endpoint's row, and learns which parts of a path are names."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from django.db.models import Q

from collector.call import Call
from dashboard.catalog.admission import Cap, NewNames, admit_or_fold, known_rows
from dashboard.catalog.learning import LearnedRoutes, learn_templates
from dashboard.catalog.routes import EndpointName, Namer, regroup, replace_routes, templates_of
from dashboard.core.bulk import save_fields
from dashboard.models import OTHER, Api, Endpoint, Route

ENDPOINTS = Cap(500, Q(found=True, belongs_to=None))
NEVER_FOUND = Cap(50, Q(found=False))  # their own cap, so that junk cannot crowd out the rest
NEW_NAMES_A_ROUND = 250
MAX_LEARNING_ROUNDS = 8  # for one batch


def resolve_endpoints(api: Api, calls: Sequence[Call]) -> list[Endpoint]:
    """Returns the endpoint of each call, made if it is new."""
    namer = Namer(api)
    needs_path = {name: namer.needs_path(name) for name in {call.endpoint for call in calls}}
    keys = [  # with no path, an endpoint's calls are named once for all
        (call.method, call.path if needs_path[call.endpoint] else "", call.endpoint)
        for call in calls
    ]
    found = dict.fromkeys(key for key, call in zip(keys, calls, strict=True) if call.status != 404)
    for rounds in range(MAX_LEARNING_ROUNDS + 1):
        names = {key: namer.name(*key) for key in set(keys)}
        inferred = list(dict.fromkeys(names[key].name for key in found if names[key].inferred))
        if rounds == MAX_LEARNING_ROUNDS or not _learn(api, inferred):
            break
        namer = Namer(api)

    found_names = {names[key].name for key in found}
    new_names = NewNames()
    for key, call in zip(keys, calls, strict=True):
        name, default, is_inferred = names[key]
        if not new_names.see_again(name, call.started_at):
            is_found = name in found_names or not is_inferred
            cap = ENDPOINTS if is_found else NEVER_FOUND
            fields = {"inferred": is_inferred, "found": is_found, "default_name": default}
            new_names.see(name, call.started_at, cap, **fields)
    rows = admit_or_fold(Endpoint, api, new_names)
    now_found = [rows[name].pk for name in found_names if not rows[name].found]
    Endpoint.objects.filter(pk__in=now_found).update(found=True)
    _keep_default_names(api, rows, names.values())
    return [rows[names[key].name] for key in keys]


def _keep_default_names(api: Api, rows: dict[str, Endpoint], names: Iterable[EndpointName]) -> None:
    """Stores each endpoint's default name for as long as all its calls agree on it."""
    defaults = defaultdict(set)
    for name, default, _ in names:
        defaults[rows[name]].add(default)
    changed = []
    for row, seen in defaults.items():
        if row.default_name is not None:
            seen.add(row.default_name)
        agreed = seen.pop() if len(seen) == 1 else ""
        if agreed != row.default_name and row.name != OTHER:
            row.default_name = agreed
            changed.append(row)
    save_fields(Endpoint, ("default_name",), changed)
    if any(row.belongs_to_id for row in changed):  # it pointed where its earlier calls belonged
        regroup(api)


def _learn(api: Api, inferred: Sequence[str]) -> bool:
    """Learns from the new names before they use up the cap, and returns whether routes changed."""
    rows = known_rows(Endpoint, api, inferred)
    new = [name for name in inferred if name not in rows or not rows[name].found]
    if not new:
        return False
    stored = Endpoint.objects.filter(ENDPOINTS.pool, api=api, inferred=True).order_by("-last_at")
    names = {*stored.values_list("name", flat=True)[: ENDPOINTS.size], *new[:NEW_NAMES_A_ROUND]}
    before = set(templates_of(api, Route.Origin.LEARNED))
    learned = learn_templates(names)
    wider = LearnedRoutes(learned)
    after = {*learned, *(template for template in before if not wider.match("GET", template))}
    if after != before:
        replace_routes(api, Route.Origin.LEARNED, sorted(after))
    return after != before
