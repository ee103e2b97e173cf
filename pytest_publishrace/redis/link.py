"""One client's connection: its commands in order, and the replies that it has yet to get."""

from __future__ import annotations

import hmac
import socket
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import hiredis

from pytest_publishrace.clock import monotonic
from pytest_publishrace.engine.socket_end import End
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.redis.commands import STREAM_READS, SUBSCRIBING, UNSUBSCRIBING, Command
from pytest_publishrace.redis.connection import Connection, Lost, ReplyError

if TYPE_CHECKING:
    from pytest_publishrace.redis.keyspace import Key
    from pytest_publishrace.redis.proxy import Proxy

_UNSUPPORTED = {b"MONITOR", b"SYNC", b"PSYNC", b"SHUTDOWN", b"REPLICAOF", b"SLAVEOF"}
_LONGEST_LOGIN = 2**16


class Link:
    def __init__(self, proxy: Proxy, client: End, port: int) -> None:
        self._proxy, self._client, self.port = proxy, client, port
        self._keyspace, self._reader = proxy.keyspace, hiredis.Reader()
        self.server = Connection(self._keyspace.address)
        self._id = self.server.call("CLIENT", "ID")
        self._keyspace.clients.add(self._id)
        self.queue: deque[Command] = deque()
        self.waits_since: float | None = None
        """The first in the queue is a blocking command that has found nothing."""
        self.holds_a_reply = self.closed = self.has_left = False
        self._received = 0
        self._transaction: list[Command] | None = None
        self._reset()

    def _reset(self) -> None:
        self._is_known = self._speaks_resp3 = self.is_in_multi = self.listens = False
        self._watched: list[Key] = []
        self._database = 0
        self.server.call("SELECT", self._keyspace.place_of(0))

    @property
    def sock(self) -> socket.socket:
        return self.server.sock

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._proxy.forget(self)
            self._keyspace.clients.discard(self._id)
            self._client.close()
            self.server.close()

    def read(self) -> list[Command]:
        """What the client has sent."""
        if (data := self._client.read()) is None:
            self.has_left = True
        self._client.write([])
        self._client.watch(read=not self.has_left)
        self._reader.feed(data or b"")
        self._received += len(data or b"")
        commands = []
        try:
            while (words := self._reader.gets()) is not False:
                if not (words and isinstance(words, list) and {*map(type, words)} == {bytes}):
                    raise hiredis.ProtocolError
                commands.append(self._command(words))
                self.queue.append(commands[-1])
            if not (self._is_known or self.queue) and self._received > _LONGEST_LOGIN:
                raise hiredis.ProtocolError
        except (hiredis.ProtocolError, TypeError, MemoryError):
            self._client.write([b"-ERR Protocol error: publishrace takes arrays of strings\r\n"])
            self.close()
        return [] if self.closed else commands

    def run_first(self) -> bool:
        """Say whether it was answered. If not, it waits."""
        command = self.queue[0]
        command.database, command.watched = self._database, tuple(self._watched)
        try:
            if refusal := self._log_in(command) or self._refusal(command):
                self.refuse_first(refusal)
            elif command.timeout is None or command.is_queued:
                self._answered(self._run(command))
            elif (reply := self._try(command)) is not None:
                self._answered(reply)
            else:
                self.waits_since = self.waits_since or monotonic()
        except Lost:
            raise
        except PublishraceError as error:
            self._proxy.failure = str(error)
            self.refuse_first(f"ERR publishrace: {error}")
        return command.is_answered

    def refuse_first(self, error: str) -> None:
        if self.is_in_multi and self.queue[0].name == b"EXEC":
            self.server.ask("DISCARD")
            self.is_in_multi, self._watched = False, []
        elif self.is_in_multi:
            self.server.ask("GET")  # a faulty command, so that EXEC aborts
        self.server.raw += b"-%s\r\n" % " ".join(error.split()).encode()
        self._answered(ReplyError(error))

    def time_out(self) -> None:
        self.server.raw += b"_\r\n" if self._speaks_resp3 else b"*-1\r\n"
        self._answered(None)

    def hear(self) -> list[Any]:
        """The messages that have been published to it."""
        return self.server.listen() if self.listens and not self.is_in_multi else []

    def deliver(self) -> None:
        self.holds_a_reply = False
        if self.server.raw and not self.closed:
            self._client.write([bytes(self.server.raw)])
            self._client.watch(read=not self.has_left)
            self.server.raw.clear()

    def _command(self, words: list[bytes]) -> Command:
        command = self._proxy.catalog.read(words)
        command.batch = self._proxy.batch
        if command.name in (b"EXEC", b"DISCARD", b"RESET"):
            if command.name == b"EXEC":
                command.body = self._transaction or []
                command.is_step = any(part.keys or part.reaches_any_key for part in command.body)
                command.is_step |= any(part.uses_channels for part in command.body)
            self._transaction = None
        elif self._transaction is not None:
            command.is_queued, command.is_step = True, False
            self._transaction.append(command)
        elif command.name == b"MULTI":
            self._transaction = []
        elif not self.queue and self._proxy.catalog.lacks_script(command):
            command.is_step = False  # only the first run would have this step
        if command.is_step and command.is_a_chore:
            command.is_step, self._proxy.passed_a_chore = False, True
        return command

    def _answered(self, reply: Any) -> None:
        command, self.waits_since = self.queue.popleft(), None
        command.reply, command.is_answered = reply, True

    def _log_in(self, command: Command) -> str:
        """The client knows only the proxy's password. The server's is ours to give."""
        words = command.words
        upper = [word.upper() for word in words[:3]]
        if command.name == b"AUTH" and 2 <= len(words) <= 3:
            given = words[-1]
        elif command.name == b"HELLO" and upper[2:] == [b"AUTH"] and words[4:]:
            given = words[4]
        else:
            return (
                ""
                if self._is_known or command.name == b"QUIT"
                else "NOAUTH Authentication required."
            )
        if not hmac.compare_digest(given, self._proxy.password.encode()):
            return "WRONGPASS invalid password: take it from race_redis.url"
        self._is_known = True
        select = [b"SELECT", b"%d" % self._keyspace.place_of(self._database)]  # for its +OK
        command.words = select if command.name == b"AUTH" else words[:2] + words[5:]
        return ""

    def _refusal(self, command: Command) -> str:
        mutes = [word.upper() for word in command.words[:2]] == [b"CLIENT", b"REPLY"]
        if mutes or command.name in _UNSUPPORTED:
            return f"ERR publishrace's proxy does not pass on {command.name.decode()}"
        if command.is_queued and command.name in (b"SELECT", b"HELLO", *SUBSCRIBING):
            return f"ERR publishrace's proxy does not pass on {command.name.decode()} after MULTI"
        return self._keyspace.refusal(command)

    def _run(self, command: Command) -> Any:
        name, words, server = command.name, command.words, self.server
        if command.is_queued:
            return server.exchange(words)
        if name == b"SELECT" and len(words) == 2 and words[1].isdigit() and len(words[1]) < 10:
            reply = self._send([name, b"%d" % self._keyspace.place_of(int(words[1]))])
            self._database = self._database if isinstance(reply, ReplyError) else int(words[1])
            return reply
        if name in SUBSCRIBING | UNSUBSCRIBING:
            self.listens = True
            return len(server.listen(words))
        if name in (b"QUIT", b"RESET"):
            return self._end_session(name)
        reply = self._keyspace.run(command, self._send)
        if name in (b"EXEC", b"DISCARD", b"UNWATCH"):
            self.is_in_multi, self._watched = False, []
        elif name == b"WATCH":
            self._watched += [(self._database, key) for key in command.keys]
        elif name == b"HELLO" and not isinstance(reply, ReplyError):
            self._speaks_resp3 = isinstance(reply, dict)
        return reply

    def _end_session(self, name: bytes) -> bytes:
        if name == b"QUIT":
            self.has_left = True
            self.server.raw += b"+OK\r\n"
            return b"OK"
        self.hear()
        self.server.exchange([name])
        self.server.log_in()
        self._reset()
        return name

    def _send(self, words: list[bytes]) -> Any:
        if words[0].upper() == b"MULTI":
            self.hear()
            reply = self.server.exchange(words)
            self.is_in_multi = not isinstance(reply, ReplyError)
            return reply
        if self.listens and not (self._speaks_resp3 or self.is_in_multi):
            return self.server.listen(words)[-1]
        return self.server.exchange(words)

    def _try(self, command: Command) -> Any:
        """Nothing blocks in the server, so no worker takes a job or gives up behind our back."""
        control, words = self._keyspace.on(self._database), command.words
        if command.name not in STREAM_READS and not control.call("EXISTS", *command.sources):
            return None
        for at, key in enumerate(command.keys, len(words) - len(command.keys)):
            if command.name == b"XREAD" and words[at] == b"$":
                with suppress(PublishraceError):  # not a stream, which XREAD will say
                    last = control.call("XREVRANGE", key, "+", "-", "COUNT", 1)
                    words[at] = last[0][0] if last else b"0-0"
        self.hear()
        self._keyspace.note(command)
        kept = len(self.server.raw)
        if (reply := self._send(command.without_waiting())) is None:
            del self.server.raw[kept:]
        return reply
