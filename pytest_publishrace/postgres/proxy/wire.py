"""The Postgres wire protocol: bytes in, whole messages out. No I/O.

A message is kept as its raw bytes, so forwarding it cannot change it.
"""

import struct

LARGEST_MESSAGE = 2**28
"""One row, statement or set of parameters. It is kept in memory whole."""
LARGEST_STARTUP = 10_000
SSL_REQUEST, GSS_REQUEST, CANCEL_REQUEST = 80877103, 80877104, 80877102
FROM_CLIENT = b"BCDEFHPQSXcdfp"
FROM_SERVER = b"123ACDEGHIKNRSTVWZcdnstv"

_int32 = struct.Struct("!i").unpack_from
_int16 = struct.Struct("!H").unpack_from


class Refusal(Exception):
    """Ends one connection, and tells its client why."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.message = error(code, text, "FATAL")


class Malformed(Refusal):
    """The peer does not speak the protocol."""

    def __init__(self, what: str) -> None:
        super().__init__("08P01", f"publishrace's proxy received {what}")


class Framer:
    """Cuts one direction of a connection into messages."""

    def __init__(self, kinds: bytes, startup: bool = False) -> None:
        self._kinds = kinds
        self._startup = startup
        self._rest = bytearray()
        self._needed = 0

    def feed(self, data: bytes) -> list[bytes]:
        """Return the messages that `data` completes. A start-up packet begins with a zero byte."""
        if self._rest:
            self._rest += data
            if len(self._rest) < self._needed:
                return []
            data, self._rest = bytes(self._rest), bytearray()
        messages, start, self._needed = [], 0, 0
        while len(data) - start >= (8 if self._startup else 5):
            size = self._startup_size(data, start) if self._startup else self._size(data, start)
            if start + size > len(data):
                self._needed = size
                break
            messages.append(data[start : start + size])
            start += size
            if self._startup:
                self._startup = startup_code(messages[-1]) in (SSL_REQUEST, GSS_REQUEST)
        if start < len(data):
            self._rest += memoryview(data)[start:]
        return messages

    def _size(self, data: bytes, start: int) -> int:
        length: int = _int32(data, start + 1)[0]
        if data[start] not in self._kinds or length < 4:
            raise Malformed(f"a message of type {data[start]} and length {length}")
        if length > LARGEST_MESSAGE:
            raise Refusal(
                "54000",
                f"publishrace's proxy passes a row or a statement with its parameters of up to "
                f"{LARGEST_MESSAGE >> 20} MiB, and this one has {length} bytes",
            )
        return length + 1

    def _startup_size(self, data: bytes, start: int) -> int:
        length: int = _int32(data, start)[0]
        if not 8 <= length <= LARGEST_STARTUP:
            raise Malformed(f"a start-up packet of length {length}")
        return length


def message(kind: bytes, body: bytes = b"") -> bytes:
    return kind + struct.pack("!i", len(body) + 4) + body


SYNC = message(b"S")
FLUSH = message(b"H")
TERMINATE = message(b"X")
IDLE = message(b"Z", b"I")
ASK_FOR_SSL = struct.pack("!ii", 8, SSL_REQUEST)
_RUN_UNNAMED = message(b"B", bytes(8)) + message(b"D", b"P\0") + message(b"E", bytes(5))


def query(sql: bytes) -> bytes:
    return message(b"Q", sql + b"\0")


def extended(sql: bytes) -> bytes:
    """What `query` asks for, without the commit. It has four replies."""
    return message(b"P", b"\0" + sql + bytes(3)) + _RUN_UNNAMED


def aside(sql: bytes) -> bytes:
    """Run `sql` and leave the client's unnamed statement and portal alone. It has five replies."""
    name = b"_publishrace\0"
    return (
        message(b"P", name + sql + b"\0\0\0")
        + message(b"B", name + name + bytes(6))
        + message(b"E", name + bytes(4))
        + message(b"C", b"P" + name)
        + message(b"C", b"S" + name)
    )


def error(code: str, text: str, severity: str = "ERROR") -> bytes:
    return message(b"E", f"S{severity}\0V{severity}\0C{code}\0M{text}\0\0".encode())


def error_fields(raw: bytes) -> tuple[str, str]:
    """The SQLSTATE and the text of an error or a notice."""
    fields = fields_of(raw)
    return fields.get(b"C", ""), fields.get(b"M", "")


def fields_of(raw: bytes) -> dict[bytes, str]:
    return {part[:1]: part[1:].decode(errors="replace") for part in raw[5:].split(b"\0")}


def startup_code(raw: bytes) -> int:
    """The protocol version, or the code of a special request."""
    return int.from_bytes(raw[4:8])


def startup(version: int, parameters: dict[bytes, bytes]) -> bytes:
    pairs = b"".join(b"%s\0%s\0" % pair for pair in parameters.items())
    return message(b"", version.to_bytes(4) + pairs + b"\0")


def startup_parameters(raw: bytes) -> dict[bytes, bytes]:
    words = raw[8:].split(b"\0")
    if startup_code(raw) >> 16 != 3 or words[-2:] != [b"", b""] or len(words) % 2:
        raise Malformed("a start-up packet that is not of protocol 3")
    return dict(zip(words[:-2:2], words[1:-2:2], strict=True))


def text_at(raw: bytes, start: int) -> tuple[bytes, int]:
    """A zero-terminated string, and where the next field begins."""
    end = raw.find(b"\0", start)
    if end < 0:
        raise Malformed("a string without an end")
    return raw[start:end], end + 1


def _numbers(raw: bytes, start: int, code: str) -> tuple[tuple[int, ...], int]:
    layout = f"!{_int16(raw, start)[0]}{code}"
    return struct.unpack_from(layout, raw, start + 2), start + 2 + struct.calcsize(layout)


def type_oids(raw: bytes, start: int) -> tuple[int, ...]:
    """The parameter types of a Parse or a ParameterDescription."""
    try:
        return _numbers(raw, start, "I")[0]
    except struct.error as cause:
        raise Malformed("a short list of types") from cause


def bound_values(raw: bytes) -> list[tuple[bytes | None, bool]]:
    """Each parameter of a Bind and whether it is binary, as far as the message goes."""
    values: list[tuple[bytes | None, bool]] = []
    try:
        formats, at = _numbers(raw, text_at(raw, text_at(raw, 5)[1])[1], "H")
        count, at = _int16(raw, at)[0], at + 2
        for index in range(count):
            size, at = _int32(raw, at)[0], at + 4
            binary = bool(formats and formats[index % len(formats)])
            values.append((raw[at : at + size] if size >= 0 else None, binary))
            at += max(size, 0)
    except (struct.error, Malformed):
        pass
    return values
