"""Names endpoints by an API's routes, and regroups its stored endpoints when the routes change.

No path is stored. Calls stay with the endpoint row that they were recorded under, and the row's
`belongs_to` points at the endpoint that they have under the present routes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from django import forms
from django.db import transaction
from django.db.models import Sum

from collector.reading.paths import base_paths, locate
from collector.routes import PARAMETER, Routes, infer_route, parse_templates, split_path
from dashboard.catalog.dirty import mark_dirty
from dashboard.catalog.learning import LearnedRoutes
from dashboard.catalog.openapi import read_openapi
from dashboard.core.formatting import count
from dashboard.core.grains import DAY
from dashboard.models import OTHER, Api, Endpoint, Route, Usage
from dashboard.users.audit import RouteList, log_change

MAX_RULES = 500
MAX_LISTED = 10  # routes in one warning
MATCHES_NOTHING = "matches none of the endpoints seen so far."
SAMPLE_ID = "1234567"

_compile_learned = lru_cache(maxsize=256)(LearnedRoutes)


@lru_cache(maxsize=256)
def _compile(templates: tuple[str, ...], bases: tuple[str, ...]) -> Routes:
    """Returns routes that match whether or not each template was typed with the base path."""
    return Routes([*templates, *(without_base(template, bases) for template in templates)])


def bases_of(api: Api) -> tuple[str, ...]:
    """Returns the base paths that are left out of an API's endpoint names, such as "/v1"."""
    paths = map(split_path, base_paths(api.provider, api.base_url))
    return tuple("/" + "/".join(segments) for segments in paths if segments)


def without_base(pattern: str, bases: Iterable[str]) -> str:
    """Returns a route or a limit's endpoints less the base path: "GET /v1/a*" gives "GET /a*"."""
    method, slash, path = pattern.partition("/")
    for base in bases:
        if f"{slash}{path}/".startswith((f"{base}/", f"{base}*")):
            return f"{method}/{path[len(base) - 1 :].removeprefix('/')}"
    return pattern


class EndpointName(NamedTuple):
    name: str
    default: str  # the name that the call would have with no rule or description
    inferred: bool  # the name is the default, and no provider gave it


class Namer:
    """Names calls by an API's rules, then its description, its provider's routes, and inference."""

    def __init__(self, api: Api) -> None:
        templates: dict[str, list[str]] = defaultdict(list)
        for origin, template in api.routes.order_by("pk").values_list("origin", "template"):
            templates[origin].append(template)
        rules, described = templates[Route.Origin.RULE], templates[Route.Origin.OPENAPI]
        self._api, self.bases = api, bases_of(api)
        self.given = [*rules, *described]  # by the admin
        self._rules = _compile(tuple(rules), self.bases)
        self._described = _compile(tuple(described), self.bases)
        self._learned = _compile_learned(tuple(templates[Route.Origin.LEARNED]))

    def needs_path(self, known: str | None) -> bool:
        """Returns whether anything could overrule the name that the reader gave a call."""
        return not known or (bool(self.given) and _is_route(known))

    def name(self, method: str, path: str, known: str | None) -> EndpointName:
        """Returns a call's endpoint. `known` is the name that the reader gave it, if any."""
        default = known or self._infer(method, path)
        name = (self.needs_path(known) and self.match(method, path)) or default
        return EndpointName(name, default, not known and name == default)

    def match(self, method: str, path: str) -> str | None:
        """Returns the name that a rule or the description gives a path."""
        return self._rules.match(method, path) or self._described.match(method, path)

    def name_of_path(self, method: str, path: str) -> EndpointName:
        """Returns the endpoint that a call to this path would be recorded under."""
        api = self._api
        place = locate(method, api.base_url + path, api.base_url, api.provider, [])
        return self.name(method, place.path, place.endpoint)

    def name_of_row(self, row: Endpoint) -> EndpointName:
        """Returns the endpoint that a stored endpoint's calls have now, as far as that is known."""
        method, _, path = row.name.partition(" ")
        if row.default_name in (None, "", row.name):
            return self.name(method, path, None if row.inferred else row.name)
        default_path = str(row.default_name).partition(" ")[2]
        named = self.name_of_path(method, default_path)
        name = self.match(method, _known_path(row)) or self.match(method, path) or named.default
        return EndpointName(name, named.default, named.inferred and name == named.default)

    def _infer(self, method: str, path: str) -> str:
        route = infer_route(path)
        return self._learned.match(method, route) or f"{method} {route}"


