"""Logged-in IMAP connections to one account, replaced when they break."""

import imaplib
import re
import socket
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, TypeVar, get_args

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError, ProtocolError

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail import credentials
from pytest_publishrace.mail.source import Unreachable
from pytest_publishrace.mail.tls import CaFile, verifying_context
from pytest_publishrace.masking import hide

T = TypeVar("T")
Security = Literal["tls", "starttls", "none"]
Token = str | Callable[[], str] | None

# RFC 9051's codes for "try later", and the words Gmail and Exchange use instead.
_PASSING = re.compile(
    r"\[(UNAVAILABLE|INUSE|LIMIT|SERVERBUG)\]|too many simultaneous|not connected|throttled", re.I
)


class Account:
    def __init__(
        self,
        host: str,
        port: int | None,
        user: str,
        password: str | None,
        token: Token,
        security: Security,
        ca_file: CaFile,
    ) -> None:
        if security not in get_args(Security):
            raise PublishraceError(f"security must be tls, starttls or none: {security!r}")
        if not (password or token):
            password, token = credentials.login_of(user)
        if not (secret := token or password):
            raise PublishraceError(
                f"no login for {user}: set {credentials.PASSWORD} or {credentials.TOKEN}"
            )
        self._host, self._port = host, port or (993 if security == "tls" else 143)
        self._user, self._secret, self._oauth = user, secret, bool(token)
        self._sent: set[str] = set()
        self._security = security
        self._tls = None if security == "none" else verifying_context(ca_file)
        self._unused: deque[IMAPClient] = deque()
        self.name = f"{user} at {host}:{self._port}"

    def call(self, action: Callable[[IMAPClient], T], timeout: float) -> T:
        """Run the action on a connection that no other thread has."""
        client = None
        try:
            with suppress(IndexError):
                client = self._unused.pop()
            if client is None:
                secret = self._fresh_secret()
                client = IMAPClient(
                    self._host,
                    self._port,
                    ssl=self._security == "tls",
                    ssl_context=self._tls,
                    timeout=timeout,
                )
                self._log_in(client, secret)
            client.socket().settimeout(timeout)
            result = action(client)
        except BaseException as error:
            if client is not None:
                with suppress(OSError):
                    client.shutdown()
            if isinstance(error, OSError | IMAPClientError | imaplib.IMAP4.error):
                raise self._explain(error) from None
            raise
        self._unused.append(client)
        return result

    def close(self) -> None:
        while self._unused:
            with self._unused.pop() as client, suppress(OSError):  # leaving logs out
                client.socket().settimeout(1)

    def _fresh_secret(self) -> str:
        secret = self._secret() if callable(self._secret) else self._secret
        if not isinstance(secret, str) or not secret:
            raise PublishraceError(f"the token function of {self._user!r} gave no text")
        if re.search(r"[\x00-\x1f\x7f]", self._user + secret):
            raise PublishraceError(
                f"the name or secret of {self._user!r} holds a control character"
            )
        self._sent = self._sent | {secret}
        return secret

    def _log_in(self, client: IMAPClient, secret: str) -> None:
        client.normalise_times = False  # or times lose their zone
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._security == "starttls":
            client.starttls(self._tls)
        if self._oauth:
            client.oauth2_login(self._user, secret)
        elif client.has_capability("AUTH=PLAIN"):
            client.plain_login(self._user, secret)
        elif (self._user + secret).isascii():
            client.login(self._user, secret)
        else:
            raise PublishraceError(f"IMAP {self.name} takes only ASCII names and passwords")

    def _explain(self, error: BaseException) -> PublishraceError:
        said = hide(str(error), self._sent)
        text = f"IMAP {self.name}: {type(error).__name__} {said!r}"
        if isinstance(error, ssl.SSLCertVerificationError):
            return PublishraceError(f"{text}. To trust a private authority, give its CA file.")
        if getattr(error, "reason", "") == "WRONG_VERSION_NUMBER":
            return PublishraceError(f"{text}. This port does not begin with TLS; try STARTTLS.")
        # IMAPClient reports a connection that broke during the login as a refused login.
        broken = OSError | IMAPClientAbortError | ProtocolError
        if isinstance(error, broken) or isinstance(error.__context__, broken):
            return Unreachable(text)
        return Unreachable(text) if _PASSING.search(said) else PublishraceError(text)
