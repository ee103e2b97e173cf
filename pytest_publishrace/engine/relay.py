"""A loopback listener in front of a server.

Its own thread relays traffic. During a race, the thread that runs the race borrows the loop, so
a step costs no hand-over between threads.
"""

import select
import selectors
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from pytest_publishrace.engine.traffic import OWN_THREAD


class Relay:
    def __init__(self) -> None:
        """It serves from here on, so a subclass calls this last."""
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self.failure = ""
        """Why a connection was turned away."""
        self._spare = socket.socket()
        """A descriptor with which to turn a client away when there is no other."""
        self._selector = selectors.DefaultSelector()
        self._bell, self._rope = socket.socketpair()
        self._rope.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._selector.register(self._bell, selectors.EVENT_READ, partial(self._bell.recv, 4096))
        self._loop = threading.Lock()
        self._turnstile = threading.Lock()
        self._closing = False
        self.thread = threading.Thread(target=self._relay, name=OWN_THREAD, daemon=True)
        self.thread.start()

    def wake(self) -> None:
        """End the present `poll`, from any thread."""
        with suppress(OSError):
            self._rope.send(b"!")

    def fileno(self) -> int:
        return self._selector.fileno()

    def poll(self, timeout: float | None) -> bool:
        """Handle what the sockets have, and say whether there was anything."""
        if timeout and timeout < 0.001:  # epoll counts in milliseconds
            with suppress(ValueError):
                select.select([self._selector], [], [], timeout)
                timeout = 0
        ready = self._selector.select(timeout)
        for key, _ in ready:
            key.data()
        return bool(ready)

    def close(self) -> None:
        with self._in_hand():
            self._closing = True
            self._close_links()
        self.thread.join()
        for resource in (self._selector, self._listener, self._spare, self._bell, self._rope):
            resource.close()

    def _relay(self) -> None:
        while True:
            with self._turnstile:
                if self._closing:
                    return
                self._loop.acquire()
            try:
                self.poll(self._patience())
            finally:
                self._loop.release()

    def _accept(self) -> None:
        try:
            sock, (_, port) = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as problem:
            self.failure = f"Cannot accept another connection: {problem}"
            return self._turn_away(problem)
        with suppress(OSError):  # on macOS, if the client has already gone
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._welcome(sock, port)

    def _turn_away(self, problem: OSError) -> None:
        """Left waiting, the client would hang and the listener would wake us without end."""
        self._spare.close()
        try:
            with self._listener.accept()[0] as sock:
                reason = f"publishrace's proxy cannot accept a connection: {problem}"
                sock.send(self._refusal(reason))
        except OSError:
            time.sleep(0.05)  # another thread took the descriptor
        with suppress(OSError):
            self._spare = socket.socket()

    @contextmanager
    def _in_hand(self) -> Iterator[None]:
        """The caller drives `poll`."""
        with self._turnstile:
            self.wake()
            with self._loop:
                yield

    def _patience(self) -> float | None:
        """How long the relay's own thread may wait for traffic."""
        return None

    def _welcome(self, sock: socket.socket, port: int) -> None:
        raise NotImplementedError

    def _refusal(self, reason: str) -> bytes:
        raise NotImplementedError

    def _close_links(self) -> None:
        raise NotImplementedError
