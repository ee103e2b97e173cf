"""The other local processes that take part: the application's, and those that it talks to."""

import ctypes
import os
import socket
import struct
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

from pytest_publishrace.engine import proc
from pytest_publishrace.engine.service import Endpoint

BETWEEN_LOOKS = 1.0
"""A look takes milliseconds, and some servers connect anew for each request."""
_libc = ctypes.PyDLL(None)


class Peers:
    def __init__(self) -> None:
        self.pids: set[int] = set()
        self.hidden = False
        """A client is another user's process, or in a container."""
        self._pid = os.getpid()
        self._to_ourselves: dict[int, int] = {}
        self._listening: set[int] = set()
        self._sockets: dict[int, tuple[int, Endpoint]] = {}
        """This process's: each descriptor's own port and far end."""
        self._met: set[Endpoint] = set()
        self._next_look = 0.0

    def descriptor(self, port: int) -> int | None:
        """Of this process's connection from that port to one of its own servers."""
        known = self._to_ourselves.get(port)
        if known is None or _address(_libc.getsockname, known) != port:
            self._list_sockets()
        return self._to_ourselves.get(port)

    def meet(self, clients: Iterable[int], servers: Collection[Endpoint], now: float) -> None:
        """Find who is behind our clients and this process's own connections, but for `servers`."""
        self._list_sockets()
        known = {*self._met, *servers, *self._listening, *self._to_ourselves, ""}
        callers, asked = {*clients} - known, set[Endpoint]()
        for descriptor, (port, end) in self._sockets.items():
            if end not in known and isinstance(end, str):
                self._met.add(end)
                self.pids |= {_peer_of(descriptor)} - {0, self._pid}
            elif isinstance(end, int) and end not in known:
                (callers if port in self._listening else asked).add(end)
        if asked or (callers and (not self.pids or now > self._next_look)):
            self._look(callers, asked, servers)
            self._met |= callers | asked
            self._next_look = now + BETWEEN_LOOKS

    def _look(self, callers: set[int], asked: set[Endpoint], servers: Collection[Endpoint]) -> None:
        sockets = [
            (one.laddr.port, one.raddr.port if one.raddr else None, one.pid)
            for one in psutil.net_connections("tcp")
            if one.laddr and one.status in ("ESTABLISHED", "LISTEN") and one.pid != self._pid
        ]
        ours = {port for port, _ in self._sockets.values()}
        for port, far_end, pid in sockets:
            is_a_caller = port in callers and far_end in self._listening
            if pid and (is_a_caller or (port in asked and far_end in ours)):
                self.pids |= {pid, *self._fellow_workers(pid)}
            self.hidden = self.hidden or (is_a_caller and not pid)
        asked = asked | {end for _, end, pid in sockets if end and pid in self.pids} - {*servers}
        self.pids |= {pid for port, end, pid in sockets if pid and not end and port in asked}

    def _fellow_workers(self, pid: int) -> list[int]:
        with suppress(psutil.Error):
            parent = psutil.Process(pid).parent()
            if parent and self._pid in [ancestor.pid for ancestor in parent.parents()]:
                return [child.pid for child in parent.children()]
        return []

    def _list_sockets(self) -> None:
        self._sockets = {}
        for descriptor in map(int, os.listdir("/dev/fd") if proc.AVAILABLE else ()):
            if (own := _address(_libc.getsockname, descriptor)) is not None:
                end = _address(_libc.getpeername, descriptor) or ""
                self._sockets[descriptor] = own if isinstance(own, int) else 0, end
        self._listening = {port for port, end in self._sockets.values() if port and not end}
        self._to_ourselves = {
            port: descriptor
            for descriptor, (port, end) in self._sockets.items()
            if end in self._listening
        }


def _address(ask: "ctypes._NamedFuncPointer", descriptor: int) -> Endpoint | None:
    """A socket object would change the descriptor's blocking mode."""
    buffer, size = ctypes.create_string_buffer(128), ctypes.c_int(128)
    if ask(descriptor, buffer, ctypes.byref(size)):
        return None
    raw = buffer.raw[: size.value]
    (family,) = struct.unpack_from("H", raw)
    if family in (socket.AF_INET, socket.AF_INET6):
        return int.from_bytes(raw[2:4])
    return os.fsdecode(raw[2:].rstrip(b"\0")) if family == socket.AF_UNIX else None


def _peer_of(descriptor: int) -> int:
    credentials, size = (ctypes.c_int * 3)(), ctypes.c_int(12)
    option = socket.SOL_SOCKET, socket.SO_PEERCRED
    _libc.getsockopt(descriptor, *option, credentials, ctypes.byref(size))
    return int(credentials[0])
