"""A PostgreSQL cluster, a disk, a clock and a network of a test's own, for it to break."""

import ctypes
import shutil
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg

from tests.support.wire import free_port

NETWORK = "192.0.2"  # it exists only inside the namespaces, which have no way out
HUB = f"{NETWORK}.1"
CLONE_NEWNET = 0x40000000


def run(*words, **options):
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


class Cluster:
    """A server, or with `primary` a streaming standby of that one."""

    def __init__(self, host="127.0.0.1", primary=None):
        self._primary = primary
        self.port = free_port(host)
        self.url = f"postgres://postgres@{host}:{self.port}/postgres"
        self._options = f"-h {host} -p {self.port} -k ''"
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"))

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp())  # the postgres user cannot reach tmp_path
        shutil.chown(self._folder, "postgres")
        if self._primary:
            self._run("pg_basebackup", "-d", self._primary.url, "-R", "-c", "fast", "--no-sync")
        else:
            self._run("initdb", "--no-sync", "--encoding=UTF8", "--auth=trust")
            rules = "host all all samenet trust\nhost replication all samenet trust\n"
            (self._folder / "data/pg_hba.conf").write_text(rules)
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "-l", "log", "-o", self._options)

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def promote(self):
        self._run("pg_ctl", "promote")

    def execute(self, *statements):
        """Returns the rows of the last."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            *_, cursor = map(connection.execute, statements)
            return cursor.fetchall() if cursor.description else None

    def _run(self, program, *words):
        run(self._programs / program, "-D", "data", *words, user="postgres", cwd=self._folder)


@contextmanager
def small_disk(folder, megabytes):
    folder.mkdir()
    run("mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder)
    try:
        yield
    finally:
        run("umount", "--lazy", folder)


class Clock:
    """The wall clock of an installation's processes, by libfaketime."""

    def __init__(self, installation, ahead_s):
        self._file = installation.folder / "clock"
        self.set(ahead_s)
        installation.env |= {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def set(self, ahead_s):
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{ahead_s:+d}\n")
        draft.replace(self._file)


def named(host_name):
    """What to put before a command, for it to have a host name of its own."""
    return ("unshare", "--uts", "sh", "-c", f'hostname {host_name} && exec "$@"', "-")


class Network:
    """Machines around a hub. Inside `with`, the test and all that it starts are on the hub."""

    def __enter__(self):
        self._stack = ExitStack()
        self._prefix = f"quotamark-{uuid.uuid4().hex[:8]}"
        self.addresses = {}
        self._hub = self._add_namespace("hub")
        home = self._stack.enter_context(Path("/proc/thread-self/ns/net").open())
        self._stack.callback(_enter, home)
        with Path("/run/netns", self._hub).open() as hub:
            _enter(hub)
        self._ip(self._hub, "link add switch type bridge")
        self._ip(self._hub, f"address add {HUB}/24 dev switch")
        self._ip(self._hub, "link set switch up")
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add(self, name):
        """A new machine. Gives what to put before a command, for it to run there."""
        space = self._add_namespace(name)
        self.addresses[name] = f"{NETWORK}.{len(self.addresses) + 2}"
        self._ip(self._hub, f"link add {name} type veth peer name wire netns {space}")
        self._ip(self._hub, f"link set {name} master switch up")
        self._ip(space, f"address add {self.addresses[name]}/24 dev wire")
        self._ip(space, "link set wire up")
        return ("ip", "netns", "exec", space, *named(name))

    @contextmanager
    def cut(self, names, port):
        """Lose all packets between these machines and a port of the hub, and tell neither end."""
        machines = ", ".join(self.addresses[name] for name in names)
        rules = f"""table ip cut {{
            chain arriving {{
                type filter hook input priority 0; ip saddr {{ {machines} }} tcp dport {port} drop
            }}
            chain leaving {{
                type filter hook output priority 0; ip daddr {{ {machines} }} tcp sport {port} drop
            }}
        }}"""
        nft = ("ip", "netns", "exec", self._hub, "nft")
        run(*nft, "-f", "-", input=rules)
        yield
        run(*nft, "delete table ip cut")

    def _add_namespace(self, name):
        space = f"{self._prefix}-{name}"
        run("ip", "netns", "add", space)
        self._stack.callback(run, "ip", "netns", "delete", space)
        self._ip(space, "link set lo up")
        return space

    def _ip(self, space, words):
        run("ip", "-n", space, *words.split())


def _enter(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
