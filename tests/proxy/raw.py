"""A client that sends exactly the messages it is told to."""

import socket
import struct
from contextlib import closing

from psycopg.conninfo import conninfo_to_dict

from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.wire import message

S, H, DONE = wire.SYNC, wire.FLUSH, message(b"c")
FAIL = message(b"f", b"never mind\0")


def Q(sql):
    return wire.query(sql.encode())


def P(sql, name=""):
    return message(b"P", f"{name}\0{sql}\0\0\0".encode())


def B(*values, name="", portal=""):
    sized = b"".join(struct.pack("!i", len(value)) + value for value in values)
    counts = struct.pack("!hh", 0, len(values))
    return message(b"B", f"{portal}\0{name}\0".encode() + counts + sized + bytes(2))


def D(target="P"):
    return message(b"D", target.encode() + b"\0")


def C(target):
    return message(b"C", target.encode() + b"\0")


def E(portal="", rows=0):
    return message(b"E", portal.encode() + b"\0" + struct.pack("!i", rows))


def X(sql, *values):
    return P(sql) + B(*values) + D() + E()


def data(text):
    return message(b"d", text.encode())


def open_socket(dsn):
    place = conninfo_to_dict(dsn)
    if not place["host"].startswith("/"):
        sock = socket.create_connection((place["host"], place["port"]), 20)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(20)
    sock.connect(f"{place['host']}/.s.PGSQL.{place['port']}")
    return sock


def greeting(dsn):
    """The start-up packet and the password."""
    login = {name: value.encode() for name, value in conninfo_to_dict(dsn).items()}
    startup = wire.startup(3 << 16, {b"user": login["user"], b"database": login["dbname"]})
    return startup + message(b"p", login["password"] + b"\0")


class Client:
    def __init__(self, dsn, log_in=True):
        self.sock = open_socket(dsn)
        self._stream = self.sock.makefile("rb")
        if log_in:
            [self.key] = [raw[5:] for raw in self.say(greeting(dsn)) if raw[:1] == b"K"]

    def say(self, messages, until="Z"):
        """The replies, until each kind in `until` has come in turn or the connection ends."""
        self.sock.sendall(messages)
        replies = []
        while until and (raw := self._read()):
            replies.append(raw)
            until = until.removeprefix(chr(raw[0]))
        return replies

    def close(self):
        self._stream.close()
        self.sock.close()

    def _read(self):
        try:
            head = self._stream.read(5)
        except ConnectionResetError:
            return b""
        return head and head + self._stream.read(int.from_bytes(head[1:]) - 4)


def play(script, dsn):
    """Each turn is messages that end in ReadyForQuery, or a pair of arguments for `say`."""
    with closing(Client(dsn)) as client:
        turns = [turn if isinstance(turn, tuple) else (turn,) for turn in [*script, Q("")]]
        replies = [raw for turn in turns for raw in client.say(*turn)]
    return [raw[:5] + raw[9:] if raw[:1] == b"A" else raw for raw in replies]  # without the pid


def codes(replies):
    return [wire.error_fields(raw)[0] for raw in replies if raw[:1] == b"E"]
