"""Exim on loopback. It takes mail only over TLS from the user "me", and delivers none."""

import os
import subprocess
from contextlib import contextmanager
from email import message_from_bytes, policy

import trustme

from tests.support.needs import program
from tests.support.proxy import eventually
from tests.support.wire import free_port

EXIM_PASSWORD = "p@ss word"
CONFIG = """
exim_user = {uid}
exim_group = {gid}
primary_hostname = mail.test
keep_environment =
spool_directory = {folder}/spool
log_file_path = {folder}/%s.log
pid_file_path = {folder}/exim.pid
notifier_socket =
local_interfaces = 127.0.0.1
daemon_smtp_ports = {port}
tls_on_connect_ports = {tls_port}
tls_certificate = {folder}/server.pem
queue_only
acl_smtp_rcpt = recipients

begin acl
recipients:
  accept authenticated = *
         encrypted = *
  deny message = Sign in first

begin authenticators
only:
  public_name = {mechanism}
  {check}
"""
CHECKS = {
    "PLAIN": "driver = plaintext\nserver_prompts = :\n"
    "server_condition = ${if eq{$auth2/$auth3}{me/PASSWORD}}",
    "LOGIN": "driver = plaintext\nserver_prompts = Username:: : Password::\n"
    "server_condition = ${if eq{$auth1/$auth2}{me/PASSWORD}}",
    "CRAM-MD5": "driver = cram_md5\nserver_secret = ${if eq{$auth1}{me}{PASSWORD}fail}",
}


class Exim:
    def __init__(self, folder):
        self.port, self.authority = free_port(), folder / "authority.pem"
        self.command = [program("exim4", "/usr/sbin/exim4"), "-C", folder / "exim.conf"]
        self._queue = folder / "spool" / "input"

    def messages(self):
        ids = [path.name.removesuffix("-H") for path in self._queue.glob("*-H")]
        texts = [subprocess.check_output([*self.command, "-Mvc", one]) for one in ids]
        return [message_from_bytes(text, policy=policy.default) for text in texts]


@contextmanager
def exim(folder, security, mechanism):
    server, authority, log = Exim(folder), trustme.CA(), folder / "main.log"
    authority.cert_pem.write_to_path(server.authority)
    issued = authority.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    config = CONFIG.format(
        uid=os.getuid(),
        gid=os.getgid(),
        folder=folder,
        port=server.port,
        tls_port=server.port if security == "tls" else "",
        mechanism=mechanism,
        check=CHECKS[mechanism].replace("PASSWORD", EXIM_PASSWORD),
    )
    (folder / "exim.conf").write_text(config)
    with subprocess.Popen([*server.command, "-bdf"]) as process:
        try:
            eventually(lambda: process.poll() or (log.exists() and "listening" in log.read_text()))
            assert process.poll() is None
            yield server
        finally:
            process.terminate()
