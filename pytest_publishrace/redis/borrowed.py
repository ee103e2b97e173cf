"""The test's keys on somebody else's server.

Each database that the application uses stands for an empty one that nobody is connected to. A
connection that stays on it keeps other runs away. Only keys that the application made are deleted.
"""

import random
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.redis.commands import (
    BY_DIGEST,
    FUNCTIONS,
    PUBLISHING,
    SCRIPTS,
    Command,
    digest_of,
)
from pytest_publishrace.redis.connection import Address, Connection, ReplyError
from pytest_publishrace.redis.keyspace import Key, Keyspace, text_of

_ELSEWHERE = {b"SWAPDB", b"MOVE", b"MIGRATE", b"FUNCTION", *FUNCTIONS}
_LEAVES = re.compile(rb"""['"\[](select|flushall|flushdb|swapdb|move|copy|migrate)['"\]]""", re.I)
_FLUSHES = (b"FLUSHDB", b"FLUSHALL")
_ADVICE = "Leave --publishrace-redis-url unset, and publishrace starts a server of its own."
_MOST_DATABASES = 256


class Borrowed(Keyspace):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._places: dict[int, int] = {}
        self._ours: set[Key] = set()
        self._scripts: set[bytes] = set()
        self._claims = ExitStack()
        self._claims.callback(self.control.close)
        with ExitStack() as on_failure:
            on_failure.push(self._claims)
            self.clients.add(self.control.call("CLIENT", "ID"))
            self.place_of(0)
            on_failure.pop_all()

    def close(self) -> None:
        with self._claims:
            self._each(self._ours, lambda key: ("DEL", key[1]))

    def place_of(self, database: int) -> int:
        if database not in self._places:
            self._places[database] = self._claim()
        return self._places[database]

    def refusal(self, command: Command) -> str:
        name, words = command.name, command.words
        verb = words[1].upper() if words[1:] else b""
        script = b"".join(words[1:2] if name in SCRIPTS else words[2:3])
        is_script = name in SCRIPTS or (name, verb) == (b"SCRIPT", b"LOAD")
        if name in BY_DIGEST and verb.lower() not in self._scripts:
            return "NOSCRIPT No matching script. Please use EVAL."  # so that we get to see it
        if (
            name in _ELSEWHERE
            or (b"admin" in command.flags and (name, verb) != (b"CONFIG", b"GET"))
            or (name == b"SCRIPT" and verb not in (b"LOAD", b"EXISTS"))
            or (name == b"COPY" and b"DB" in map(bytes.upper, words[3:]))
            or (command.is_queued and name in _FLUSHES)
            or (is_script and _LEAVES.search(script))
            or (name in PUBLISHING and self._strangers("TYPE", "pubsub"))
        ):
            return f"ERR publishrace: {text_of(name)} could reach what is not the test's. {_ADVICE}"
        if is_script:
            self._scripts.add(digest_of(script))
        return ""

    def run(self, command: Command, send: Callable[[list[bytes]], Any]) -> Any:
        self.note(command)
        if command.name in _FLUSHES:
            gone = (
                k for k in self.keys() if command.name == b"FLUSHALL" or k[0] == command.database
            )
            self._each(gone, lambda key: ("DEL", key[1]))
            return send([b"SELECT", b"%d" % self.place_of(command.database)])  # for its +OK
        if (command.name, *map(bytes.upper, command.words[1:2])) == (b"SCRIPT", b"EXISTS"):
            known = (w if w.lower() in self._scripts else b"0" * 40 for w in command.words[2:])
            return send([*command.words[:2], *known])
        if not any(part.may_write and part.reaches_any_key for part in command.parts):
            return send(command.words)
        before = self.keys()
        try:
            return send(command.words)
        finally:
            self._ours |= self._present() - before

    def note(self, command: Command) -> None:
        super().note(command)
        named = {(command.database, key) for p in command.parts if p.may_write for key in p.keys}
        if new := named - self._ours:
            found = self._each(new, lambda key: ("EXISTS", key[1]))
            self._refuse({key for key in new if found[key]})
            self._ours |= new

    def keys(self) -> set[Key]:
        self._refuse((present := self._present()) - self._ours)
        return present

    def _present(self) -> set[Key]:
        return {(n, key) for n in self._places for key in self.on(n).call("KEYS", "*")}

    def _refuse(self, foreign: set[Key]) -> None:
        if foreign:
            database, key = min(foreign)
            raise PublishraceError(
                f"Something that did not connect with race_redis.url wrote {text_of(key)!r} to "
                f"database {self._places[database]} of Redis at {self.address}. It is left alone. "
                + _ADVICE
            )

    def _strangers(self, *which: str) -> list[int]:
        """The database of each."""
        listing = self.control.call("CLIENT", "LIST", *which)
        clients = re.findall(rb"(?m)^id=(\d+) .*? db=(\d+) ", listing)
        return [int(place) for number, place in clients if int(number) not in self.clients]

    def _claim(self) -> int:
        """Never database 0, where everybody begins."""
        claim = Connection(self.address)
        self._claims.callback(claim.close)
        self.clients.add(claim.call("CLIENT", "ID"))
        places = [n for n in range(1, _MOST_DATABASES) if n not in self._places.values()]
        for place in random.SystemRandom().sample(places, len(places)):
            is_there = not isinstance(claim.ask("SELECT", place), ReplyError)
            if is_there and not claim.call("DBSIZE") and place not in self._strangers():
                return place
        raise PublishraceError(
            f"Redis at {self.address} has no database but 0 that is empty and unused. {_ADVICE}"
        )
