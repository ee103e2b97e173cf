"""A command, and the arrival of what was held for a client, each as an operation."""

from __future__ import annotations

import re
import zlib
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from pytest_publishrace.engine.footprint import EVERYTHING
from pytest_publishrace.engine.search.model import LATE_REPLY
from pytest_publishrace.engine.service import Holder, Operation, Outcome
from pytest_publishrace.redis.commands import PUBLISHING, Command
from pytest_publishrace.redis.connection import ReplyError
from pytest_publishrace.redis.keyspace import text_of
from pytest_publishrace.redis.link import Link

if TYPE_CHECKING:
    from pytest_publishrace.redis.service import Redis

DEAD = "ERR publishrace: this actor has crashed, so its commands no longer reach Redis"
_MALFORMED = ("ERR wrong number of arguments", "ERR syntax error", "ERR Error compiling", "NOAUTH")
_LONGEST_WORD, _MOST_WORDS = 60, 10


class Sent(Operation):
    """One command, or all between MULTI and EXEC."""

    is_plain = True
    _has_waited = False

    def __init__(self, redis: Redis, link: Link, command: Command) -> None:
        self._redis, self._proxy, self.link, self.command = redis, redis.proxy, link, command
        self.port, self.signature, command.is_offered = link.port, command.signature, True

    @property
    def text(self) -> str:
        text = "; ".join(_shown(part.words) for part in self.command.parts)
        return f"Redis: MULTI; {text}; EXEC" if self.command.body else f"Redis: {text}"

    @property
    def values(self) -> int:
        return hash(tuple(word for part in self.command.parts for word in part.words[1:]))

    @property
    def error(self) -> str:
        return str(self.command.reply) if isinstance(self.command.reply, ReplyError) else ""

    @property
    def is_malformed(self) -> bool:
        return self.error.startswith(_MALFORMED)

    @property
    def answer(self) -> Hashable:
        reply = self.command.reply
        if self._has_waited:
            return None
        return self.error.partition(" ")[0], reply is None, bool(reply)

    @property
    def outcome(self) -> str:
        if self._has_waited:
            return "finds nothing, and waits"
        return self.error or _shown_reply(self.command.reply)

    def perform(self, fault: str = "", memo: Hashable = None) -> Outcome:
        redis, link, command = self._redis, self.link, self.command
        if link.closed or command.is_answered:
            return Outcome(EVERYTHING)
        if link.queue[0] is not command:
            return redis.queue_up(self)
        command.is_released = True
        self._proxy.pump(link, offers=False)
        self.footprint, names = redis.footprints.of(command, memo)
        outcome = Outcome(self.footprint, memo=names)
        if not command.is_answered and not link.closed:
            self._has_waited = True
            link.deliver()
            if not redis.wait(self):
                return outcome
            return outcome._replace(holders=(Holder(None),), may_idle=True)
        self._note_effect()
        redis.hold_news()
        self.faults = ("lost_reply",) * self.wrote
        if fault in self.faults:
            link.close()
            return outcome
        if rest := self.rest():
            return outcome._replace(next=rest)
        self.faults += (LATE_REPLY,)
        if fault == LATE_REPLY:
            return outcome._replace(next=Delivery(redis, link, "(gets the reply)", self))
        self._proxy.pump(link)
        return outcome

    def rest(self) -> Sent | None:
        """The next of its pipeline. The replies go out together, after the last."""
        link = self.link
        if link.closed or not link.queue or link.queue[0].is_offered:
            return None
        rest = self._redis.operation(link, link.queue[0])
        rest.after, link.holds_a_reply = self, True
        return rest

    def let_pass(self, alone: bool = False) -> None:
        self.command.is_released = True
        for other in self.link.queue:
            other.is_released |= (
                not (alone or other.is_offered) and other.batch == self.command.batch
            )
        self._proxy.pump(self.link)
        self.footprint, _ = self._redis.footprints.of(self.command)
        self._note_effect()

    def refuse(self) -> None:
        link = self.link
        if link.queue and link.queue[0] is self.command:
            with self._proxy.using(link):
                link.refuse_first(DEAD)
                link.holds_a_reply = False
            self._proxy.pump(link)
        elif not self.command.is_answered:
            link.close()

    def _note_effect(self) -> None:
        command = self.command
        may_have = any(part.may_write or part.name in PUBLISHING for part in command.parts)
        self.wrote = may_have and not self.error and command.reply not in (None, 0)


class Delivery(Operation):
    """A reply, a job or a message reaches its client."""

    kind = "resume"
    signature = zlib.crc32(b"resume")

    def __init__(self, redis: Redis, link: Link, text: str, after: Sent | None = None) -> None:
        self._proxy, self._link, self._text, self.after = redis.proxy, link, text, after
        link.holds_a_reply = True

    @property
    def text(self) -> str:
        return self._text

    def perform(self, fault: str = "", memo: Hashable = None) -> Outcome:
        self.let_pass()
        return Outcome()

    def let_pass(self, alone: bool = False) -> None:
        self._link.deliver()
        self._proxy.pump(self._link)

    def refuse(self) -> None:
        self._link.close()


def told(news: Command | list[Any], who: str = "") -> str:
    if isinstance(news, list):
        return f"(a subscriber gets {_shown_reply(news[0][-1])} from Redis)"
    if news.reply is None:
        return "(stops waiting)"
    return f"({who}takes {_shown_reply(news.reply)} with {_shown(news.words)})"


def _shown(words: list[bytes]) -> str:
    texts = [text_of(word[: _LONGEST_WORD + 1]) for word in words[:_MOST_WORDS]]
    texts = [_cut(text if re.fullmatch(r"[!-~]+", text) else repr(text)) for text in texts]
    return " ".join(texts + ["..."] * (len(words) > _MOST_WORDS))


def _shown_reply(reply: Any) -> str:
    return "nil" if reply is None else _cut(str(text_of(reply)))


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_WORD else f"{text[:_LONGEST_WORD]}..."
