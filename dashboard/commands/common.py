import sys
from typing import TypeVar

from django.core.management import CommandError
from django.forms import BaseForm

Form = TypeVar("Form", bound=BaseForm)


def say(message: str) -> None:
    """Messages go to standard error, so that standard output holds only data."""
    print(message, file=sys.stderr, flush=True)


def valid(form: Form) -> Form:
    if not form.is_valid():
        faults = (f"{name}: {' '.join(map(str, errors))}" for name, errors in form.errors.items())
        raise CommandError(" ".join(faults))
    return form