def _is_route(name: str) -> bool:
    """Returns False for a GraphQL operation."""
    return name.partition(" ")[2].startswith("/")


def _known_path(row: Endpoint) -> str:
    """Returns the narrowest template that all of a stored endpoint's calls are known to fit."""
    path, default = (name.partition(" ")[2] for name in (row.name, row.default_name or row.name))
    return _overlap(split_path(default), split_path(path)) or default


def _overlap(one: Sequence[str], other: Sequence[str]) -> str | None:
    """Returns the narrower of each two segments, as a path, unless the two templates disagree."""
    if len(one) != len(other):
        return None
    segments = []
    for a, b in zip(one, other, strict=True):
        if a != b and "{" not in a and "{" not in b:
            return None
        segments.append(max(a, b, key=lambda text: ("{" not in text, len(PARAMETER.sub("", text)))))
    return "/" + "/".join(segments)


@transaction.atomic
def regroup(api: Api) -> None:
    """Points each stored endpoint at the endpoint that its calls have under the present routes."""
    Api.objects.select_for_update(no_key=True).get(pk=api.pk)  # the recorder takes this lock too
    namer = Namer(api)
    rows = {row.name: row for row in Endpoint.objects.filter(api=api).exclude(name=OTHER)}
    present = {row: namer.name_of_row(row) for row in rows.values()}
    in_use = {named.name for named in present.values()}
    moved = False
    for row, named in present.items():
        if named.name not in rows:
            rows[named.name] = Endpoint.objects.create(
                api=api,
                name=named.name,
                inferred=named.inferred,
                first_at=row.first_at,
                last_at=row.last_at,
            )
        # An endpoint that others point at stays, or it would take their calls along.
        target = None if row.name in in_use else rows[named.name].pk
        if row.belongs_to_id != target:
            Endpoint.objects.filter(pk=row.pk).update(belongs_to=target)
            moved = True
    if moved:
        mark_dirty(api)


@transaction.atomic
def replace_routes(api: Api, origin: Route.Origin, templates: Iterable[str]) -> None:
    """Replaces an API's routes of one origin, and regroups its endpoints."""
    Api.objects.select_for_update(no_key=True).get(pk=api.pk)
    api.routes.filter(origin=origin).delete()
    Route.objects.bulk_create(
        Route(api=api, origin=origin, template=template) for template in dict.fromkeys(templates)
    )
    regroup(api)


def templates_of(api: Api, origin: Route.Origin) -> list[str]:
    return list(api.routes.filter(origin=origin).order_by("pk").values_list("template", flat=True))


@transaction.atomic
def edit_routes(api: Api, origin: Route.Origin, templates: Sequence[str]) -> list[str]:
    """Replaces the rules or the description, and returns warnings of what that could not do."""
    before = Namer(api)
    with log_change(RouteList(api.slug, origin)):
        replace_routes(api, origin, templates)
    mark_dirty(api)
    after = Namer(api)
    usage = Usage.objects.filter(api=api, grain=DAY)
    calls = dict(usage.values_list("endpoint").annotate(Sum("calls")))
    stored = Endpoint.objects.filter(api=api).select_related("belongs_to").order_by("name")
    rows = [row for row in stored if row.pk in calls and _is_route(row.name)]
    doubts = _routes_in_doubt(rows, before, after)
    warnings = []
    for row in rows:
        held = count(calls[row.pk], "earlier call")
        if routes := doubts.get(row):
            warnings.append(
                f"{row.name} holds {held} that may include calls to {_listed(sorted(routes))}."
                f" Paths are not stored, so they all show under {(row.belongs_to or row).name}."
            )
        method, _, path = row.name.partition(" ")
        lost_its_route = before.match(method, path) and not after.match(method, path)
        if lost_its_route and row.default_name != row.name and not row.belongs_to:
            warnings.append(
                f"{row.name} keeps its {held}. Paths are not stored, so the names that they would"
                " have had without that route are not known."
            )
    if before.given != after.given:
        warnings += [
            f"{OTHER} keeps its {count(calls[row.pk], 'earlier call')}, which came past the cap on"
            " endpoints and may belong to any route."
            for row in stored
            if row.name == OTHER and row.pk in calls
        ]
    seen = [(row.name.partition(" ")[0], _known_path(row)) for row in rows]
    seen += [
        (name.partition(" ")[0], name.partition(" ")[2]) for name in set().union(*doubts.values())
    ]
    return [*_unmatched(origin, templates, bases_of(api), seen), *warnings]


