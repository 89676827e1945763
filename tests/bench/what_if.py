"""Compares the what-if with what the stand-ins refuse: python -m tests.bench.what_if [SEED]"""

import os
import sys
import tempfile
from collections import defaultdict
from statistics import median

RUNS = 5
FACTORS = {"lower": (0.5, 0.8), "higher": (1.2, 1.6)}
TARGET = 0.05


def errors_of(first_seed):
    from django.db import transaction

    from dashboard.storage.models import Api
    from tests.support import what_if as trial

    errors = defaultdict(list)
    for name, subject in trial.SUBJECTS.items():
        daily = subject.quota == "daily calls"
        size, count = (1000, 5) if daily else (50, 20)
        for traffic in [trial.workdays] if daily else [trial.bursts, trial.steady]:
            for seed in range(first_seed, first_seed + RUNS):
                times = traffic(seed, size, count)
                sizes = [(way, round(size * f)) for way, fs in FACTORS.items() for f in fs]
                real = {n: trial.really_refused(subject, times, n) for _, n in sizes}
                with transaction.atomic():
                    api, now = trial.record_demand(subject, times, size)
                    for calls in ("kept", "pruned"):
                        now = trial.prune_calls(now) if calls == "pruned" else now
                        for way, other in sizes:
                            said = trial.what_if(api, now, subject.quota, other).refused
                            error = (said - real[other]) / max(1, real[other])
                            errors[name, traffic.__name__, calls, way].append(error)
                    transaction.set_rollback(True)
                assert not Api.objects.exists()
    return errors


def main():
    errors = errors_of(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
    print("| Limit | Traffic | Calls | Asked for | Median | Worst | Past 5% |")
    print("| --- | --- | --- | --- | ---: | ---: | ---: |")
    for key, values in errors.items():
        missed = sum(abs(error) > TARGET for error in values)
        figures = f"{median(values):+.1%} | {max(values, key=abs):+.1%} | {missed} of {len(values)}"
        print(f"| {' | '.join(key)} | {figures} |")


def in_empty_installation(run):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("QUOTAMARK_DATABASE_URL", None)
        os.environ.update(QUOTAMARK_DATA_DIR=folder, DJANGO_SETTINGS_MODULE="dashboard.settings")
        import django
        from django.core.management import call_command

        django.setup()
        call_command("migrate", verbosity=0)
        run()


if __name__ == "__main__":
    in_empty_installation(main)
