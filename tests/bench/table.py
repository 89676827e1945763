"""The rows of the speed table, and how they are printed."""

import os
import platform
import re
import sqlite3
import subprocess
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version

LIBRARIES = ("httptools", "uvloop", "django")


@dataclass(frozen=True, slots=True)
class Row:
    what: str
    ours: str
    peer: str
    target: str
    holds: bool


def rows_of(name):
    return import_module(f"tests.bench.{name}").measure()


def print_table(rows):
    print("| what | quotamark | beside | target | holds |\n|---|---|---|---|---|")
    for row in rows:
        holds = "yes" if row.holds else "**no**"
        print(f"| {row.what} | {row.ours} | {row.peer} | {row.target} | {holds} |")
    print(f"\n{_hardware()}; {_versions()}.")


def _hardware():
    listed = subprocess.run(["lscpu"], capture_output=True, text=True, env={"LC_ALL": "C"}).stdout
    model = re.search(r"Model name:\s+(.+)", listed)[1]
    memory_gb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1024**3
    return f"{platform.system()}, {os.cpu_count()} {model} cores, {memory_gb:.0f} GB"


def _versions():
    own = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    return ", ".join(own + [f"{name} {version(name)}" for name in LIBRARIES])
