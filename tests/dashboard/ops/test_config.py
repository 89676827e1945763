import re
import tomllib

import pytest
from django.apps import apps
from django.conf import settings

from collector.settings import SETTINGS_FILE
from dashboard.catalog.limits import LimitForm
from dashboard.core.secrets import seal
from dashboard.installation import publish_settings
from dashboard.models import Api, Channel, DeclaredLimit, Poll, Price, QuotaPeak, Team
from dashboard.ops.config.alerts import THRESHOLD_KEYS
from dashboard.ops.config.apis import API_KEYS, LIMIT_KEYS, RESPONSE_RULE_KEYS
from dashboard.ops.config.applying import apply_config, left_out
from dashboard.ops.config.document import MAX_BYTES, ConfigError, read_document
from dashboard.ops.config.exporting import export_config
from dashboard.ops.config.polls import POLL_KEYS
from tests.support.needs import ROOT
from tests.support.recording import T0, add_api, call, derive, record
from tests.support.team import logged

pytestmark = pytest.mark.django_db

DOCS = (ROOT / "docs" / "configuration.md").read_text()
EXAMPLE = re.search(r"```toml\n(.*?)```", DOCS, re.DOTALL)[1]
EVERY_SORT = """
[apis.old]
base_url = "https://old.example.test"
proxied = false
archived = true
openapi_routes = ["GET /a/{id}"]
[apis.old.limits]
"=1+1 日本語" = { size = "5,000", window = "10 s", endpoints = "POST /a*", per_endpoint = true }
clock = { size = 9, window = "hour", reset_time = 00:15:00, shared = true }
month = { size = 9, window = "month", reset_day = 28, zone = "asia/kolkata" }
rolling = { size = 9, window = "30 days" }
[apis.old.response_rules]
busy = { status = 200, code = "E1", text = "Easy now", kind = "ip" }
fuel = { used_header = "X-Used", limit_header = "X-Tank", reset_header = "X-At", window = "10 s" }
[apis.old.polls.probe]
kind = "probe"
path = "/me"
headers = ["X-B: 2", "X-A: 1"]
body = '{"query": "{ me }"}'
every = 90.5
[channels]
hook = { type = "webhook", url = "${HOOK}", secret = "$SIGN" }
page = { type = "PagerDuty", secret = "$PD", severity = "Warning", apis = ["orders", "OLD"] }
other = { type = "apprise", url = "$NTFY", team = "(no team)" }
[teams]
"Données 1" = { clients = ["a, b", "*"] }
empty = {}
[apis.orders.limits.spend]
size = "$1,200.50"
window = "month"
team = "empty"
[apis.orders.limits.words]
size = "5M tokens"
window = "day"
[prices]
"Ours 1.5  flex" = { input = "$0,5", output = 0, cache_write_1h = 2 }
"""


def apply(text, now=T0, **options):
    content = text if isinstance(text, bytes) else text.encode()
    return [
        f"{one.action} {one.thing}"
        for one in apply_config(read_document(content), now, **options).changes
    ]


def mistakes(text):
    before = everything()
    with pytest.raises(ConfigError) as caught:
        apply(text)
    assert everything() == before
    return caught.value.args


def everything():
    """Every row of every table, and the file that the proxy reads."""
    published = settings.DATA_DIR / SETTINGS_FILE
    models = apps.get_app_config("dashboard").get_models()
    rows = {model: sorted(map(str, model._base_manager.values())) for model in models}
    return rows, published.read_text(), published.stat().st_ino


@pytest.fixture(autouse=True)
def _published(db):
    publish_settings()


def test_the_documented_example_sets_everything_up():
    assert len(apply(EXAMPLE)) == len(logged()) == 13
    orders = Api.objects.get(slug="orders")
    assert Api.objects.get(slug="monday").plan == "pro"
    assert orders.routes.count() == 2
    limit, poll = orders.declared_limits.get(), orders.polls.get()
    assert (limit.size, limit.window_s, limit.zone) == (50_000, 86_400, "Europe/Paris")
    assert (poll.credential, poll.every_s) == ("$ORDERS_TOKEN", 600)
    assert [one.near_percent for one in orders.thresholds.all()] == [70, 90]
    chat = Channel.objects.get(name="on-call")
    assert (chat.url, chat.apis, chat.critical_only) == ("$SLACK_WEBHOOK", ["orders"], True)
    assert Team.objects.get(name="payments").clients == ["checkout", "billing-*"]
    assert Price.objects.values_list("model", "input", "output").get() == ("gpt-5", 1.1, 9)
    assert Channel.objects.get(name="mail").team == "payments"
    assert orders.base_url in (settings.DATA_DIR / SETTINGS_FILE).read_text()


def test_every_key_is_documented():
    keys = {*API_KEYS, *LIMIT_KEYS, *RESPONSE_RULE_KEYS, *POLL_KEYS, *THRESHOLD_KEYS}
    assert [key for key in keys if f"`{key}`" not in DOCS] == []


