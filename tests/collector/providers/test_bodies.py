import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.exchange import Body
from collector.providers.shared.bodies import parse_json
from tests.cases import read

DECOY = '"}]},"errors":[{"message":"Daily limit exceeded"}],"complexity":{"after":1},"model":"x\\'
ROWS = [{"name": DECOY, "errors": [{"message": "Daily limit exceeded"}], "model": "x"}] * 1500
COMPLEXITY = {"complexity": {"query": 5, "after": 9000, "reset_in_x_seconds": 44}}
ERRORS = {"errors": [{"message": "Minute rate limit exceeded"}]}


def monday(body):
    return read("https://api.monday.com/v2", body=body, method="POST", provider="monday")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("bulk", [ROWS, DECOY * 2000], ids=["rows", "one string"])
class TestLongBody:
    def test_users_text_is_not_read(self, bulk, indent):
        call = monday(json.dumps({"data": {"items": bulk}}, indent=indent))
        assert (call.failure, call.readings) == (None, ())

    def test_complexity_is_found_at_either_end(self, bulk, indent):
        for data in (COMPLEXITY | {"items": bulk}, {"items": bulk} | COMPLEXITY):
            call = monday(json.dumps({"data": data, "extensions": {"a": 1}}, indent=indent))
            assert (call.readings[0].remaining, call.cost, call.weight) == (9000, 5, 1)

    def test_errors_are_found_at_either_end(self, bulk, indent):
        data = {"data": {"items": bulk}}
        for body in (ERRORS | data, data | ERRORS):
            assert monday(json.dumps(body, indent=indent)).failure.kind == "requests"

    def test_shopifys_quota_is_found_at_the_end(self, bulk, indent):
        cost = {"throttleStatus": {"maximumAvailable": 1000, "currentlyAvailable": 498}}
        body = json.dumps({"data": {"a": bulk}, "extensions": {"cost": cost}}, indent=indent)
        call = read("https://a.test/graphql.json", body=body, method="POST", provider="shopify")
        assert call.readings[0].remaining == 498

    def test_the_model_is_found_at_either_end(self, bulk, indent):
        for body in ({"model": "m-1", "messages": bulk}, {"messages": bulk, "model": "m-1"}):
            call = read(
                headers={"x-ratelimit-remaining-tokens": "5"},
                request_body=json.dumps(body, indent=indent),
                provider="openai",
            )
            assert call.readings[0].scope == "m-1"


def test_a_number_that_was_cut_is_not_read():
    assert monday('{"data":{"complexity":{"query":5,"after":90').readings == ()


text = st.text('ab"\\{}[],: é', max_size=8)
values = st.recursive(
    st.none() | st.integers() | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(values, values, values, st.data())
def test_wherever_the_middle_is_cut_the_ends_are_read_whole(first, middle, last, data):
    start, end = f'{{"first":{json.dumps(first)},"middle":', f',"last":{json.dumps(last)}}}'
    inner = json.dumps([middle, middle])
    cuts = st.integers(1, len(inner) - 1)
    head, tail = start + inner[: data.draw(cuts)], inner[data.draw(cuts) :] + end
    document = parse_json(Body(head.encode(), tail.encode()))
    assert (document["first"], document["last"]) == (first, last)
    assert set(document) <= {"first", "middle", "last"}
