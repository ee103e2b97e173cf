"""The test's keys: which they are, and how they are saved, restored, compared and aged."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from pytest_publishrace.engine.service import Row, TableChanges
from pytest_publishrace.redis.commands import Command
from pytest_publishrace.redis.connection import Address, Connection, Word

Key = tuple[int, bytes]
"""With the number by which the application knows its database."""
_READS: dict[bytes, tuple[Word, ...]] = {
    b"string": ("GET",),
    b"list": ("LRANGE", 0, -1),
    b"set": ("SMEMBERS",),
    b"hash": ("HGETALL",),
    b"zset": ("ZRANGE", 0, -1, "WITHSCORES"),
    b"stream": ("XRANGE", "-", "+"),
}


class Entry(NamedTuple):
    dump: bytes
    milliseconds: int
    """Left to live, or 0 for no end."""
    row: Row


class Keyspace:
    """On a server that is ours alone."""

    def __init__(self, address: Address) -> None:
        self.address, self.control = address, Connection(address)
        self.clients: set[int] = set()
        """The server's ids of the application's connections."""
        self._selected = 0
        self._changed: set[Key] | None = None
        """Since the last restore. None if any may have."""
        self._restored: dict[Key, Entry] | None = None

    def close(self) -> None:
        try:
            self.control.call("FLUSHALL")
            self.control.all([("SCRIPT", "FLUSH"), ("FUNCTION", "FLUSH")], strict=False)
        finally:
            self.control.close()

    # For the application's commands

    def place_of(self, database: int) -> int:
        """The server's number for it."""
        return database

    def refusal(self, command: Command) -> str:
        """An error to answer in the server's place."""
        return ""

    def run(self, command: Command, send: Callable[[list[bytes]], Any]) -> Any:
        self.note(command)
        return send(command.words)

    def note(self, command: Command) -> None:
        for part in command.parts:
            if part.may_write and part.reaches_any_key:
                self._changed = None
            elif part.may_write and self._changed is not None:
                self._changed.update((command.database, key) for key in part.keys)

    # For us

    def on(self, database: int) -> Connection:
        if (place := self.place_of(database)) != self._selected:
            self.control.call("SELECT", place)
            self._selected = place
        return self.control

    def keys(self) -> set[Key]:
        lines = self.control.call("INFO", "keyspace").splitlines()
        used = [int(line[2:].partition(b":")[0]) for line in lines if line.startswith(b"db")]
        return {(n, key) for n in used for key in self.on(n).call("KEYS", "*")}

    def save(self) -> dict[Key, Entry]:
        return self._entries(self.keys())

    def restore(self, saved: dict[Key, Entry]) -> None:
        """Each run begins with the same time left on every key."""
        keys = self._suspects(saved) | {key for key, entry in saved.items() if entry.milliseconds}

        def put_back(key: Key) -> Sequence[Word]:
            if entry := saved.get(key):
                return "RESTORE", key[1], entry.milliseconds, entry.dump, "REPLACE"
            return "DEL", key[1]

        self._each(keys, put_back)
        self._changed, self._restored = set(), saved

    def changes(self, saved: dict[Key, Entry]) -> TableChanges:
        keys, changes = self._suspects(saved), TableChanges()
        now = self._entries(keys)
        for key in sorted(keys):
            old, new = (side[key].row if key in side else None for side in (saved, now))
            if old != new:
                changes.removed.extend([old] if old else [])
                changes.added.extend([new] if new else [])
        return changes

    def advance(self, delta: timedelta, spared: Collection[Key] = ()) -> None:
        left = self._each(self.keys().difference(spared), lambda key: ("PTTL", key[1]))
        passed = delta // timedelta(milliseconds=1)
        mortal = [key for key, milliseconds in left.items() if milliseconds >= 0]
        self._each(mortal, lambda key: ("PEXPIRE", key[1], left[key] - passed))
        self._changed = None

    def _suspects(self, saved: dict[Key, Entry]) -> set[Key]:
        if self._changed is None or saved is not self._restored:
            return self.keys() | saved.keys()
        return set(self._changed)

    def _entries(self, keys: Collection[Key]) -> dict[Key, Entry]:
        kinds = self._each(keys, lambda key: ("TYPE", key[1]))
        keys = [key for key in keys if kinds[key] != b"none"]

        def read(key: Key) -> Sequence[Word]:
            name, *more = _READS.get(kinds[key], ("DUMP",))
            return name, key[1], *more

        values, left = self._each(keys, read), self._each(keys, lambda key: ("PTTL", key[1]))
        dumps = self._each(keys, lambda key: ("DUMP", key[1]))
        return {
            key: Entry(dump, max(left[key], 0), _row(key, kinds[key], values[key], left[key] > 0))
            for key, dump in dumps.items()
            if dump and left[key]
        }

    def _each(self, keys: Iterable[Key], words: Callable[[Key], Sequence[Word]]) -> dict[Key, Any]:
        groups, replies = defaultdict(list), dict[Key, Any]()
        for key in keys:
            groups[key[0]].append(key)
        for database, group in groups.items():
            replies.update(zip(group, self.on(database).all(map(words, group)), strict=True))
        return replies


def text_of(value: Any) -> Any:
    if isinstance(value, dict):
        return {text_of(name): text_of(part) for name, part in value.items()}
    if isinstance(value, list):
        return [text_of(part) for part in value]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _row(key: Key, kind: bytes, value: Any, expires: bool) -> Row:
    value = text_of(value)
    if kind in (b"hash", b"zset"):
        value = dict(sorted(zip(value[::2], value[1::2], strict=True)))
    elif kind == b"set":
        value = sorted(value)
    elif kind == b"stream":
        value = [fields for _, fields in value]  # the ids are times
    return {
        **({"database": str(key[0])} if key[0] else {}),
        "key": text_of(key[1]),
        text_of(kind): value if isinstance(value, str) else json.dumps(value),
        **({"expires": "yes"} if expires else {}),
    }
