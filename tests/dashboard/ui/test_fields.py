import pytest
from django.forms import ValidationError

from dashboard.alerts.forms import ThresholdsForm
from dashboard.ui.fields import clean_web_url, find_zone


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("hooks.example.test/A/b?c=D", "https://hooks.example.test/A/b?c=D"),
        ("HTTP://example.test:81/", "http://example.test:81/"),
        ("<https://example.test>", "https://example.test"),
        ("localhost:8080/v1", "http://localhost:8080/v1"),
        ("localhost.example.test", "https://localhost.example.test"),
        ("bücher.test/café", "https://xn--bcher-kva.test/caf%C3%A9"),
    ],
)
def test_a_url_as_people_type_it(typed, url):
    assert clean_web_url(typed, "") == url


@pytest.mark.parametrize(
    "typed", ["https//a.test", "https:/a.test", "a.test,", "a.test/b c", "a.test:0", "a.te\nst"]
)
def test_a_mistyped_url_is_refused(typed):
    with pytest.raises(ValidationError, match="not a URL"):
        clean_web_url(typed, "")


def test_a_zone_in_any_case():
    assert find_zone(" america / new york ") == "America/New_York"


@pytest.mark.parametrize(
    ("typed", "hint"),
    [("paris", "mean Europe/Paris"), ("Europe/Pariss", "mean Europe/Paris"), ("GMT+2", "Write it")],
)
def test_an_unknown_zone_gets_a_hint(typed, hint):
    with pytest.raises(ValidationError, match=hint):
        find_zone(typed)


@pytest.mark.parametrize(
    ("field", "typed", "number"),
    [
        ("near_percent", " 80 % ", 80),
        ("near_percent", "87,5%", 87.5),
        ("near_percent", "0.8", None),
        ("refusals", "5,000", 5000),
        ("hold_minutes", "0", 0),
        ("hold_minutes", "1,440 Minutes", 1440),
        ("hold_minutes", "5 h", None),
    ],
)
@pytest.mark.django_db
def test_a_threshold_as_people_type_it(field, typed, number):
    form = ThresholdsForm({field: typed}, None)
    assert form.is_valid() == (number is not None)
    assert form.cleaned_data.get(field) == number
