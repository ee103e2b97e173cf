"""A real mailbox, read with EXAMINE and PEEK so that reading changes nothing in it."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientError

from pytest_publishrace import clock
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail.imap_account import Account, Security, Token
from pytest_publishrace.mail.message import Mail
from pytest_publishrace.mail.source import (
    CLOCK_SKEW,
    NEARBY,
    SHORTEST_TRY,
    Duration,
    Source,
    Watch,
    duration,
    retry,
)
from pytest_publishrace.mail.tls import CaFile

T = TypeVar("T")

_POLL = 2.0
_BATCH = 200
_OTHER_FOLDERS = 8
_NOT_DELIVERED_TO = {rb"\noselect", rb"\nonexistent", rb"\sent", rb"\drafts", rb"\all"}


class Imap(Source):
    """One folder of an account. With neither password nor token, the environment gives one.

    A `token` that is a function is called for each login.
    """

    resolution = timedelta(seconds=1)

    def __init__(
        self,
        host: str,
        user: str,
        *,
        password: str | None = None,
        token: Token = None,
        port: int | None = None,
        folder: str = "INBOX",
        security: Security = "tls",
        ca_file: CaFile = None,
        clock_skew: Duration = CLOCK_SKEW,
    ) -> None:
        if not folder.isprintable() or not folder:
            raise PublishraceError(f"{folder!r} is not the name of a folder")
        self.clock_skew = duration("clock_skew", clock_skew)
        self._account = Account(host, port, user, password, token, security, ca_file)
        self._folder = "INBOX" if folder.upper() == "INBOX" else folder
        self.name = self._name_of(self._folder)
        self._open: WeakKeyDictionary[IMAPClient, int] = WeakKeyDictionary()
        self._whole: WeakKeyDictionary[Mail, Mail] = WeakKeyDictionary()

    def watch(self, deadline: float) -> Watch:
        return self._call(partial(_Watch, self), deadline)

    def nearby(self, deadline: float) -> list[Mail]:
        def latest(client: IMAPClient) -> list[Mail]:
            others = [name for name in _folders(client) if name != self._folder]
            mails: list[Mail] = []
            for folder in [self._folder, *others[:_OTHER_FOLDERS]]:
                with suppress(IMAPClientError):  # a folder that we may list but not open
                    status = self._examine(client, folder)
                    if count := status[b"EXISTS"]:
                        uids = client.search([f"{max(count - NEARBY + 1, 1)}:*"])
                        mails += self._headers(
                            client, folder, status[b"UIDVALIDITY"], uids
                        ).values()
            return mails

        return self._call(latest, deadline)

    def complete(self, mail: Mail, deadline: float) -> Mail:
        validity, uid = _numbers(mail)
        folder = mail.mailbox.removesuffix(self._name_of(""))

        def body(client: IMAPClient) -> bytes | None:
            if self._refresh(client, folder) != validity:
                return None
            raw: bytes | None = client.fetch([uid], ["BODY.PEEK[]"]).get(uid, {}).get(b"BODY[]")
            return raw

        if mail not in self._whole:
            self._whole[mail] = replace(mail, raw=self._call(body, deadline) or mail.raw)
        return self._whole[mail]

    def close(self) -> None:
        self._account.close()

    def _call(self, action: Callable[[IMAPClient], T], deadline: float) -> T:
        return retry(partial(self._account.call, action), deadline)

    def _examine(self, client: IMAPClient, folder: str) -> dict[bytes, Any]:
        self._open.pop(client, None)
        status = dict(client.select_folder(folder, readonly=True))
        if folder == self._folder:
            self._open[client] = status[b"UIDVALIDITY"]
        return status

    def _refresh(self, client: IMAPClient, folder: str) -> int:
        """Bring the connection's view of the folder up to date, and return its UIDVALIDITY."""
        if (validity := self._open.get(client)) is None or folder != self._folder:
            return int(self._examine(client, folder)[b"UIDVALIDITY"])
        client.noop()  # Gmail and Exchange answer from a stale view otherwise
        return validity

    def _name_of(self, folder: str) -> str:
        return f"{folder} of {self._account.name}"

    def _headers(
        self, client: IMAPClient, folder: str, validity: int, uids: list[int]
    ) -> dict[int, Mail]:
        mails = {}
        for first in range(0, len(uids), _BATCH):
            batch = client.fetch(
                uids[first : first + _BATCH], ["INTERNALDATE", "BODY.PEEK[HEADER]"]
            )
            for uid, item in sorted(batch.items()):
                raw, received = item.get(b"BODY[HEADER]"), item.get(b"INTERNALDATE")
                if raw is not None and received:  # else it was deleted meanwhile
                    mailbox = self._name_of(folder)
                    mails[uid] = Mail(raw, received, self.now(), mailbox, f"{validity}:{uid}")
        return mails


