import json

import pytest

from dashboard.demo.copera import MISSING_ID, CoperaStandIn
from dashboard.demo.stand_in import Request

NOW = 1_800_000_000.0
ID = "66abc123def456789012abcd"
TABLE = f"/board/{ID}/table/{ID}"
BOARDS = "GET /board/list-boards"


def call(copera, line=BOARDS, after_s=0, authorization="Bearer cp_pat_a"):
    method, path = line.split()
    return copera.answer(Request(method, "/public/v1" + path, authorization), NOW + after_s)


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        (BOARDS, 50),
        (f"GET {TABLE}/rows?page=2", 50),
        (f"POST {TABLE}/row", 30),
        (f"GET {TABLE}/row/{ID}", 50),
        (f"PATCH {TABLE}/row/{ID}", 30),
        (f"POST {TABLE}/row/{ID}/md", 20),
        (f"POST {TABLE}/export", 10),
        ("GET /docs/tree", 30),
        ("GET /docs/search", 50),
        ("GET /search", 60),
        ("GET /notifications/", 50),
        (f"DELETE /notifications/{ID}", 60),
        ("GET /bookings/any-uid", 50),
        ("GET /workspace/info", 30),
        (f"POST /chat/channel/{ID}/send-message", 100),
    ],
)
def test_a_route_takes_its_published_number_of_calls(line, limit):
    copera = CoperaStandIn()
    responses = [call(copera, line) for _ in range(limit + 1)]
    assert [response.status for response in responses] == [200] * limit + [429]
    assert responses[0].headers["x-ratelimit-limit"] == str(limit)
    assert responses[0].headers["x-ratelimit-remaining"] == str(limit - 1)
    assert (copera.counts.accepted, copera.counts.refused) == (limit, 1)


def test_a_refusal_states_a_wait_that_is_just_enough():
    copera = CoperaStandIn(sizes={BOARDS: 1})
    call(copera)
    refusal = call(copera, after_s=33.5)
    assert json.loads(refusal.body) == {
        "statusCode": 429,
        "error": "Too Many Requests",
        "message": "Too many requests, please try again later",
        "retryAfter": 27,
    }
    assert refusal.headers["retry-after"] == "27"
    assert call(copera, after_s=33.5 + 26).status == 429
    assert call(copera, after_s=33.5 + 27).status == 200


def test_a_counter_belongs_to_a_token_method_and_route():
    copera = CoperaStandIn(sizes={"GET /docs/{docId}": 1})
    call(copera, f"GET /docs/{ID}")
    assert call(copera, f"GET /docs/{ID[::-1]}").status == 429
    assert call(copera, f"GET /docs/{ID}", authorization="Bearer cp_pat_b").status == 200
    assert call(copera, f"PATCH /docs/{ID}").status == 200
    assert call(copera, "GET /docs/tree").status == 200


@pytest.mark.parametrize(("sliding", "last"), [(True, 429), (False, 200)])
def test_only_a_fixed_window_gives_everything_back_at_once(sliding, last):
    copera = CoperaStandIn(sliding=sliding, sizes={BOARDS: 2})
    statuses = [call(copera, after_s=after_s).status for after_s in (0, 50, 59, 60, 61)]
    assert statuses == [200, 200, 429, 200, last]


@pytest.mark.parametrize(
    ("unit", "reset"),
    [
        ("seconds", "45"),
        ("milliseconds", "45000"),
        ("epoch seconds", "1800000060"),
        ("epoch milliseconds", "1800000060000"),
    ],
)
def test_the_reset_comes_in_the_chosen_unit(unit, reset):
    copera = CoperaStandIn(reset_unit=unit)
    call(copera)
    assert call(copera, after_s=15).headers["x-ratelimit-reset"] == reset


@pytest.mark.parametrize(
    ("line", "authorization", "status"),
    [
        (BOARDS, "", 401),
        (BOARDS, "Bearer other", 401),
        (BOARDS, "Bearer cp_pat_revoked", 401),
        ("GET /nothing", "Bearer cp_pat_a", 404),
        ("PUT /search", "Bearer cp_pat_a", 404),
        (f"GET /docs/{MISSING_ID}", "Bearer cp_pat_a", 404),
        ("GET /docs/12", "Bearer cp_pat_a", 400),
    ],
)
def test_other_failures_are_errors(line, authorization, status):
    copera = CoperaStandIn()
    copera.revoked.add("cp_pat_revoked")
    response = call(copera, line, authorization=authorization)
    assert response.status == status
    assert list(json.loads(response.body)) == ["statusCode", "error", "message"]
    assert (copera.counts.errors, copera.counts.refused) == (1, 0)


def test_an_outage_ends():
    copera = CoperaStandIn()
    copera.outages.append((NOW + 1, NOW + 2))
    assert [call(copera, after_s=after_s).status for after_s in range(3)] == [200, 503, 200]


def test_a_size_for_no_endpoint_is_named():
    with pytest.raises(ValueError, match="GET /boards"):
        CoperaStandIn(sizes={"GET /boards": 1})
