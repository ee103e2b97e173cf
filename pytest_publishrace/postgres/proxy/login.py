"""Logs a client in to the proxy, and the proxy in to the server. No I/O.

The application gets a password that is good only at the proxy. So the real one stays out of its
hands, and a server that trusts this process does not come to trust all who can reach the port.
"""

import hashlib
import hmac
import os
import stringprep
import unicodedata
from base64 import b64decode, b64encode
from functools import cache, lru_cache

from pytest_publishrace.postgres.address import UNDEMANDING, Address
from pytest_publishrace.postgres.passwords import new_password
from pytest_publishrace.postgres.proxy import wire

_OK, _CLEAR, _MD5, _SASL, _SASL_CONTINUE, _SASL_FINAL = 0, 3, 5, 10, 11, 12
ASK_FOR_PASSWORD = wire.message(b"R", _CLEAR.to_bytes(4))
_MOST_ITERATIONS = 10**6


@cache
def proxy_password() -> str:
    return new_password()


class Login:
    def __init__(self, address: Address, startup: bytes) -> None:
        self._address, self._version = address, wire.startup_code(startup)
        self._parameters = wire.startup_parameters(startup)
        self._user = self._parameters.get(b"user", b"")
        self.database = self._parameters.get(b"database") or self._user
        """What the client asked for."""
        self.options = b" ".join(b"%s=%s" % pair for pair in self._parameters.items())
        self._password = self._first = self._signature = b""
        self._vouched = False
        """The password is the proxy's, or the server has asked to see it."""

    def begin(self, password: bytes, database: bytes) -> bytes:
        """The start-up packet for the server. Any password but the proxy's is for it to judge."""
        self._vouched = hmac.compare_digest(password, proxy_password().encode())
        self._password = self._address.password.encode() if self._vouched else password
        self._parameters[b"database"] = database
        for keyword in UNDEMANDING:  # asyncpg takes those that it does not know for settings
            self._parameters.pop(keyword.encode(), None)
        if options := self._address.options.get("options", "").encode():
            # The later setting wins, so the application can overrule the DSN.
            self._parameters[b"options"] = options + b" " + self._parameters.get(b"options", b"")
        return wire.startup(self._version, self._parameters)

    def answer(self, raw: bytes) -> bytes | None:
        """The reply to an authentication request. None once the login is accepted."""
        code, data = int.from_bytes(raw[5:9]), raw[9:]
        if code == _OK:
            if not self._vouched:
                user = self._user.decode(errors="replace")
                raise wire.Refusal("28P01", f'password authentication failed for user "{user}"')
            if self._first:
                raise wire.Malformed("no proof that the server knows the password")
            return None
        self._vouched = True
        if code == _CLEAR:
            return wire.message(b"p", self._password + b"\0")
        if code == _MD5:
            return wire.message(b"p", b"md5%s\0" % _md5(_md5(self._password + self._user) + data))
        if code == _SASL and b"SCRAM-SHA-256\0" in data:
            self._first = b"n=,r=" + b64encode(os.urandom(18))
            size = (len(self._first) + 3).to_bytes(4)
            return wire.message(b"p", b"SCRAM-SHA-256\0" + size + b"n,," + self._first)
        if code == _SASL_CONTINUE and self._first:
            return wire.message(b"p", self._prove(data))
        if code == _SASL_FINAL:
            if self._signature and hmac.compare_digest(data, self._signature):
                self._first = b""
            return b""
        raise wire.Refusal(
            "28000",
            f"publishrace's proxy cannot log in by authentication method {code}. "
            "Use a password, a certificate, or peer or trust authentication.",
        )

    def _prove(self, challenge: bytes) -> bytes:
        """SCRAM-SHA-256, as in RFC 5802."""
        try:
            nonce, salt, count = (field[2:] for field in challenge.split(b",")[:3])
            if not nonce.startswith(self._first[5:]) or int(count) > _MOST_ITERATIONS:
                raise ValueError
            key = _salted(self._password, b64decode(salt), int(count))
        except (ValueError, OverflowError):
            raise wire.Malformed("a SCRAM challenge that it cannot use") from None
        final = b"c=biws,r=" + nonce
        exchange = b",".join([self._first, challenge, final])
        client_key = _sign(key, b"Client Key")
        mask = _sign(hashlib.sha256(client_key).digest(), exchange)
        proof = bytes(a ^ b for a, b in zip(client_key, mask, strict=True))
        self._signature = b"v=" + b64encode(_sign(_sign(key, b"Server Key"), exchange))
        return final + b",p=" + b64encode(proof)


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).hexdigest().encode()


def _sign(key: bytes, data: bytes) -> bytes:
    return hmac.digest(key, data, "sha256")


@lru_cache(maxsize=16)  # logins happen inside races
def _salted(password: bytes, salt: bytes, count: int) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", _normalised(password), salt, count)


def _normalised(password: bytes) -> bytes:
    """SASLprep. Postgres takes a password that it forbids as it is."""
    mapped = "".join(
        " " if stringprep.in_table_c12(char) else "" if stringprep.in_table_b1(char) else char
        for char in password.decode(errors="surrogateescape")
    )
    allowed = mapped.isprintable() and not any(map(stringprep.in_table_a1, mapped))
    return unicodedata.normalize("NFKC", mapped).encode() if mapped and allowed else password
