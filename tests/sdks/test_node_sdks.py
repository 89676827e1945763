"""Real Node SDKs through the proxy, with only their base URL changed."""

import json


def test_octokit_which_follows_a_url_from_a_body_around_the_proxy(node, stand_in):
    def answer(api, request):
        path, _, page = request.target.partition("?page=")
        if path.endswith("/issues"):
            number = int(page or 1)
            issue = {"number": number, "comments_url": f"{api.url}/repos/o/r/issues/1/comments"}
            link = f'Link: <{api.url}/repositories/7/issues?page={number + 1}>; rel="next"'
            limits = ["X-RateLimit-Limit: 5000", f"X-RateLimit-Remaining: {5000 - number}"]
            return api.json([issue], *limits, *([link] if number < 3 else []))
        if path == "/repos/o/old":
            url = f"{api.url}/repositories/7"
            return api.json({"url": url}, f"Location: {url}", status="301 Moved Permanently")
        if path == "/graphql":
            return api.json({"data": {"viewer": {"login": "o"}}})
        return api.json(["a comment"] if path.endswith("/comments") else {"name": "r"})

    api = stand_in("github", answer)
    assert node("octokit.js", api.base_url) == {
        "issues": [1, 2, 3],
        "comments": ["a comment"],
        "moved": "r",
        "login": "o",
    }
    assert api.requests[3].target == "/repos/o/r/issues/1/comments"
    calls = api.calls(len(api.requests) - 1)
    assert [(call.path, call.status) for call in calls] == [
        ("/repos/o/r/issues", 200),
        ("/repositories/7/issues", 200),
        ("/repositories/7/issues", 200),
        ("/repos/o/old", 301),
        ("/repositories/7", 200),
        ("/graphql", 200),
    ]
    assert [call.readings[0].remaining for call in calls[:3]] == [4999, 4998, 4997]
    assert {call.client for call in calls} == {"job"}
    assert {request.header("authorization") for request in api.requests} == {"token ghp_test"}


def test_mondays_sdk(node, stand_in):
    def answer(api, request):
        sent = json.loads(request.body)
        if "Costly" in sent["query"]:
            extensions = {"code": "COMPLEXITY_BUDGET_EXHAUSTED", "retry_in_seconds": 12}
            error = {"message": "Complexity budget exhausted", "extensions": extensions}
            return api.json({"errors": [error]}, status="429 Too Many Requests")
        number = int((sent.get("variables") or {}).get("cursor", 1))
        items = [{"id": str(number), "url": f"{api.url}/boards/1/pulses/{number}"}]
        page = {"cursor": str(number + 1) if number < 3 else None, "items": items}
        data = {"boards": [{"items_page": page}]} if number == 1 else {"next_items_page": page}
        return api.json({"data": data})

    api = stand_in("monday", answer)
    assert node("monday.js", f"{api.base_url}/v2") == {
        "items": ["1", "2", "3"],
        "refusal": "COMPLEXITY_BUDGET_EXHAUSTED",
    }
    assert [request.target for request in api.requests] == ["/v2"] * 4
    calls = api.calls(4)
    names = [call.endpoint.split()[-1] for call in calls]
    assert names == ["FirstItems", "NextItems", "NextItems", "Costly"]
    assert (calls[-1].failure.kind, calls[-1].failure.wait_s) == ("complexity", 12)
