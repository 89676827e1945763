"""A real nginx, in the foreground."""

import subprocess
from contextlib import contextmanager

from tests.support.installation import eventually
from tests.support.needs import program
from tests.support.wire import listens


@contextmanager
def running_nginx(folder, port, http):
    """Runs nginx with these lines in its `http` block, from when it listens on the port."""
    temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{name}_temp_path {folder};" for name in temporary)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http"
        f" {{ access_log off; {paths} {http} }}"
    )
    words = [program("nginx", "/usr/sbin/nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(words) as process:
        try:
            eventually(lambda: listens(port))
            yield process
        finally:
            process.terminate()