def test_applying_again_or_applying_the_export_changes_no_row():
    apply(EXAMPLE + EVERY_SORT)
    Channel.objects.update(failing_since=T0, error="down")
    Poll.objects.update(denied=True, failures=3)
    before = everything()
    assert apply(EXAMPLE + EVERY_SORT, T0 + 60) == apply(export_config(), T0 + 60) == []
    assert everything() == before


def test_an_export_makes_the_same_installation_elsewhere():
    apply(EXAMPLE + EVERY_SORT)
    exported = export_config()
    limits = list(DeclaredLimit.objects.order_by("quota").values_list(*_LIMIT_FIELDS))
    Api.objects.all().delete()
    Channel.objects.all().delete()
    Team.objects.all().delete()
    Price.objects.all().delete()
    apply(exported)
    assert export_config() == exported
    assert list(DeclaredLimit.objects.order_by("quota").values_list(*_LIMIT_FIELDS)) == limits


_LIMIT_FIELDS = [field.name for field in DeclaredLimit._meta.fields[2:]]


@pytest.mark.parametrize("window", ["10 s", "hour", "day", "30 days", "month"])
def test_a_limit_is_stored_as_its_page_stores_it(window):
    api = add_api()
    form = LimitForm({"quota": "a", "size": "5", "window": window, "shared": True}, api)
    assert form.is_valid()
    form.save()
    assert apply(f'apis.api.limits.a = {{ size = 5, window = "{window}", shared = true }}') == []


def test_an_encrypted_secret_is_not_exported_and_is_left_alone():
    apply(EXAMPLE)
    sealed = seal("https://hooks.example.test/MARK")
    Channel.objects.filter(name="on-call").update(url=sealed)
    Channel.objects.filter(name="mail").update(secret=sealed)
    Poll.objects.update(credential=sealed)
    exported = export_config()
    assert "MARK" not in exported
    assert sealed not in exported
    assert "#   channels.on-call.url\n" in exported
    assert apply(exported) == []
    edited = exported.replace('"critical"', '"warning"').replace("600 s", "hour")
    assert apply(edited) == ["changed poll usage of orders", "changed channel on-call"]
    assert Channel.objects.get(name="on-call").url == Poll.objects.get().credential == sealed


def test_a_credential_follows_its_api_only_when_the_file_moves_both():
    apply(EXAMPLE)
    Api.objects.filter(slug="orders").update(base_url="https://moved.example.test")
    assert apply(export_config()) == []
    apply(EXAMPLE.replace("api.example.com", "third.example.test"))
    assert Poll.objects.get().origin == "https://third.example.test"


def test_a_dry_run_says_the_same_and_changes_nothing():
    before = everything()
    said = apply(EXAMPLE, dry_run=True)
    assert everything() == before
    assert said == apply(EXAMPLE)


def test_what_is_left_out_stays_and_is_named():
    apply(EXAMPLE)
    text = '[apis.Orders.limits.new]\nsize = 1\nwindow = "second"\n[channels.on-call]'
    assert apply(text) == ["added limit new of orders", "changed channel on-call"]
    assert Api.objects.get(slug="orders").base_url == "https://api.example.com/v1"
    chat = Channel.objects.get(name="on-call")
    assert (chat.url, chat.apis, chat.critical_only) == ("$SLACK_WEBHOOK", [], False)
    assert left_out(read_document(text.encode())) == [
        "apis.monday",
        'apis.orders.limits."calls a day"',
        "apis.orders.response_rules.gateway",
        "apis.orders.polls.usage",
        "apis.orders.thresholds",
        'apis.orders.thresholds.quotas."calls a day"',
        "teams.payments",
        "prices.gpt-5",
        "channels.mail",
    ]