def _unmatched(
    origin: Route.Origin,
    templates: Sequence[str],
    bases: tuple[str, ...],
    seen: list[tuple[str, str]],
) -> list[str]:
    """Returns a warning of the rules, or the whole description, that no seen endpoint fits."""

    def matches(*some: str) -> bool:
        routes = Routes([*some, *(without_base(template, bases) for template in some)])
        return any(routes.match(method, path) for method, path in seen)

    if origin == Route.Origin.OPENAPI:
        return (
            [f"The description {MATCHES_NOTHING}"] if templates and not matches(*templates) else []
        )
    rules = [rule for rule in templates if not matches(rule)]
    if len(rules) > 1:
        return [f"These rules match none of the endpoints seen so far: {_listed(rules)}."]
    return [f"The rule {rule} {MATCHES_NOTHING}" for rule in rules]


def _routes_in_doubt(rows: list[Endpoint], before: Namer, after: Namer) -> dict[Endpoint, set[str]]:
    """Returns, for each stored endpoint, the other routes that some of its calls may now have."""
    routes = [
        (method.strip(), split_path(path))
        for template in after.given
        for method, _, path in [without_base(template, after.bases).partition("/")]
    ]
    doubts = defaultdict(set)
    for row in rows:
        method, known = row.name.partition(" ")[0], _known_path(row)
        if "{" not in known:
            continue
        was, shown = before.name_of_row(row), (row.belongs_to or row).name
        fits = Routes([known])
        for path in _sample_paths(known, [route for m, route in routes if m in ("", method)]):
            if not fits.match(method, path):
                continue
            then, now = before.name_of_path(method, path), after.name_of_path(method, path)
            same_row = then.name == was.name and row.default_name in ("", then.default)
            if (same_row or then.name == row.name) and now.name not in (then.name, shown):
                doubts[row].add(now.name)
    return doubts


def _sample_paths(template: str, routes: list[list[str]]) -> Iterator[str]:
    """Yields a path of each route that may fit the template too."""
    segments = split_path(template)
    for route in routes:
        spans = "+}" in template
        if path := _overlap(route, segments) or (spans and "/" + "/".join(route)):
            yield PARAMETER.sub(SAMPLE_ID, path)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more


def read_description(api: Api, content: bytes) -> list[str]:
    """Returns an OpenAPI description's routes without the API's base path. Raises ValueError."""
    bases = bases_of(api)
    return list(dict.fromkeys(without_base(template, bases) for template in read_openapi(content)))


class RulesForm(forms.Form):
    """An API's route rules, one to a line."""

    rules = forms.CharField(
        required=False,
        widget=forms.Textarea(
            {"rows": 4, "placeholder": "GET /teams/{team}/members", "spellcheck": "false"}
        ),
        help_text="One a line. A rule with no method names every method's calls.",
    )

    def __init__(self, data: Any, api: Api) -> None:
        super().__init__(data, initial={"rules": "\n".join(templates_of(api, Route.Origin.RULE))})

    def clean_rules(self) -> list[str]:
        lines = self.cleaned_data["rules"].splitlines()
        if len(lines) > MAX_RULES:
            raise forms.ValidationError(f"An API has at most {MAX_RULES} rules.")
        try:
            return parse_templates(lines, "Line")
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None
