import io

import pytest

from collector.settings import ResponseRule, read_settings
from dashboard.catalog.response_rules import MAX_RESPONSE_RULES, ResponseRuleForm
from dashboard.installation import publish_settings
from dashboard.models import Change, FailedCall, StoredResponseRule
from dashboard.recording.importer import check_file, record_file
from tests.support.pages import markup
from tests.support.recording import T0, add_api, entry, har
from tests.support.team import person, signed_in

pytestmark = pytest.mark.django_db

PAGE = "/settings/apis/api"
RULE = {"name": "gateway", "status": "503"}


@pytest.fixture
def api():
    return add_api()


@pytest.fixture
def admin():
    return signed_in(person("admin", "admin"))


def test_a_rule_is_saved_replaced_and_removed(api, admin, settings):
    def published():
        return read_settings(settings.DATA_DIR).apis[0].rules

    admin.post(PAGE, RULE | {"form": "response-rule"})
    assert published() == (ResponseRule("gateway", status=503),)
    quota = {"name": "GATEWAY", "remaining_header": "X-Fuel:", "window": "hour"}
    admin.post(PAGE, quota | {"form": "response-rule", "replace": "on"})
    assert published() == (ResponseRule("gateway", remaining_header="x-fuel", window_s=3600),)
    assert "x-fuel" in markup(admin.get(PAGE))
    admin.post(f"/settings/response-rules/{StoredResponseRule.objects.get().pk}/remove")
    assert published() == ()
    changes = Change.objects.filter(thing="response rule gateway of api").order_by("pk")
    assert [change.action for change in changes] == ["added", "changed", "removed"]


def test_an_api_with_no_rules_is_published_with_no_new_field(api, settings):
    publish_settings()
    assert "rules" not in (settings.DATA_DIR / "collector.json").read_text()


def test_a_preview_shows_the_difference_and_stores_nothing(api, admin):
    sample = "HTTP/1.1 503 Busy\r\nRetry-After: 7\r\n\r\n&lt;b&gt;Easy"
    page = markup(admin.post(PAGE, RULE | {"form": "preview", "sample": sample}))
    before, _, after = page.partition("With this rule")
    assert "but not because of a limit" in before
    assert "Refused, with status 503" in after
    assert "Wait 7 s" in after
    assert "<b>Easy" not in page
    assert not StoredResponseRule.objects.exists()


def test_a_preview_of_something_else_says_what_to_paste(api, admin):
    page = markup(admin.post(PAGE, RULE | {"form": "preview", "sample": "{}"}))
    assert "Run curl with -i" in page


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, "Give a refusal’s status"),
        ({"status": "200"}, "every success would be a refusal"),
        ({"status": "99"}, "greater than or equal to 200"),
        ({"code": "slow down"}, "A code is one word"),
        ({"used_header": "x-used"}, "A quota needs this header"),
        ({"status": "503", "window": "hour"}, "A quota needs this header"),
        ({"remaining_header": "X-Left: 5"}, "only the header’s name"),
        ({"remaining_header": "x-left", "window": "soon"}, "Write a window"),
        ({"status": "503", "kind": "other"}, "Select a valid choice"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(api, fields, said):
    assert said in ResponseRuleForm({"name": "a", **fields}, api).errors.as_text()


def test_an_api_has_only_so_many(api):
    for n in range(MAX_RESPONSE_RULES):
        ResponseRuleForm(RULE | {"name": str(n)}, api).save()
    assert "at most" in ResponseRuleForm(RULE, api).errors.as_text()
    assert ResponseRuleForm(RULE | {"name": "0"}, api).is_valid()


def test_an_import_follows_the_rules(api):
    ResponseRuleForm(RULE, api).save()
    file = io.BytesIO(har(entry(f"{api.base_url}/a", 503)))
    survey = check_file(file, lambda *_: None, take_all=False)
    file.seek(0)
    record_file(file, survey, lambda *_: None, T0)
    assert FailedCall.objects.get().kind == "requests"
