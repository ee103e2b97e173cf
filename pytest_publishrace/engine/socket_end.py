"""A non-blocking socket and its unsent bytes."""

import selectors
import socket
import ssl
from collections.abc import Callable

_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class End:
    def __init__(
        self, sock: socket.socket, selector: selectors.BaseSelector, on_ready: Callable[[], None]
    ) -> None:
        sock.setblocking(False)
        self.sock, self._selector, self._on_ready = sock, selector, on_ready
        self.unsent = bytearray()
        self._events = 0
        self.watch(read=True)

    def read(self) -> bytes | None:
        """None once the peer has gone."""
        if not self._events & selectors.EVENT_READ:
            return b""
        try:
            return self.sock.recv(2**16) or None
        except _NOT_NOW:
            return b""
        except OSError:
            return None

    def write(self, messages: list[bytes]) -> None:
        for message in messages:
            self.unsent += message
        messages.clear()
        try:
            del self.unsent[: self.sock.send(self.unsent)]
        except _NOT_NOW:
            pass
        except OSError:
            self.unsent.clear()  # the next read reports it

    def watch(self, read: bool) -> None:
        events = read * selectors.EVENT_READ | bool(self.unsent) * selectors.EVENT_WRITE
        if events != self._events:
            if self._events:
                self._selector.unregister(self.sock)
            if events:
                self._selector.register(self.sock, events, self._on_ready)
            self._events = events

    def close(self) -> None:
        self.unsent.clear()
        self.watch(read=False)
        self.sock.close()
