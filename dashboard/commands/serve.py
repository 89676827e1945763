"""Run the proxy, the recorder and the pages."""

from argparse import Namespace

from django.conf import settings

from dashboard.commands.common import say
from dashboard.processes.listening import Ports, add_port_arguments, listen
from dashboard.processes.supervisor import supervise
from dashboard.setup.people import first_run_path

add_arguments = add_port_arguments


def run(options: Namespace) -> None:
    with listen(options.host, options.port, options.proxy_port) as ports:
        supervise(ports, lambda: _greet(ports))


def _greet(ports: Ports) -> None:
    lines = [f"{ports}\nData   {settings.DATA_DIR}"]
    if ports.beyond_loopback:
        lines += ["The proxy listens beyond loopback, so calls need a key: quotamark key add NAME"]
    if path := first_run_path():
        lines += [f"Open this link to create the admin. It works once.\n{ports.web_url}{path}"]
    say("\n\n".join(lines))
