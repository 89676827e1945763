"""A real SMTP server on loopback."""

from contextlib import contextmanager
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from dashboard.models import Channel
from tests.support.wire import free_port


class Mailbox:
    def __init__(self, port):
        self.port = port
        self.messages = []  # each an EmailMessage
        self.recipients = []  # of each message, as the envelope had them
        self.unknown = set()  # addresses to refuse
        self.busy = set()  # addresses to refuse for now
        self.reply = "250 OK"  # to a message; any other and it is not kept

    def channel(self, name="mail", **fields):
        """Saves a channel that sends here."""
        plain = {"host": "127.0.0.1", "port": self.port, "security": "none"}
        people = {"sender": "quotamark@example.test", "recipients": ["oncall@example.test"]}
        return Channel.objects.create(name=name, type="email", **plain | people | fields)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 No such user"
        if address in self.busy:
            return "450 Mailbox busy"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.reply.startswith("250"):
            self.recipients.append(envelope.rcpt_tos)
            self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return self.reply


@contextmanager
def smtp_server():
    """Gives a Mailbox."""
    mailbox = Mailbox(free_port())
    controller = Controller(
        mailbox, "127.0.0.1", mailbox.port, ready_timeout=60, server_hostname="mail.test"
    )
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
