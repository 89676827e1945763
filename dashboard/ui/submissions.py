"""Makes a form act once, however often a double click or a reload sends it.

Django masks the CSRF token afresh for each page, so two requests with the same token and the same
fields are one submission. The first runs the view, and the others get a copy of its response.
"""

import time
from base64 import urlsafe_b64encode
from collections.abc import Callable
from typing import Any

import msgspec
from cryptography.fernet import Fernet
from django.conf import settings
from django.contrib.messages.storage.cookie import CookieStorage
from django.contrib.messages.storage.fallback import FallbackStorage
from django.contrib.messages.storage.session import SessionStorage
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import salted_hmac
from django.utils.deprecation import MiddlewareMixin

from dashboard.models import Submission

KEPT_S = 600
WAIT_S = 60  # for the first request, which may be sending mail
POLL_S = 0.05
_CLAIM = "quotamark.submission"


class _MessageCookie(CookieStorage):
    cookie_name = "quotamark_messages"


class MessageStorage(FallbackStorage):
    """A store that puts messages in the response, so that each copy of it brings them too."""

    storage_classes = (_MessageCookie, SessionStorage)


class _Fingerprint:
    """What identifies a submission in a session, and encrypts the response to it.

    A response may hold a new key. The request is not stored, so only a repeat can decrypt it.
    """

    def __init__(self, request: HttpRequest, session: str) -> None:
        files = [(file.name, file.size) for _, chosen in request.FILES.lists() for file in chosen]
        sent = repr((session, request.get_full_path(), list(request.POST.lists()), files))
        digest = salted_hmac("submission", sent, algorithm="sha512").digest()
        self.id, self.cipher = digest[:32].hex(), Fernet(urlsafe_b64encode(digest[32:]))


class SubmitOnceMiddleware(MiddlewareMixin):
    """A middleware that answers a repeated submission with the response to the first one."""

    def process_view(
        self, request: HttpRequest, view: Callable[..., Any], *_: Any
    ) -> HttpResponse | None:
        if request.method != "POST" or getattr(view, "csrf_exempt", False):
            return None
        token = request.POST.get("csrfmiddlewaretoken")
        if token in (None, request.COOKIES.get(settings.CSRF_COOKIE_NAME)):  # not from a page
            return None
        sent = _Fingerprint(request, request.COOKIES.get(settings.SESSION_COOKIE_NAME, ""))
        Submission.objects.filter(at__lt=time.time() - KEPT_S).delete()
        while True:
            row, is_first = Submission.objects.get_or_create({"at": time.time()}, pk=sent.id)
            if is_first:
                request.META[_CLAIM] = sent
                return None
            if row.response:
                return _decode(sent.cipher.decrypt(row.response))
            if time.time() > row.at + WAIT_S:
                text = "This form was sent before, and has not finished. Check its result first.\n"
                return HttpResponse(text, "text/plain", status=409)
            time.sleep(POLL_S)

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if not (sent := request.META.get(_CLAIM)):
            return response
        if response.status_code >= 400:  # it may be tried again
            Submission.objects.filter(pk=sent.id).delete()
            return response
        # A sign-in starts a new session, and the second click may already come with it.
        session = response.cookies.get(settings.SESSION_COOKIE_NAME)
        for one in [sent, _Fingerprint(request, session.value)] if session else [sent]:
            encrypted = one.cipher.encrypt(_encode(response)).decode()
            Submission(one.id, time.time(), encrypted).save()
        return response


def _encode(response: HttpResponse) -> bytes:
    cookies = [cookie.OutputString() for cookie in response.cookies.values()]
    parts = response.status_code, dict(response.headers), cookies, response.content
    return msgspec.msgpack.encode(parts)


def _decode(encoded: bytes) -> HttpResponse:
    status, headers, cookies, content = msgspec.msgpack.decode(encoded)
    response = HttpResponse(content, status=status, headers=headers)
    for cookie in cookies:
        response.cookies.load(cookie)
    return response
