"""Each figure in docs/limits.md is the code's own."""

import re
from pkgutil import resolve_name

from tests.support.needs import ROOT

UNITS = {"KB": 1024, "MB": 1024**2, "GB": 1024**3, "days": 86_400}
SOURCES = {
    "collector.sources.proxy": {
        "A request's URL and headers": "headers:MAX_HEADERS_BYTES headers:MAX_HEADER_LINES",
        "A response's headers": "headers:MAX_HEADERS_BYTES headers:MAX_HEADER_LINES",
        "Interim responses at once": "relay:MAX_INTERIM_RESPONSES",
        "Layers of percent-encoding in a path": "routing:MAX_DECODINGS",
        "Connecting to the API, with TLS": "upstream:CONNECT_TIMEOUT_S",
        "An idle connection": "upstream:API_IDLE_S server:CALLER_IDLE_S",
        "Origins whose connections are kept": "upstream:MAX_POOLS",
        "Open files, of which a call in flight takes up to three": "server:MAX_OPEN_FILES",
        "Calls in flight after SIGTERM": "server:SHUTDOWN_GRACE_S",
    },
    "collector.providers.shared": {
        "JSON whose middle was skipped": "bodies:MAX_CUT_DEPTH bodies:MAX_CUT_MEMBERS",
        "Errors in a body": "errors:MAX_ERRORS errors:MAX_DEPTH",
        "An error in XML, HTML or plain text": "errors:MAX_PAGE_BYTES",
        "Headers searched for quotas": "general:MAX_HEADERS",
        "A `RateLimit` header": "ietf:MAX_FIELD_CHARS",
        "A stated wait or reset": "values:MAX_WAIT_S",
        "A quota's or account's name": "values:MAX_NAME_CHARS",
    },
    "collector.reading": {
        "Readings of a call": "calls:MAX_READINGS",
        "A GraphQL endpoint's name": "operations:MAX_FIELDS operations:MAX_OPERATION_CHARS",
        "A path": "paths:MAX_PATH_CHARS",
        "A client's name": "clients:MAX_CLIENT_CHARS",
        "An error's code and message": "failures:MAX_CODE_CHARS failures:MAX_MESSAGE_CHARS",
        "Headers kept of a failed call": "failures:MAX_KEPT_HEADERS failures:MAX_HEADER_CHARS",
    },
    "collector.sources": {
        "Calls that `run` remembers, to match a hook's report of them": (
            "run.reporting:MAX_REMEMBERED_CALLS"
        ),
        "A hook's batch or an OTLP export, as sent and unzipped": "payload:MAX_BYTES",
        "Calls or spans in one": "payload:MAX_ITEMS",
        "Values in its JSON, or attributes in its protobuf": "payload:MAX_VALUES",
        "A span in protobuf": "otlp:MAX_SPAN_BYTES",
        "Nesting in its JSON": "payload:MAX_NESTING",
        "Hosts and APIs that a batch lists": "hook_batches:MAX_HOSTS hook_batches:MAX_APIS",
        "Libraries that a batch says its hook cannot watch": "hook_batches:MAX_LIBRARIES",
        "Headers of a call in a batch": "arrival:MAX_HEADERS",
    },
    "collector.sources.poller": {
        "A poll's call": "fetching:TIMEOUT_S fetching:MAX_REDIRECTS fetching:MAX_BODY_BYTES",
    },
    "collector": {
        "A body, as read": "exchange:MAX_HEAD_BYTES exchange:MAX_TAIL_BYTES",
        "Decoding a body": "bodies:FREE_DECODED_BYTES bodies:MAX_GROWTH",
        "Codings of a body": "bodies:MAX_CODINGS",
        "Segments of an inferred route": "routes:MAX_SEGMENTS",
        "A route": "routes:MAX_TEMPLATE_CHARS",
        "A HAR entry": "sources.har:MAX_ENTRY_BYTES sources.har:MAX_ENTRY_VALUES",
        "Nesting in a HAR file": "sources.har:MAX_DEPTH",
        "A line of an access log": "sources.access_log:MAX_LINE_BYTES",
        "curl's output": "sources.curl:MAX_BYTES sources.curl:MAX_LINES",
        "Header lines of one response in curl's output": "sources.curl:MAX_HEADER_LINES",
    },
    "collector.spool": {
        "Calls waiting for the spool, behind one batch of as many": "outbox:MAX_WAITING_CALLS",
        "The spool (`QUOTAMARK_SPOOL_MB`)": "file:DEFAULT_SPOOL_MB",
        "A collector's shipment": "shipping:MAX_SHIPMENT_BYTES",
        "Batches in a shipment": "shipping:MAX_SHIPMENT_BATCHES",
    },
    "quotamark_hook": {
        "A model's usage, in a stream event of any size": "usage:MAX_USAGE_BYTES",
        "A GraphQL query": "describing.operations:MAX_QUERY_CHARS describing.operations:MAX_TOKENS",
        "Calls open in a hook": "reporter:MAX_OPEN_CALLS",
        "Calls waiting in a hook": "reporter:MAX_ENDED_BYTES sender:MAX_WAITING_BYTES",
        "A hook's wait for the end of a body": "watch:MAX_READING_S",
    },
    "dashboard.recording": {
        "Endpoints": "endpoints:ENDPOINTS.size",
        "Inferred endpoints that were never found, counted apart": "endpoints:NEVER_FOUND.size",
        "Clients": "callers:CLIENTS.size",
        "Models in a day": "model_usage:MAX_MODELS",
        "Accounts": "callers:ACCOUNTS.size",
        "Credentials remembered as an account's": "callers:KNOWN_CREDENTIALS.size",
        "Reported quotas": "placed:SERIES.size",
        "Limits that only refusals tell of": "placed:REFUSED_SERIES.size",
        "APIs that one imported file adds": "importer:MAX_NEW_APIS",
    },
    "dashboard.catalog": {
        "An OpenAPI description": "openapi:MAX_BYTES openapi:MAX_VALUES",
        "Nesting in a description": "openapi:MAX_DEPTH",
        "Values that its YAML aliases repeat": "openapi:MAX_ALIASED_VALUES",
        "Values that its routes lead through, by `$ref` too": "openapi:MAX_STEPS",
        "A chain of `$ref`": "openapi:MAX_REFERENCE_HOPS",
        "Servers and parameters in one list": "openapi:MAX_SERVERS openapi:MAX_PARAMETERS",
        "Routes of a description": "openapi:MAX_ROUTES",
    },
    "dashboard.quotas": {
        "Calls searched for credentials to join": "joining:MAX_CALLS joining:CALLS_AROUND",
        "Readings compared to join credentials": "joining:MAX_COMPARED",
        "Counts against published and declared limits": "counts:COUNTED_SERIES.size",
        "Calls measured at once, to tell what each cost": "falls:MAX_CALLS",
        "Calls compared at once, to tell endpoints' counters apart": "shared_counters:MAX_CALLS",
        "A call that holds a concurrency limit": "ledger:LONGEST_CALL_S",
    },
    "dashboard.capacity": {
        "A replay": "replay:MAX_CALLS",
        "An API's quotas in a replay": "replay:MAX_QUOTAS",
    },
    "dashboard": {
        "Proxy processes": "ops.listening:MAX_PROXIES",
        "An API's own rules": "catalog.routes:MAX_RULES",
        "An API's response rules": "catalog.response_rules:MAX_RESPONSE_RULES",
        "The configuration file": "ops.config.document:MAX_BYTES",
        "Parts of one key in it": "ops.config.document:MAX_KEY_PARTS",
        "Connections": "ops.web_server:MAX_CONNECTIONS",
        "A body with no key or sign-in": "ops.web_server:MAX_STRANGERS_BYTES",
        "A file that an admin uploads to import": "ops.web_server:MAX_HAR_BYTES",
        "APIs that hooks and spans add by themselves": "ingest.store:MAX_FOUND_APIS",
        "Rows on a page of the JSON API": "api.schemas:MAX_PAGE",
        "Calls read to judge an incident's clients": "incidents.attempts:MAX_CALLS",
        "An incident's note": "incidents.views:MAX_NOTE",
        "A poll's headers or body": "models.polls:MAX_TEXT_CHARS",
        "A channel's address or secret": "models.alerts:MAX_TYPED_CHARS",
        "A report's recipients": "reports.mailing:MAX_RECIPIENTS_CHARS",
        "A team's names and patterns": "catalog.teams:MAX_ENTRIES catalog.teams:MAX_ENTRY_CHARS",
        "Names in a report's filter": "reports.forms:MAX_NAMES",
        "Pages in a list of calls": "pages.calls:MAX_PAGE",
        "Single calls behind a quota's chart": "quotas.stacks:MAX_CALLS",
        "Calls or totals that are read to stack traffic by name": "pages.traffic:MOST_ROWS",
        "Layers of a chart": "usage.charts:MOST_LAYERS",
        "Rows in the chart of endpoints against their limits": "quotas.charts:SHARE_ROWS",
        "Words in a search": "ui.lists:MAX_WORDS",
        "Names in a filter or merge menu": "catalog.dimensions:MOST_CHOICES",
        "An API's quotas on one page": "pages.gauges:MOST_QUOTAS",
        "An API's warnings on one page": "pages.warnings:MOST_WARNINGS",
        "An API's alerts of one rule": "alerts.rules.finding:MAX_ALERTS",
        "An API's quotas in `/metrics`": "api.metrics:MAX_QUOTAS",
        "An API's clients in `/metrics`": "api.client_metrics:MAX_CLIENTS",
        "A question about room": "api.room:MAX_CALLS api.room:MAX_AHEAD_S",
        "Quotas or accounts that such a question spans": "api.room:MAX_QUOTAS",
        "Resets that are played through, where several quotas hold calls back": (
            "quotas.supply:MAX_STEPS"
        ),
        "An MCP answer": "api.mcp_server:MAX_ANSWER_CHARS api.mcp_server:MAX_ITEMS"
        " api.mcp_server:MAX_TEXT_CHARS",
        "Rows of an HTML report": "reports.files:MAIN_LINES reports.files:OTHER_LINES",
        "Lines of gaps in a report's text": "reports.scope:GAP_LINES",
        "Hosts that the forward proxy tunnels to": "catalog.forward_proxy:MAX_TUNNEL_HOSTS",
        "Rows of an XLSX sheet": "reports.workbook:MAX_ROWS",
    },
    "django": {
        "A form, without its files": "conf:settings.DATA_UPLOAD_MAX_MEMORY_SIZE"
        " conf:settings.DATA_UPLOAD_MAX_NUMBER_FIELDS",
        "Failed sign-ins, by name and address": "conf:settings.AXES_FAILURE_LIMIT",
    },
}


def stated(cell):
    found = re.findall(r"(\d[\d,.]*) ?(\w*)", cell)
    return [float(figure.replace(",", "")) * UNITS.get(unit, 1) for figure, unit in found]


def coded(package, name):
    return resolve_name(f"{package}.{name}") * (UNITS["MB"] if name.endswith("_MB") else 1)


def test_the_page_gives_the_codes_figures():
    page = (ROOT / "docs/limits.md").read_text("utf-8")
    rows = re.findall(r"^\| (?!What )(.+?) \| (.+?) \|", page, re.MULTILINE)
    assert {what: stated(limit) for what, limit in rows} == {
        what: [coded(package, name) for name in names.split()]
        for package, sources in SOURCES.items()
        for what, names in sources.items()
    }