def _numbers(mail: Mail) -> tuple[int, int]:
    validity, uid = mail.id.split(":")
    return int(validity), int(uid)


def _folders(client: IMAPClient) -> list[str]:
    """Those that mail is delivered to, Junk first. Servers without RFC 6154 tell only by name."""
    flags = {name: set(map(bytes.lower, each)) for each, _, name in client.list_folders()}
    return sorted(
        (name for name in flags if _NOT_DELIVERED_TO.isdisjoint(flags[name])),
        key=lambda name: (rb"\junk" not in flags[name], not re.search("junk|spam", name, re.I)),
    )


class _Watch(Watch):
    def __init__(self, source: Imap, client: IMAPClient) -> None:
        self._source = source
        status = source._examine(client, source._folder)
        if b"UIDNEXT" not in status:  # IMAP4rev1 allows that
            status |= client.folder_status(source._folder, ["UIDNEXT"])
        self._validity, self._first = status[b"UIDVALIDITY"], status[b"UIDNEXT"]
        self._numbering = self._validity
        self._day_before = source.now().date() - timedelta(days=1)  # SINCE ignores time zones
        self._mails: dict[int, Mail | None] = {}

    def arrived(self, deadline: float) -> list[Mail]:
        # A verdict of "no mail" must not rest on a view that even NOOP left stale.
        if clock.monotonic() >= deadline:
            self._source._open.clear()
        return self._source._call(self._look, deadline)

    def wait(self, seconds: float) -> None:
        seconds = min(seconds, _POLL)

        def idle(client: IMAPClient) -> None:
            if self._unasked(client):
                return
            if not client.has_capability("IDLE"):
                return time.sleep(seconds)
            client.idle()
            client.idle_check(seconds)
            client.idle_done()

        began = clock.monotonic()
        try:
            self._source._account.call(idle, SHORTEST_TRY)
        except PublishraceError:  # IDLE is only a hint; the next look reconnects or complains
            time.sleep(max(began + min(seconds, 0.25) - clock.monotonic(), 0))

    def delete(self, mails: list[Mail], deadline: float) -> None:
        source = self._source
        validities, uids = zip(*map(_numbers, mails), strict=True)

        def expunge(client: IMAPClient) -> None:
            # A plain EXPUNGE would also remove what somebody else has marked as deleted.
            if not any(map(client.has_capability, ["UIDPLUS", "IMAP4REV2"])):
                raise PublishraceError(f"{source.name} cannot delete single messages (no UIDPLUS)")
            source._open.pop(client, None)
            if {client.select_folder(source._folder)[b"UIDVALIDITY"]} != set(validities):
                raise PublishraceError(f"{source.name} was renumbered, so nothing was deleted")
            client.delete_messages(uids, silent=True)
            client.expunge(uids)
            if client.search(["UID", ",".join(map(str, uids))]):
                raise PublishraceError(f"{source.name} did not let us delete the mail")

        source._call(expunge, deadline)
        self._mails = {uid: mail for uid, mail in self._mails.items() if uid not in uids}

    def _look(self, client: IMAPClient) -> list[Mail]:
        source, uids = self._source, self._unasked(client)
        uids += [uid for uid, mail in self._mails.items() if not mail]  # listed, but not yet served
        mails = source._headers(client, source._folder, self._numbering, uids)
        self._mails = self._mails | dict.fromkeys(uids) | mails
        return [mail for mail in self._mails.values() if mail]

    def _unasked(self, client: IMAPClient) -> list[int]:
        """The UIDs of mail that came after the start and that we have not fetched."""
        validity = self._source._refresh(client, self._source._folder)
        if validity != self._numbering:  # the same mail is back under new numbers
            self._numbering, self._mails = validity, {}
        if validity == self._validity:
            # "n:*" includes the last message even when its UID is lower.
            uids = [uid for uid in client.search(["UID", f"{self._first}:*"]) if uid >= self._first]
        else:
            uids = client.search(["SINCE", self._day_before])
        return sorted(uid for uid in uids if uid not in self._mails)
