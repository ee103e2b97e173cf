"""A statement or a call that waits for its turn."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

from pytest_publishrace.postgres.locks import Locks
from pytest_publishrace.postgres.proxy.link import Link
from pytest_publishrace.race.outside import Call, Dropped


@dataclass(slots=True, eq=False)
class Use:
    """What a race knows about one connection's present transaction."""

    owner: int | None = None
    worked: bool = False
    has_snapshot: bool = False
    unscheduled: bool = False
    locks: Locks = field(default_factory=Locks)
    begin: bytes = b""

    def forget(self) -> None:
        self.worked, self.locks = False, Locks()


@dataclass(slots=True, eq=False)
class Ticket:
    signature: int
    link: Link | None = None
    call: HeldCall | None = None
    outlasting: bool = False
    sender: int | None = None

    @property
    def port(self) -> int | None:
        return self.link.peer_port if self.link else self.call.peer_port if self.call else None


class HeldCall(Call):
    def __init__(
        self,
        hold: Callable[[Ticket], bool],
        service: str,
        action: str,
        detail: str,
        port: int | None,
    ):
        super().__init__(service, action, detail, port)
        self._hold = hold
        self._turn = threading.Semaphore(0)
        self.owner: int | None = None
        self.dropped = self.loses_reply = self.ended = False

    def begin(self) -> None:
        self._wait(outlasting=False)

    def outlast_others(self) -> None:
        self._wait(outlasting=True)

    def end(self) -> None:
        self.ended = True
        if self.loses_reply:
            raise Dropped

    def let_go(self) -> None:
        self._turn.release()

    def _wait(self, outlasting: bool) -> None:
        signature = zlib.crc32(f"{self.service} {self.action} {outlasting}".encode())
        sender = None if self.peer_port else threading.get_native_id()
        if self._hold(Ticket(signature, None, self, outlasting, sender)):
            self._turn.acquire()
        if self.dropped:
            raise Dropped
