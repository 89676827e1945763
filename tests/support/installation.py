"""An installation as a user has it: the real command, in real processes."""

import json
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from tests.support import proxy
from tests.support.needs import ROOT

QUOTAMARK = (sys.executable, "-m", "dashboard")
MANAGE = (sys.executable, ROOT / "manage.py")
WAIT_S = 90  # generous, as tests share the machine
PORT_OPTIONS = {"collect": ["--proxy-port"], "web": ["--port"], "work": [], "follow": []}
READY = re.compile(r"^(Pages  |Proxy  |Working|Following)", re.MULTILINE)


eventually = partial(proxy.eventually, wait_s=WAIT_S)


class Installation:
    def __init__(self, folder, database_url="", program=QUOTAMARK):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.data_dir = folder / "data"
        self.program = program
        self.env = proxy.direct_environment() | {
            "QUOTAMARK_DATA_DIR": str(self.data_dir),
            "QUOTAMARK_DATABASE_URL": database_url,
        }
        self.env.pop("DJANGO_SETTINGS_MODULE", None)  # pytest's, which manage.py would obey
        self.process = None
        self.web_url = self.proxy_url = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process and self.process.poll() is None:
            self.stop()

    def run(self, *words, stdin=None, check=True):
        done = subprocess.run(
            [*self.program, *map(str, words)],
            env=self.env,
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=WAIT_S,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def json(self, *words):
        return json.loads(self.run(*words).stdout)

    def report(self, by="api"):
        return self.json("report", "--format", "json", "--by", by, "--from", "2000-01-01")

    def serve(self, *options, command="serve", prefix=()):
        """Start a long-running command on free ports, or on the same ones as before."""
        urls = {"--port": self.web_url, "--proxy-port": self.proxy_url}
        for option in PORT_OPTIONS.get(command, urls):
            options += (option, urls[option].rpartition(":")[2] if urls[option] else "0")
        with (self.folder / "serve.log").open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, *self.program, command, *options],
                env=self.env,
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        eventually(lambda: READY.search(self.log()) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        said = dict(re.findall(r"^(Pages|Proxy)  (\S+)", self.log(), re.MULTILINE))
        self.web_url, self.proxy_url = said.get("Pages"), said.get("Proxy")
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(WAIT_S)

    def log(self):
        return (self.folder / "serve.log").read_text()

    def link(self):
        """The first-run link, or the demo's."""
        return re.search(r"http\S+/(?:first-run|demo)/\S+", self.log())[0]

    def children(self):
        """The ids of the processes that `serve` started."""
        listed = subprocess.run(
            ["ps", "-A", "-ww", "-o", "pid=,ppid=,args="], capture_output=True, text=True
        )
        rows = (line.split(maxsplit=2) for line in listed.stdout.splitlines())
        return [
            int(row[0])
            for row in rows
            if int(row[1]) == self.process.pid and "spawn_main" in row[2]
        ]

    def files_holding(self, text):
        files = (path for path in Path(self.folder).rglob("*") if path.is_file())
        return [path for path in files if text.encode() in path.read_bytes()]