def test_history_is_counted_for_a_new_limit_and_never_deleted():
    api = add_api()
    record(api, call(api), call(api))
    limit = '[apis.api.limits.mine]\nsize = 4\nwindow = "day"'
    apply(limit)
    derive(T0)
    peaks = QuotaPeak.objects.count()
    assert set(QuotaPeak.objects.values_list("used", flat=True)) == {2}
    assert apply(limit.replace("4", "8")) == ["changed limit mine of api"]
    assert apply(limit.replace("day", "hour")) == ["changed limit mine of api"]
    assert apply(limit) == ["changed limit mine of api"]
    assert apply("") == []
    derive(T0)
    assert QuotaPeak.objects.count() == peaks


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("public_url", "publik_url", "publik_url: There is no such key. Did you mean public_url?"),
        ("public_url", "# ", "public_url: Messages link"),
        ('"pro"', '"gold"', "apis.monday.plan: monday.com has no plan named gold"),
        ('plan = "pro"', 'proxied = "no"', "apis.monday.proxied: Write true or false"),
        ('"pro"', "true", "apis.monday.plan: Write one number"),
        ("[apis.monday]", "[apis.mon_day]", "apis.mon_day: A name has only"),
        ("[apis.monday]", "[apis.Orders]", "apis.orders: It is in the file twice"),
        ("[apis.monday]", "[apis]", "apis: Give each a table: [apis.NAME]"),
        ('"/customers/{id}/notes"', '"https://a.test/b"', "apis.orders.routes: Route 2:"),
        ('"/customers/{id}/notes"', "2", "apis.orders.routes: Write a list"),
        ("50000", "50.000", 'apis.orders.limits."calls a day".size: Write a whole number'),
        ("50000", "0", 'apis.orders.limits."calls a day".size: Ensure'),
        ("window =", "windw =", 'apis.orders.limits."calls a day".windw: There is no such key'),
        (
            '"day"\nreset_time = "06:00"',
            '"hour"\nsliding = false',
            'apis.orders.limits."calls a day".sliding: This window slides',
        ),
        ("[apis.orders.polls.usage]", "[[apis.orders.polls]]", "apis.orders.polls: Give each"),
        ('"custom"', '"probe"', "apis.orders.polls.usage.remaining_field: A poll of the kind"),
        ("$ORDERS_TOKEN", "MARK", "apis.orders.polls.usage.credential: This is a secret"),
        ("= 70", "= nan", "apis.orders.thresholds.near_percent: Write a percentage"),
        ("= 90", "= 101", 'apis.orders.thresholds.quotas."calls a day".near_percent: Write a'),
        ("$SLACK_WEBHOOK", "https://a.test/MARK", "channels.on-call.url: This is a secret"),
        ('"slack"', '"fax"', "channels.on-call.type: Give one of"),
        ('"slack"', '"webhook"', "channels.on-call.secret: Name the variable"),
        ('["orders"]', '["order"]', "channels.on-call.apis: There is no API named order"),
        ("username =", "# ", "channels.mail.username: A password needs"),
        ("severity", "host", "channels.on-call.host: There is no such key"),
        ('"$SMTP_PASSWORD"', "MARK", "The file is not TOML: Invalid value (at line"),
    ],
)
def test_a_mistake_names_its_key_and_changes_nothing(right, wrong, said):
    found = mistakes(EXAMPLE.replace(right, wrong))
    assert found[0].startswith(said)
    assert "MARK" not in str(found)


def test_mistakes_in_several_tables_are_told_together():
    assert len(mistakes(EXAMPLE.replace('"pro"', '"gold"').replace("= 70", "= 0"))) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param("# café".encode("cp1252"), "not in UTF-8", id="Windows-1252"),
        ("[apis.a]\nplan =\xa0'pro'\n", "no-break space"),
        ("[apis.a]\nplan = “pro”", "curly quote"),
        ("[apis.a]\nproxied = True\n", "lower case"),
        ("size = 5,000\n", "goes in quotes"),
        pytest.param(b"#" * (MAX_BYTES + 1), "larger than", id="large"),
        pytest.param(b"a = " + b"[" * 10_000, "nested", id="deep value"),
        pytest.param(b"a." * 100_000 + b"a = 1", "nested", id="deep key"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(content, cause):
    assert cause in mistakes(content)[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_that_windows_saved_changes_nothing(encoding):
    apply(EXAMPLE + EVERY_SORT)
    assert apply(export_config().replace("\n", "\r\n").encode(encoding)) == []


def test_values_as_people_type_them_change_nothing():
    apply(EXAMPLE)
    typed = {
        "https://quotamark.example.com": "Quotamark.example.com/",
        "50000": '"50 000"',
        '"day"': '"Daily"',
        '"06:00"': '"6am"',
        'limits."calls a day"': 'limits."Calls a Day"',
        '"10 minutes"': '"every 10 min"',
        "= 70": '= "70%"',
        '"critical"': '" Critical"',
        "smtp.example.com": "SMTP.example.com",
    }
    assert [new for old, new in typed.items() if apply(EXAMPLE.replace(old, new))] == []


def test_the_commands_on_a_file_as_windows_saves_it(installation):
    file = installation.folder / "quotamark.toml"
    file.write_text(EXAMPLE, encoding="utf-8-sig", newline="\r\n")
    assert "added API orders" in installation.run("config", "apply", file).stdout
    exported = tomllib.loads(installation.run("config", "export").stdout)
    assert (
        exported["apis"]["orders"]["limits"] == tomllib.loads(EXAMPLE)["apis"]["orders"]["limits"]
    )
    file.write_text(EXAMPLE.replace("= 70", "= 75"))
    dry = installation.run("config", "apply", file, "--dry-run")
    assert dry.stdout == "changed thresholds of orders\n  near the limit at (%): 70 -> 75\n"
    file.write_text("colour = 1")
    failed = installation.run("config", "apply", file, check=False)
    assert (failed.returncode, "colour: There is no such key" in failed.stderr) == (1, True)
