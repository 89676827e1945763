"""Sends e-mail through a channel's SMTP server."""

import smtplib
from collections.abc import Mapping, Sequence
from email.encoders import encode_base64
from email.mime.base import MIMEBase
from email.utils import make_msgid, parseaddr
from typing import cast

from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend

from dashboard.alerts.message import DeliveryError
from dashboard.core.secrets import SecretError, unseal
from dashboard.models import Channel

TIMEOUT_S = 20  # for each step
MAX_REPLY_CHARS = 200
PORTS = {"starttls": 587, "tls": 465, "none": 25}


class MailError(DeliveryError):
    """A message was not sent to everyone. The text names the cause, and never the password."""

    deferred: Sequence[str] = ()  # of a message that others got: the addresses to try again


def send_mail(
    channel: Channel,
    to: Sequence[str],
    subject: str,
    text: str,
    attachments: Sequence[tuple[str, bytes, str]] = (),
) -> None:
    """Sends a message, or raises MailError. An attachment is a name, content and media type."""
    headers = {
        "Message-ID": make_msgid(domain=parseaddr(channel.sender)[1].rpartition("@")[2]),
        "Auto-Submitted": "auto-generated",
    }
    message = EmailMessage(_one_line(subject), text, channel.sender, to, headers=headers)
    for attachment in attachments:
        message.attach(_mime_part(*attachment))
    content = message.message().as_bytes(linesep="\r\n")  # type: ignore[call-arg]
    port = channel.port or PORTS[channel.security]
    server = f"The mail server {channel.host}:{port}"
    try:
        with _backend(channel, port) as backend:
            # `send_messages` would not say which addresses were refused, unless all were.
            refused = cast(smtplib.SMTP, backend.connection).sendmail(channel.sender, to, content)
    except SecretError as error:
        raise MailError(f"The mail password cannot be read. {error}") from None
    except smtplib.SMTPAuthenticationError:
        raise MailError(f"{server} did not accept the user name and password.") from None
    except smtplib.SMTPRecipientsRefused as error:
        permanent = all(code >= 500 for code, _ in error.recipients.values())
        raise MailError(
            f"{server} refused {_named(error.recipients)}.", permanent=permanent
        ) from None
    except smtplib.SMTPResponseException as error:
        reply = _reply(error.smtp_code, error.smtp_error)
        raise MailError(f"{server} answered {reply}.", permanent=error.smtp_code >= 500) from None
    except UnicodeError:
        raise MailError(f"{server} takes only ASCII in its name and the sign-in.") from None
    except OSError as error:
        raise MailError(f"{server} failed: {str(error.strerror or error).rstrip('.')}.") from None
    if refused:
        failure = MailError(
            f"{server} took the message, but not for {_named(refused)}.", partial=True
        )
        failure.deferred = [address for address, (code, _) in refused.items() if code < 500]
        raise failure


def _backend(channel: Channel, port: int) -> EmailBackend:
    return EmailBackend(
        channel.host,
        port,
        channel.username,
        unseal(channel.secret) if channel.secret else "",
        use_tls=channel.security == Channel.Security.STARTTLS,
        use_ssl=channel.security == Channel.Security.TLS,
        timeout=TIMEOUT_S,
    )


def _mime_part(name: str, content: bytes, media_type: str) -> MIMEBase:
    """Returns a file in base64. Django would change the line ends of a text file."""
    main, _, sub = media_type.partition(";")[0].partition("/")
    part = MIMEBase(main, sub)
    if main == "text":
        part.set_param("charset", "utf-8")
    part.add_header("Content-Disposition", "attachment", filename=_one_line(name))
    part.set_payload(content)
    encode_base64(part)
    return part


def _one_line(text: str) -> str:
    """Returns text fit for a header, where `=?` would start a word that can hide a line break."""
    return " ".join(text.split()).replace("=?", "= ?")


def _named(refused: Mapping[str, tuple[int, bytes]]) -> str:
    return ", ".join(f"{address} ({_reply(*reply)})" for address, reply in refused.items())


def _reply(code: int, text: bytes | str) -> str:
    words = text.decode(errors="replace") if isinstance(text, bytes) else text
    return f"{code} {' '.join(words.split())[:MAX_REPLY_CHARS]}".rstrip(".")
