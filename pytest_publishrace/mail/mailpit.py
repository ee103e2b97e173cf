"""Mailpit, through its HTTP API. Nothing is marked as read."""

import itertools
import ssl
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail import credentials
from pytest_publishrace.mail.message import Mail
from pytest_publishrace.mail.source import (
    CLOCK_SKEW,
    NEARBY,
    Duration,
    Source,
    Unreachable,
    Watch,
    duration,
    retry,
)
from pytest_publishrace.mail.tls import CaFile, verifying_context

_POLL = 0.1
_PAGE = 50


class Mailpit(Source):
    resolution = timedelta(milliseconds=1)

    def __init__(
        self,
        url: str,
        user: str | None = None,
        *,
        password: str | None = None,
        ca_file: CaFile = None,
        clock_skew: Duration = CLOCK_SKEW,
    ) -> None:
        if "@" in url or not url.startswith(("http://", "https://")):
            raise PublishraceError(
                "Mailpit's URL must be like http://localhost:8025, with no login"
            )
        if user and not (password := password or credentials.login_of(user)[0]):
            raise PublishraceError(f"no login for {user}: set {credentials.PASSWORD}")
        self.name = url.rstrip("/")
        self.clock_skew = duration("clock_skew", clock_skew)
        try:
            self._http = httpx.Client(
                base_url=f"{self.name}/api/v1",
                auth=(user, password) if user and password else None,
                verify=verifying_context(ca_file),
            )
        except httpx.InvalidURL as error:
            raise PublishraceError(f"Mailpit's URL {url!r} is not valid: {error}") from None

    def watch(self, deadline: float) -> Watch:
        return _Watch(self, deadline)

    def nearby(self, deadline: float) -> list[Mail]:
        latest = itertools.islice(self._list(deadline), NEARBY)
        return [mail for entry in latest if (mail := self._read(*entry, deadline))]

    def close(self) -> None:
        self._http.close()

    def _list(self, deadline: float) -> Iterator[tuple[str, datetime]]:
        """Ids and times of receipt, newest first."""
        for start in itertools.count(0, _PAGE):
            reply = retry(
                partial(self._request, "GET", f"messages?start={start}&limit={_PAGE}"), deadline
            )
            try:
                page: list[Any] = reply.json()["messages"]
                entries = [(each["ID"], datetime.fromisoformat(each["Created"])) for each in page]
            except (ValueError, LookupError, TypeError):
                raise PublishraceError(f"{self.name} does not answer as Mailpit does") from None
            yield from entries
            if len(entries) < _PAGE:
                return

    def _read(self, id: str, received: datetime, deadline: float) -> Mail | None:
        reply = retry(partial(self._request, "GET", f"message/{quote(id, '')}/raw"), deadline)
        if reply.status_code == 404:  # deleted meanwhile
            return None
        return Mail(reply.content, received, self.now(), self.name, id)

    def _request(
        self, method: str, path: str, timeout: float, json: object = None
    ) -> httpx.Response:
        try:
            reply = self._http.request(method, path, json=json, timeout=timeout)
        except httpx.RequestError as error:
            kind = PublishraceError if _is_untrusted(error) else Unreachable
            raise kind(f"Mailpit at {self.name}: {error!r}") from None
        if not reply.is_success and (method, reply.status_code) != ("GET", 404):
            kind = Unreachable if reply.status_code >= 429 else PublishraceError
            raise kind(f"Mailpit at {self.name} answered HTTP {reply.status_code}")
        return reply


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


class _Watch(Watch):
    def __init__(self, source: Mailpit, deadline: float) -> None:
        self._source = source
        self._earlier = dict(itertools.islice(source._list(deadline), _PAGE - 1))
        self._mails: dict[str, Mail] = {}

    def arrived(self, deadline: float) -> list[Mail]:
        newest_earlier = max(self._earlier.values(), default=None)
        for id, received in self._source._list(deadline):
            if newest_earlier and received < newest_earlier:
                break
            is_new = id not in self._earlier and id not in self._mails
            if is_new and (mail := self._source._read(id, received, deadline)):
                self._mails[id] = mail
        return sorted(self._mails.values(), key=lambda mail: mail.received_at)

    def delete(self, mails: list[Mail], deadline: float) -> None:
        ids = [mail.id for mail in mails]
        assert ids, "given no ids, Mailpit deletes everything"
        retry(partial(self._source._request, "DELETE", "messages", json={"IDs": ids}), deadline)
        self._mails = {id: mail for id, mail in self._mails.items() if id not in ids}

    def wait(self, seconds: float) -> None:
        time.sleep(min(seconds, _POLL))
