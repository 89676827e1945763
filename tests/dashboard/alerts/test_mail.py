import pytest

from dashboard.alerts.mail import MailError, send_mail
from dashboard.core.secrets import seal
from dashboard.models import Channel
from tests.support.exim import EXIM_PASSWORD, exim
from tests.support.smtp import smtp_server

pytestmark = pytest.mark.django_db
TO = ["a@example.test", "b@example.test"]


def test_text_and_attachments_arrive_whole():
    files = [("März.csv", "é,1\r\n".encode(), "text/csv"), ("a.bin", b"\0\xff", "application/zip")]
    with smtp_server() as mailbox:
        send_mail(
            mailbox.channel(sender="Quotas <q@example.test>"), TO, "Größe", "Ünï\n.\nend", files
        )
    (message,) = mailbox.messages
    assert (mailbox.recipients, message["subject"]) == ([TO], "Größe")
    assert message.get_body().get_content().splitlines() == ["Ünï", ".", "end"]
    assert files == [
        (part.get_filename(), part.get_payload(decode=True), part.get_content_type())
        for part in message.iter_attachments()
    ]


@pytest.mark.parametrize("subject", ["x\r\nBcc: c@example.test", "=?utf-8?q?x=0ABcc:_c@e.test?="])
def test_a_subject_stays_one_header(subject):
    with smtp_server() as mailbox:
        send_mail(mailbox.channel(), TO, subject, "text")
    assert mailbox.messages[0]["bcc"] is None
    assert "Bcc" in mailbox.messages[0]["subject"]


@pytest.mark.parametrize(
    ("security", "mechanism"), [("starttls", "PLAIN"), ("tls", "LOGIN"), ("tls", "CRAM-MD5")]
)
def test_it_signs_in_only_to_a_server_that_it_trusts(security, mechanism, tmp_path, monkeypatch):
    with exim(tmp_path, security, mechanism) as server:
        channel = Channel(
            host="127.0.0.1", port=server.port, security=security, sender="q@example.test"
        )
        with pytest.raises(MailError, match="certificate verify failed"):
            send_mail(channel, TO, "s", "t")
        monkeypatch.setenv("SSL_CERT_FILE", str(server.authority))
        with pytest.raises(MailError, match="550 Sign in first"):
            send_mail(channel, TO, "s", "t")
        channel.username, channel.secret = "me", seal("wrong")
        with pytest.raises(MailError, match="did not accept the user name and password"):
            send_mail(channel, TO, "s", "t")
        channel.secret = seal(EXIM_PASSWORD)
        send_mail(channel, TO, "Größe", "Ünï\n.\nend", [("a.bin", b"\0\xff", "application/zip")])
        (message,) = server.messages()
    assert "with esmtpsa" in message["received"]  # over TLS, and signed in
    assert message["subject"] == "Größe"
    assert message.get_body().get_content().splitlines() == ["Ünï", ".", "end"]
    assert [part.get_content() for part in message.iter_attachments()] == [b"\0\xff"]


def test_each_failure_names_its_cause():
    def failure():
        with pytest.raises(MailError) as caught:
            send_mail(channel, TO, "s", "t")
        return str(caught.value).partition(f":{mailbox.port} ")[2], caught.value.permanent

    with smtp_server() as mailbox:
        channel = mailbox.channel()
        mailbox.reply = "451 Try later"
        assert failure() == ("answered 451 Try later.", False)
        mailbox.reply, mailbox.unknown = "250 OK", {TO[1]}
        assert failure() == (f"took the message, but not for {TO[1]} (550 No such user).", True)
        mailbox.unknown = set(TO)
        assert failure() == (f"refused {', '.join(f'{to} (550 No such user)' for to in TO)}.", True)
        channel.security = "starttls"
        assert failure() == ("failed: STARTTLS extension not supported by server.", False)
    assert failure() == ("failed: Connection refused.", False)
