"""Room for more calls, from recorded responses to the answer."""

import re
from math import inf

import pytest
from django.core.management import call_command
from hypothesis import given
from hypothesis import strategies as st

from dashboard.api.room import room_for
from dashboard.models import Account, Api, Coverage
from dashboard.quotas.supply import Supply, first_batches, joint_wait_s
from tests.support.alerts import DAY, HOUR, MINUTE
from tests.support.recording import T0, add_api, call, declare, gauges, quota_headers, record

NOW = T0 + 30 * MINUTE
RESET = T0 + HOUR
GITHUB = "github", "https://api.github.com"


def watched(*provider, until=T0 + 40 * DAY):
    api = add_api(*provider)
    Coverage.objects.create(api=api, sender="proxy", start=T0 - 40 * DAY, end=until)
    return api


def ask(api, calls, within_s=0, now=NOW, **names):
    """The answer, and in how many seconds there is room."""
    gauges(api, now)
    found = room_for(api, calls, now + within_s, {k: [v] for k, v in names.items()}, now)
    return found.answer, found.room_at and round(found.room_at - now)


def reason(api, calls, now=NOW):
    return room_for(api, calls, now, {}, now).reason.replace("\xa0", " ")


def github(api, at, left, path="/user", size=5000, reset=RESET, resource="core", **more):
    headers = quota_headers(size, left, reset, resource=resource)
    return call(api, path, 200, headers, at=at, **more)


def spend(api, calls, first=5000, **more):
    """Evenly, over the half hour before NOW."""
    made = (github(api, T0 + n * 1800 / calls, first - 1 - n, **more) for n in range(calls))
    record(api, *made, now=NOW)


def test_windows_that_reset_before_the_deadline_count(db):
    api = watched(*GITHUB)
    spend(api, 100, client="job")
    assert ask(api, 4900, client="job") == ("yes", 0)
    assert ask(api, 4901, client="job") == ("no", 1800)
    assert ask(api, 9900, 1800, client="job") == ("yes", 1800)
    assert ask(api, 9901, HOUR, client="job") == ("no", 1800 + HOUR)


def test_other_clients_keep_what_their_pace_needs(db):
    api = watched(*GITHUB)
    spend(api, 600, client="web")
    # 4,400 are left. Web takes 600 by the reset at its latest pace, and 300 at the last hour's.
    assert [ask(api, calls)[0] for calls in (3750, 4000, 4150)] == ["yes", "unknown", "no"]
    assert reason(api, 4150).startswith("core for credential")
    assert "4,400 calls left and resets in 30 min; other callers spend up to 1,2" in reason(api, 1)


def test_each_account_and_each_endpoint_has_its_own_answer(db):
    api = watched(*GITHUB)
    search = {"path": "/search/code", "size": 10, "reset": NOW + 40, "resource": "search"}
    record(
        api,
        github(api, NOW - 20, 4999, client="job"),
        github(api, NOW - 19, 9, client="job", **search),
        github(api, NOW - 18, 59, size=60, client="tiny", token="B"),
        now=NOW,
    )
    Account.objects.filter(pk=Account.objects.earliest("first_at").pk).update(label="main")
    assert ask(api, 100)[0] == ask(api, 100, client="job")[0] == "unknown"
    assert reason(api, 100).endswith("name the client, account or endpoint.")
    assert ask(api, 100, account="main", endpoint="GET /user") == ("yes", 0)
    assert ask(api, 15, client="job", endpoint="GET /search/code") == ("no", 40)
    assert ask(api, 100, client="tiny") == ("no", 1800)
    assert ask(api, 6000)[0] == "no"
    assert ask(api, 1, client="nobody") == ("unknown", None)


def test_the_tightest_of_several_quotas_decides_in_its_own_unit(db):
    api = watched("openai", "https://api.openai.com/v1")

    def chat(client, tokens, left):
        figures = {"limit-requests": 500, "remaining-requests": 499, "reset-requests": "120ms"}
        figures |= {"limit-tokens": 60000, "remaining-tokens": left}
        figures |= {"reset-tokens": f"{(60000 - left) // 1000}s"}
        headers = quota_headers(None, None, **figures) | {"content-type": "application/json"}
        usage = {"prompt_tokens": tokens - 1, "completion_tokens": 1, "total_tokens": tokens}
        sent = {"method": "POST", "request_body": {"model": "gpt-4o"}, "client": client}
        return call(api, "/chat/completions", 200, headers, {"usage": usage}, at=NOW - 600, **sent)

    record(api, chat("job", 2000, 58000), now=NOW)
    assert ask(api, 30, client="job") == ("yes", 0)
    # The bucket is full again, and regains 1,000 tokens a second.
    assert ask(api, 90, 100, client="job") == ("no", 120)
    assert ask(api, 90, 125, client="job") == ("yes", 120)


