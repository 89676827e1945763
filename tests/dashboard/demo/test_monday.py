import json

import http_sf
import pytest

from dashboard.demo.monday import MondayStandIn
from dashboard.demo.stand_in import Request

MIDNIGHT = 1_799_971_200.0  # 2027-01-15, UTC
ME = "{ me { id } }"  # 20 points
COMPLEXITY = "complexity { before query after reset_in_x_seconds }"


def call(monday, query=ME, after_s=0, token="a", address="127.0.0.1", **body):
    content = json.dumps({"query": query, **body}).encode()
    return monday.answer(Request("POST", "/v2", token, content, address), MIDNIGHT + after_s)


def error_of(response):
    return json.loads(response.body)["errors"][0]["extensions"]


def data_of(response):
    return json.loads(response.body)["data"]


@pytest.mark.parametrize(
    ("sizes", "kind", "code", "wait_s"),
    [
        ({"complexity": 50}, "complexity", "COMPLEXITY_BUDGET_EXHAUSTED", 58),
        ({"daily": 2}, "daily", "DAILY_LIMIT_EXCEEDED", 86_398),
        ({"minute": 2}, "requests", "MINUTE_RATE_LIMIT_EXCEEDED", 58),
        ({"concurrency": 2}, "concurrency", "maxConcurrencyExceeded", 15),
        ({"ip": 2}, "ip", "IP_RATE_LIMIT_EXCEEDED", 8),
    ],
)
def test_each_limit_refuses_until_its_wait_is_over(sizes, kind, code, wait_s):
    monday = MondayStandIn(sizes=sizes, latency_s=5)
    responses = [call(monday, after_s=after_s) for after_s in range(3)]
    assert [response.status for response in responses] == [200, 200, 429]
    error = error_of(responses[2])
    assert (error["code"], error["retry_in_seconds"]) == (code, wait_s)
    assert call(monday, after_s=2 + wait_s).status == 200
    assert (monday.counts.accepted, monday.counts.refused_by_kind) == (3, {kind: 1})


@pytest.mark.parametrize(
    ("plan", "minute", "concurrency", "complexity"),
    [
        ("free", 1_000, 40, 1_000_000),
        ("standard", 1_000, 40, 10_000_000),
        ("pro", 2_500, 100, 10_000_000),
        ("enterprise", 5_000, 250, 10_000_000),
    ],
)
def test_headers_give_the_plan_and_what_is_left(plan, minute, concurrency, complexity):
    headers = call(MondayStandIn(plan)).headers
    policy = dict(http_sf.parse(headers["ratelimit-policy"].encode(), tltype="list"))
    assert [limit["q"] for limit in policy.values()] == [minute, concurrency, complexity]
    assert dict(http_sf.parse(headers["ratelimit"].encode(), tltype="list")) == {
        "minuteRate": {"r": minute - 1},
        "concurrency": {"r": concurrency - 1},
        "complexityMinute": {"r": complexity - 20, "t": 60},
    }


@pytest.mark.parametrize(("plan", "status"), [("basic", 429), ("pro", 200), ("enterprise", 200)])
def test_the_daily_limit_is_soft_on_the_larger_plans(plan, status):
    monday = MondayStandIn(plan, sizes={"daily": 1})
    call(monday)
    assert call(monday).status == status


@pytest.mark.parametrize(
    ("query", "weight"),
    [
        (ME, 1),
        (f"{{ {COMPLEXITY} me {{ id }} }}", 1),
        (f"{{ {COMPLEXITY} }}", 0.1),
        ("{ users(limit: 200000) { id } }", 0.1),  # over the budget
        ("{ users(limit: 900000) { id } }", 0.1),  # too large
        ("mutation { create_item(board_id: 0) { id } }", 1),
        ("{ broken", 1),
    ],
)
def test_a_call_weighs_on_its_own_day(query, weight):
    monday = MondayStandIn(sizes={"complexity": 1_000_000})
    call(monday, query, after_s=-1)
    assert monday.used_today("a", MIDNIGHT - 1) == weight
    assert monday.used_today("a", MIDNIGHT) == 0


def test_only_the_ip_limit_spans_accounts():
    monday = MondayStandIn(sizes={"ip": 2, "daily": 1})
    assert [call(monday, token=token).status for token in "ab"] == [200, 200]
    assert error_of(call(monday, token="c"))["code"] == "IP_RATE_LIMIT_EXCEEDED"
    assert call(monday, token="c", address="127.0.0.2").status == 200


def test_a_query_too_large_gets_no_wait():
    response = call(MondayStandIn(sizes={"query": 19}))
    assert response.status == 200
    assert json.loads(response.body)["errors"] == [
        {
            "message": "Query has complexity of 20, which exceeds max complexity of 19",
            "extensions": {"code": "REQUEST_MAX_COMPLEXITY_EXCEEDED"},
        }
    ]


def test_the_complexity_field_follows_variables_fragments_and_aliases():
    monday = MondayStandIn(sizes={"complexity": 1_000})
    call(monday)
    query = f"""query Other {ME}
        query Mine($n: Int) {{ cost: {COMPLEXITY} users(limit: $n) {{ ...Person }} }}
        fragment Person on User {{ id name }}"""
    assert data_of(call(monday, query, 16, variables={"n": 3}, operationName="Mine")) == {
        "cost": {"before": 980, "query": 70, "after": 910, "reset_in_x_seconds": 44},
        "users": [{"id": "1", "name": "Sample"}],
    }


def test_platform_api_reports_each_day_in_whole_calls():
    monday = MondayStandIn()
    for after_s, query in [(-1, ME), (0, ME), (0, f"{{ {COMPLEXITY} }}")]:
        call(monday, query, after_s)
    query = "{ platform_api { daily_limit { total } daily_analytics { by_day { day usage } } } }"
    assert data_of(call(monday, query))["platform_api"] == {
        "daily_limit": {"total": 1_000},
        "daily_analytics": {
            "by_day": [{"day": "2027-01-14", "usage": 1}, {"day": "2027-01-15", "usage": 2}]
        },
    }


@pytest.mark.parametrize("token", ["", "revoked"])
def test_a_bad_token_is_an_error(token):
    monday = MondayStandIn()
    monday.revoked.add("revoked")
    response = call(monday, token=token)
    assert (response.status, error_of(response)["code"]) == (401, "NOT_AUTHENTICATED")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no GraphQL request"),
        (b'{"query": "\xff"}', "no GraphQL request"),
        (b'{"query": "{ broken"}', "Syntax Error"),
        (b'{"query": "query A { a } query B { b }"}', "which operation"),
        (b'{"query": "{ ...A }"}', "Unknown fragment A"),
        (b'{"query": "{ ...A } fragment A on Q { a { ...A } }"}', "200 selections"),
        pytest.param(b'{"query": "' + b"{a" * 900 + b'"}', "nested too deeply", id="deep"),
    ],
)
def test_a_bad_request_names_its_fault(content, cause):
    response = MondayStandIn().answer(Request("POST", "/v2", "a", content), MIDNIGHT)
    assert response.status == 400
    assert cause in json.loads(response.body)["errors"][0]["message"]
