"""What a command touches, as the server tells it."""

from __future__ import annotations

import hashlib
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any

from pytest_publishrace.redis.connection import Connection, ReplyError

SCRIPTS = {b"EVAL", b"EVAL_RO"}
BY_DIGEST = {b"EVALSHA", b"EVALSHA_RO"}
FUNCTIONS = {b"FCALL", b"FCALL_RO"}
SUBSCRIBING = {b"SUBSCRIBE", b"PSUBSCRIBE", b"SSUBSCRIBE"}
UNSUBSCRIBING = {b"UNSUBSCRIBE", b"PUNSUBSCRIBE", b"SUNSUBSCRIBE"}
PUBLISHING = {b"PUBLISH", b"SPUBLISH"}
STREAM_READS = {b"XREAD", b"XREADGROUP"}
_ON_CHANNELS = {*SUBSCRIBING, *UNSUBSCRIBING, *PUBLISHING, b"PUBSUB"}
_BEYOND_THEIR_KEYS = {*SCRIPTS, *BY_DIGEST, *FUNCTIONS, b"SORT", b"SORT_RO", b"MOVE", b"COPY"}
_MOVES = {b"BLMOVE", b"BRPOPLPUSH"}
_TIMEOUT_AT = {b"BLMPOP": 1, b"BZMPOP": 1} | dict.fromkeys(
    (b"BLPOP", b"BRPOP", b"BZPOPMIN", b"BZPOPMAX", *_MOVES), -1
)
_CHORE = re.compile(rb"unacked_(index|mutex)$|\bceleryev/worker\.|^rq:worker:")
_WORD = re.compile(rb"(?![a-f]{4,}$)[a-z]{1,16}")


@dataclass(eq=False)
class Command:
    words: list[bytes]
    name: bytes
    flags: Sequence[bytes] = ()
    keys: Sequence[bytes] = ()
    body: list[Command] = field(default_factory=list)
    """For EXEC: what was queued."""
    is_queued: bool = False
    is_step: bool = False
    batch: int = 0
    """The same for those that were sent together."""
    timeout: float | None = None
    """Seconds for which it would block."""
    is_released: bool = False
    is_offered: bool = False
    is_answered: bool = False
    database: int = 0
    watched: Sequence[tuple[int, bytes]] = ()
    reply: Any = None

    @property
    def parts(self) -> list[Command]:
        return self.body or [self]

    @property
    def is_script(self) -> bool:
        return self.name in SCRIPTS | BY_DIGEST | FUNCTIONS

    @property
    def may_write(self) -> bool:
        return b"write" in self.flags or (self.is_script and not self.name.endswith(b"_RO"))

    @property
    def uses_channels(self) -> bool:
        return self.name in _ON_CHANNELS

    @property
    def reaches_any_key(self) -> bool:
        """A script may use keys that it has not declared, and SCAN or FLUSHDB names none."""
        is_on_data = b"write" in self.flags or b"readonly" in self.flags
        return self.name in _BEYOND_THEIR_KEYS or (is_on_data and not self.keys)

    @property
    def is_a_chore(self) -> bool:
        """Celery's and RQ's heartbeats and receipts. A worker that is held in one takes no job."""
        names = [n for p in self.parts for n in (p.words[1:2] if p.uses_channels else p.keys)]
        names = [name for name in names if not name.endswith(b"unacked")]
        return bool(names) and all(map(_CHORE.search, names))

    @property
    def sources(self) -> Sequence[bytes]:
        """The keys that a blocking command waits on."""
        return self.keys[:1] if self.name in _MOVES else self.keys

    @property
    def signature(self) -> int:
        return zlib.crc32(b" ".join(part._shape() for part in self.parts))

    def without_waiting(self) -> list[bytes]:
        words = list(self.words)
        if self.name in STREAM_READS:
            at = _block_at(words)
            del words[at : at + 2]
        else:
            words[_TIMEOUT_AT[self.name]] = b"0.01"
        return words

    def _shape(self) -> bytes:
        if self.name in SCRIPTS | BY_DIGEST and self.words[1:]:  # clients switch between the two
            return digest_of(self.words[1]) if self.name in SCRIPTS else self.words[1].lower()
        # The last part of a key is usually an id. What is left tells a heartbeat from the work.
        parts = re.findall(rb"[A-Za-z0-9]+", self.keys[0][:200]) if self.keys else []
        stem = []
        for part in parts[:-1] or parts:
            if _WORD.fullmatch(part):
                stem.append(part)
            elif stem or len(part) > 2:
                break
        return b":".join([self.name, *stem[:2]])


class Catalog:
    def __init__(self, control: Connection) -> None:
        self._control = control
        self._known: dict[bytes, Any] = {}

    def read(self, words: list[bytes]) -> Command:
        command = Command(words, words[0].upper())
        info = self._info(words[0])
        if info and words[1:] and info[9:] and info[9]:
            info = self._info(b"|".join(words[:2]))
        if not info:
            return command
        command.flags = info[2]
        if not command.uses_channels and (info[3] or b"movablekeys" in command.flags):
            keys = self._control.ask("COMMAND", "GETKEYS", *words)
            command.keys = [] if isinstance(keys, ReplyError) else keys
        command.is_step = bool(command.keys) or command.reaches_any_key or command.uses_channels
        command.timeout = _timeout_of(command) if command.keys else None
        return command

    def lacks_script(self, command: Command) -> bool:
        names_one = command.name in BY_DIGEST and command.words[1:]
        return bool(names_one) and self._control.ask("SCRIPT", "EXISTS", command.words[1]) == [0]

    def _info(self, name: bytes) -> Any:
        if (name := name.lower()) not in self._known:
            (self._known[name],) = self._control.call("COMMAND", "INFO", name)
        return self._known[name]


def digest_of(script: bytes) -> bytes:
    return hashlib.sha1(script, usedforsecurity=False).hexdigest().encode()


def _timeout_of(command: Command) -> float | None:
    """None too for one that the server will refuse."""
    words, seconds = command.words, -1.0
    with suppress(ValueError, IndexError):
        if command.name in _TIMEOUT_AT:
            seconds = float(words[_TIMEOUT_AT[command.name]])
        elif command.name in STREAM_READS:
            seconds = int(words[_block_at(words) + 1]) / 1000
    return (seconds or inf) if 0 <= seconds < inf else None


def _block_at(words: list[bytes]) -> int:
    upper, at = [word.upper() for word in words], 1
    while upper[at] not in (b"BLOCK", b"STREAMS"):
        at += 3 if upper[at] == b"GROUP" else 1
    return at if upper[at] == b"BLOCK" else len(words)
