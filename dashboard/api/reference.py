"""The JSON API's documentation page, drawn from its OpenAPI description."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.html import escape
from django.utils.safestring import SafeString
from django.views.decorators.http import require_safe

from dashboard.api.views import api
from dashboard.installation import site_url
from dashboard.users.keys import example_call

JsonSchema = Mapping[str, Any]


@login_not_required
@require_safe
def reference(request: HttpRequest) -> HttpResponse:
    description = api.get_openapi_schema()
    models = description["components"]["schemas"]
    operations = [
        {
            "name": get["operationId"],
            "path": path,
            "description": _with_code(get["description"]),
            "is_list": result.get("type") == "array",
            "tables": [
                [
                    _row(one["name"], one["schema"], models, one["required"])
                    for one in get["parameters"]
                ],
                list(_fields(result, models)),
            ],
        }
        for path, methods in description["paths"].items()
        for get in [methods["get"]]
        for result in [get["responses"][200]["content"]["application/json"]["schema"]]
    ]
    context = {"operations": operations, "example": example_call(site_url(request))}
    return render(request, "api/reference.html", context)


def _choices(schema: JsonSchema, models: JsonSchema) -> list[JsonSchema]:
    """Returns the schemas that a value may have, with references followed."""
    return [
        models[one["$ref"].rpartition("/")[2]] if "$ref" in one else one
        for one in schema.get("anyOf", [schema])
    ]


def _fields(schema: JsonSchema, models: JsonSchema, prefix: str = "") -> Iterator[dict[str, Any]]:
    """Yields a row for each field of an object or of a list's objects, nested ones too."""
    for one in _choices(schema.get("items", schema), models):
        for name, field in one.get("properties", {}).items():
            yield _row(prefix + name, field, models)
            yield from _fields(field, models, f"{prefix}{name}{'[]' * ('items' in field)}.")


def _row(
    name: str, schema: JsonSchema, models: JsonSchema, required: bool = False
) -> dict[str, Any]:
    choices = _choices(schema, models)
    return {
        "name": name,
        "required": required,
        "types": [one.get("format") or one["type"] for one in choices],
        "values": [value for one in choices for value in one.get("enum", ())],
        "description": _with_code(schema.get("description", "")),
        "default": schema.get("default"),
    }


def _with_code(markdown: str) -> SafeString:
    return SafeString(re.sub(r"`(.+?)`", r"<code>\1</code>", escape(markdown)))
