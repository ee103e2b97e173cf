"""One blocking connection to the server. Redis answers at once, so nothing else need wait."""

import os
import select
import socket
import ssl
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import hiredis

from pytest_publishrace.engine.service import Endpoint
from pytest_publishrace.errors import PublishraceError

Word = bytes | str | int | float
ReplyError = hiredis.ReplyError
PATIENCE = 30.0
_MORE = object()


class Lost(PublishraceError):
    """The server did not answer."""


@dataclass(frozen=True)
class Address:
    host: str
    """Or the path of a socket, if there is no port."""
    port: int = 0
    user: str = ""
    password: str = field(default="", repr=False)
    tls: bool = False

    @property
    def endpoint(self) -> Endpoint:
        return self.port or self.host

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host


class Connection:
    def __init__(self, address: Address) -> None:
        self._address, self._reader = address, hiredis.Reader(notEnoughData=_MORE)
        self.raw = bytearray()
        """What `exchange` and `listen` have read, for whoever passes it on."""
        try:
            self.sock = _connect(address)
        except OSError as error:
            raise Lost(f"Cannot connect to Redis at {address}: {error}") from None
        try:
            self.log_in()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.sock.close()

    def log_in(self) -> None:
        __tracebackhide__ = True
        if (address := self._address).password or address.user:
            self.call("AUTH", *filter(None, [address.user]), address.password)

    def call(self, *words: Word) -> Any:
        __tracebackhide__ = True
        return self.all([words])[0]

    def ask(self, *words: Word) -> Any:
        """An error is returned."""
        return self.all([words], strict=False)[0]

    def all(self, commands: Iterable[Sequence[Word]], strict: bool = True) -> list[Any]:
        """Our own commands, whose replies are passed on to nobody."""
        __tracebackhide__ = True
        commands, kept = list(commands), len(self.raw)
        self._send(*commands)
        replies = [self._reply() for _ in commands]
        del self.raw[kept:]
        for words, reply in zip(commands, replies, strict=True):
            if strict and isinstance(reply, ReplyError):
                name = words[0].decode() if isinstance(words[0], bytes) else words[0]
                raise PublishraceError(f"Redis at {self._address} refused {name}: {reply}")
        return replies

    def exchange(self, words: Sequence[Word]) -> Any:
        self._send(words)
        return self._reply()

    def listen(self, *commands: Sequence[Word]) -> list[Any]:
        """For a subscriber, whose replies cannot be counted: all that comes before a PING's."""
        token, heard = os.urandom(8).hex().encode(), list[Any]()
        self._send(*commands, ("PING", token))
        while (reply := self._next()) not in (token, [b"pong", token]):
            heard.append(reply)
        pong = b"*2\r\n$4\r\npong\r\n" * (reply != token) + b"$16\r\n%s\r\n" % token
        self.raw = self.raw.replace(pong, b"")
        return heard

    def receive_if_any(self) -> None:
        """Another thread may have read what made the socket ready."""
        poller = select.poll()
        poller.register(self.sock, select.POLLIN)
        if poller.poll(0):
            self._receive()

    def _receive(self) -> None:
        try:
            if not (data := self.sock.recv(2**16)):
                raise OSError("it closed the connection")
        except OSError as error:
            raise Lost(f"Redis at {self._address} did not answer: {error}") from None
        self.raw += data
        self._reader.feed(data)

    def _send(self, *commands: Sequence[Word]) -> None:
        packed = (hiredis.pack_command(cast(Any, tuple(words))) for words in commands)
        try:
            self.sock.sendall(b"".join(packed))
        except OSError as error:
            raise Lost(f"Redis at {self._address} did not answer: {error}") from None

    def _next(self) -> Any:
        while (reply := self._reader.gets()) is _MORE:
            self._receive()
        return reply

    def _reply(self) -> Any:
        while isinstance(reply := self._next(), hiredis.PushNotification):
            pass
        return reply


def _connect(address: Address) -> socket.socket:
    if not address.port:
        with socket.socket(socket.AF_UNIX) as sock:
            sock.settimeout(PATIENCE)
            sock.connect(address.host)
            return sock.dup()
    sock = socket.create_connection((address.host, address.port), 5)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if address.tls:
        sock = ssl.create_default_context().wrap_socket(sock, server_hostname=address.host)
    sock.settimeout(PATIENCE)
    return sock