def test_points_of_unknown_cost_give_no_answer(db):
    api = watched(*GITHUB)
    sent = {"method": "POST", "request_body": {"query": "{ viewer { login } }"}}
    record(api, github(api, NOW - 5, 4000, "/graphql", resource="graphql", **sent), now=NOW)
    assert ask(api, 10) == ("unknown", None)
    assert "what such a call costs is not known" in reason(api, 10)


@pytest.mark.parametrize(
    ("until", "now", "expected"),
    [
        pytest.param(RESET + DAY, RESET + HOUR, ("yes", 0), id="it has reset with no call since"),
        pytest.param(NOW, RESET + HOUR, ("unknown", HOUR), id="nothing has collected since"),
        pytest.param(NOW, NOW + 600, ("unknown", 1200), id="not since the reading either"),
    ],
)
def test_an_old_reading_holds_only_while_calls_are_being_recorded(db, until, now, expected):
    api = watched(*GITHUB, until=until)
    spend(api, 10, client="job")
    assert ask(api, 1000, now=now, client="job") == expected


def test_a_quota_that_unrecorded_callers_spend_is_not_taken_as_unused(db):
    api = watched(*GITHUB)
    made = (github(api, T0 + n * 60, 4999 - n - 50 * (n // 2), client="job") for n in range(30))
    record(api, *made, now=NOW)
    assert ask(api, 4000, client="job")[0] != "yes"  # 4,270 are left
    assert ask(api, 10, now=RESET + HOUR, client="job")[0] == "unknown"


def test_a_declared_window_slides(db):
    api = watched()
    declare(api, 10, "hour", NOW)
    made = (call(api, at=at, client="job") for at in [NOW - 3000] * 4 + [NOW - 60] * 5)
    record(api, *made, now=NOW)
    assert ask(api, 1, client="job") == ("yes", 0)
    assert ask(api, 5, client="job") == ("no", 600)
    assert ask(api, 15, HOUR, client="job") == ("no", 600 + HOUR)
    assert ask(api, 10, now=NOW + 5 * HOUR, client="job") == ("yes", 0)


class Limiter:
    """Allows 10 calls a minute, and records each. Only a fixed window reports itself."""

    def __init__(self, api, slides):
        self.api, self.slides, self.leaving = api, slides, []

    def send(self, calls, at):
        made = []
        for _ in range(calls):
            self.leaving = [one for one in self.leaving if one > at]
            assert len(self.leaving) < 10, "a call was refused"
            self.leaving.append(at + 60 if self.slides else at // 60 * 60 + 60)
            said = quota_headers("10;w=60", 10 - len(self.leaving), int(self.leaving[-1]))
            made.append(call(self.api, headers={} if self.slides else said, at=at, client="job"))
        record(self.api, *made, now=at)


@pytest.mark.parametrize("slides", [False, True])
@pytest.mark.parametrize("calls", [12, 27])
def test_a_caller_who_follows_a_yes_is_not_refused_and_is_done_in_time(db, slides, calls):
    api = watched()
    if slides:
        declare(api, 10, "minute", NOW)
    limiter, now, deadline = Limiter(api, slides), NOW + 20.7, NOW + 4 * MINUTE
    limiter.send(4, NOW + 1)
    limiter.send(3, NOW + 9)
    while calls:
        gauges(api, now)
        found = room_for(api, calls, deadline, {"client": ["job"]}, now)
        assert found.answer == "yes"
        plan = re.search(r"room for (\w+) of the calls now\D+(\d+)\ss\D+(\d+)", found.reason)
        at_once, wait_s, more = (
            (int(one.replace("none", "0")) for one in plan.groups()) if plan else (calls, 0, 0)
        )
        limiter.send(at_once, now)
        limiter.send(more, now := now + wait_s)
        calls -= at_once + more
        assert bool(calls) == ("Ask again" in found.reason)
        now += 1
    assert now <= deadline


def test_an_unknown_says_why_when_the_next_reset_is_not_known(db):
    api = watched()
    record(api, call(api, headers=quota_headers(30, 20, NOW - 5), at=NOW - 50), now=NOW)
    gauges(api, NOW)
    found = room_for(api, 45, NOW + 90, {"client": ["app"]}, NOW)
    assert found.answer == "unknown"
    assert found.reason.endswith("since it reset. It is not known when it next resets.")


def test_room_that_a_shorter_limit_keeps_out_of_reach_does_not_count(db):
    api = watched(*GITHUB)
    record(api, github(api, NOW - 600, 99, size=100, reset=NOW + 90, client="job"), now=NOW)
    declare(api, 10, "minute", NOW)
    # Only 20 of the 99 can be made before the reset, and the next hour has just 100 more.
    assert ask(api, 120, 20 * MINUTE, client="job")[0] == "yes"
    answer, wait_s = ask(api, 150, 20 * MINUTE, client="job")
    assert (answer, wait_s > HOUR) == ("unknown", True)


def test_a_refusal_outranks_the_room_that_a_quota_shows(db):
    api = watched(*GITHUB)
    spend(api, 10)
    body = {"message": "You have exceeded a secondary rate limit."}
    headers = {"retry-after": "60", "content-type": "application/json"}
    record(api, call(api, "/user", 403, headers, body, at=NOW - 1), now=NOW)
    assert ask(api, 1, 30) == ("no", None)
    assert "is refusing calls, and resets in 59 s" in reason(api, 1)
    assert ask(api, 1, 90)[0] == "unknown"  # that limit's size is not known


def test_waiting_does_not_help_with_no_credit(db):
    api = watched("openai", "https://api.openai.com/v1")
    body = {"error": {"code": "insufficient_quota", "message": "No credit."}}
    refused = call(api, "/models", 429, {"content-type": "application/json"}, body, at=NOW - 1)
    record(api, refused, now=NOW)
    assert ask(api, 1, 7 * DAY) == ("no", None)


def test_what_is_not_watched_is_unknown(db):
    api = watched()
    record(api, call(api, at=NOW - 1), now=NOW)
    assert ask(api, 1) == ("unknown", None)
    assert reason(api, 1).startswith("No quota is known for GET /items.")
    declare(api, 1000, "hour", NOW)
    assert ask(api, 1) == ("yes", 0)
    Api.objects.update(unwatched_at=NOW)
    assert ask(api, 1) == ("unknown", None)


@pytest.mark.parametrize(
    ("options", "status", "line"),
    [
        ("api --room 4990 --client job", 0, "OK - yes: core for"),
        ("api --room 6000 --before 10min", 2, "CRITICAL - no: core for"),
        ("api --room 6000 --before 2027-03-01T11:00Z", 0, "OK - yes"),
        ("api --room 1 --before soon", 3, "UNKNOWN - --before: Give"),
        ("--room 1", 3, "UNKNOWN - Give an API"),
    ],
)
def test_the_check_exits_by_the_answer(db, monkeypatch, capsys, options, status, line):
    monkeypatch.setattr("time.time", lambda: NOW)
    spend(watched(*GITHUB), 10, client="job")
    with pytest.raises(SystemExit) as leaving:
        call_command("status", "--check", *options.split())
    assert leaving.value.code == status
    assert capsys.readouterr().out.startswith(f"QUOTAMARK {line}")


WINDOWS = st.tuples(
    st.integers(1, 12), st.sampled_from([5, 10, 30]), st.lists(st.integers(1, 5)), st.booleans()
)


@given(windows=st.lists(WINDOWS, min_size=1, max_size=3), calls=st.integers(1, 40))
def test_a_caller_who_takes_all_room_at_once_is_done_in_time(windows, calls):
    """A window is a size, a length, when earlier calls leave it, and whether it slides."""
    supplies, held = [], []
    for size, length, spent, slides in windows:
        held.append(sorted(spent[:size]) if slides else [4] * len(spent[:size]))
        leaving = (*((at, 1) for at in held[-1]), (length, inf)) if slides else ()
        left = size - len(held[-1])
        supplies.append(
            Supply(size=size, left=left, window_s=length, reset_in_s=4, leaving=leaving)
        )
    second, made, sent = -1, 0, []
    while made < calls:
        second += 1
        held = [[at for at in own if at > second] for own in held]
        more = min(size - len(own) for (size, *_), own in zip(windows, held, strict=True))
        made += more
        sent.append(more)
        for (_, length, _, slides), own in zip(windows, held, strict=True):
            own += [second + length - (0 if slides else (second - 4) % length)] * more
    at_best = max(one.wait_s(calls, 1) for one in supplies)
    at_worst = joint_wait_s(calls, [(one, 1) for one in supplies])
    assert at_best <= second <= at_worst
    assert len(windows) > 1 or at_best == at_worst
    if at_worst:
        at_once, wait_s, later = first_batches(calls, [(one, 1) for one in supplies])
        assert at_once == sent[0]
        assert 0 < later <= min(sum(sent[1 : int(wait_s) + 1]), *(one.size for one in supplies))
