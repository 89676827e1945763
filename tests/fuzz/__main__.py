"""Fuzz one parser with atheris: python -m tests.fuzz TARGET [libFuzzer's options]"""

import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import atheris
import django

from tests.fuzz.mutating import mutate_json

DEFAULTS = ["-max_total_time=60", "-timeout=20", "-rss_limit_mb=1024", "-max_len=8192"]
MODULES = {
    **dict.fromkeys(
        ("responses", "scrubbing", "graphql", "routes", "routing", "bodies"), "traffic"
    ),
    "framing": "wire",
    **dict.fromkeys(("har", "curl", "openapi"), "files"),
    **dict.fromkeys(("hook_batches", "spans", "shipments", "config"), "endpoints"),
}


def load(name):
    """Only what the target needs, as instrumenting takes time."""
    with atheris.instrument_imports(
        include=["collector", "dashboard"], enable_loader_override=False
    ):
        if MODULES[name] == "endpoints":
            os.environ["DJANGO_SETTINGS_MODULE"] = "tests.support.settings"  # on throw-away data
            django.setup()
        check = getattr(import_module(f"tests.fuzz.{MODULES[name]}"), name)
    return check, check.seeds


def mutate(data, max_size, seed):
    """Changed bytes seldom leave JSON valid, so half of the changes are to its values."""
    changed = mutate_json(data, seed, atheris.Mutate) if seed % 2 else None
    return (changed or atheris.Mutate(data, max_size))[:max_size]


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in MODULES:
        sys.exit(f"{__doc__}\nTargets: {' '.join(MODULES)}")
    name, *options = sys.argv[1:]
    check, seeds = load(name)
    folder = Path(tempfile.gettempdir(), "quotamark-fuzz", name)  # a later run goes on from it
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    if not any(Path(option).is_file() for option in options):  # else it replays a finding
        options.append(str(corpus))
    atheris.Setup(
        [name, *DEFAULTS, f"-artifact_prefix={folder}/", *options], check, custom_mutator=mutate
    )
    atheris.Fuzz()


main()
