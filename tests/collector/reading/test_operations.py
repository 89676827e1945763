from urllib.parse import quote

import pytest

from collector.reading.operations import name_operation
from tests.cases import read

URL = "https://api.example.test/graphql"


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("query GetBoards($a: [ID!] = [1]) @cached { boards(ids: $a) { id } }", "query GetBoards"),
        ('mutation { create_item(name: "} users {", a: {b: 1}) { id } }', "mutation create_item"),
        ("{ users { id } boards { id } }", "query boards, users"),
        ("{ a: boards(ids: 1) { id } b: boards(ids: 2) { id } }", "query boards"),
        ("query { complexity { after } boards @include(if: true) { id } }", "query boards"),
        ("query { complexity { after } }", "query complexity"),
        ("# query Old\n{ me { ...Person } } fragment Person on User { name }", "query me"),
        ("fragment Top on Query { me { id } } { ...Top users { id } }", "query me, users"),
        ("{ ... on Query { me { id } } ... { users { ... on A { b } } } }", "query me, users"),
        ("{ a b c d e f g }", "query a, b, c, d, e, …"),
        ('mutation { create_item(name: "never ends', "mutation create_item"),
        ("{ a " * 20_000, "query a"),
        ("fragment A on B { c }", None),
        ("select * from boards", None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_name_of_a_query(query, name):
    assert name_operation(query) == name


@pytest.mark.parametrize(
    ("body", "media_type", "name"),
    [
        ({"query": "query A { a } mutation B { b }", "operationName": "B"}, "", "mutation B"),
        ({"operationName": "Saved", "extensions": {}}, "", "operation Saved"),
        ([{"query": "{ me { id } }"}, {"query": "{ users { id } }"}], "", "query me"),
        ({"query": 'mutation { add(text: "' + "é\\n" * 50_000 + '") { id } }'}, "", "mutation add"),
        ({"variables": {"query": "{ no }" * 50_000}, "query": "{ me { id } }"}, "", "query me"),
        ("{ me { id } }", "application/graphql", "query me"),
        ("query=" + quote("{ me { id } }"), "application/x-www-form-urlencoded", "query me"),
        (
            '--b\r\nContent-Disposition: form-data; name="query"\r\n\r\nmutation { up }\r\n--b--',
            "multipart/form-data; boundary=b",
            "mutation up",
        ),
        ({"query": 5}, "", None),
    ],
    ids=range(9),
)
def test_the_ways_to_send_a_query(body, media_type, name):
    headers = {"Content-Type": media_type}
    assert read(URL, method="POST", request_headers=headers, request_body=body).endpoint == name


def test_a_query_may_be_in_the_url():
    assert read(f"{URL}?query={quote('{ me { id } }')}").endpoint == "query me"


@pytest.mark.parametrize(
    ("query", "name"),
    [("query { me { id } }", "query me"), ("query tuning tips", None), ('{job="web"}', None)],
)
def test_elsewhere_only_plain_graphql_is_named(query, name):
    call = read("https://api.example.test/api", method="POST", request_body={"query": query})
    assert call.endpoint == name
