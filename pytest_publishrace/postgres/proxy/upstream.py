"""Opens the proxy's connections to the real server."""

import os
import re
import socket
import ssl

from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.databases import Databases

CONNECT_TIMEOUT = 10


class Upstream:
    """Reaches the server by the route that libpq took: the same host, and TLS if it used TLS."""

    def __init__(self, address: Address, ip: str = "", tls: bool = False) -> None:
        self.address, self._ip = address, ip
        self.databases = Databases(address.dbname)
        self._tls = _context(address.options) if tls else None

    def cancel(self, key: bytes) -> None:
        """Cancel a backend's statement. Unlike pg_cancel_backend, this works for any role."""
        with self.connect() as sock:
            sock.sendall(wire.message(b"", wire.CANCEL_REQUEST.to_bytes(4) + key))
            sock.recv(1)  # the server hangs up once it has sent the signal

    def connect(self) -> socket.socket:
        host, port = self.address.host, self.address.port
        if host.startswith(("/", "@")):
            plain = socket.socket(socket.AF_UNIX)
        else:
            plain = socket.create_connection((self._ip or host, port), CONNECT_TIMEOUT)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            if plain.family == socket.AF_UNIX:
                plain.settimeout(CONNECT_TIMEOUT)
                plain.connect(re.sub("^@", "\0", f"{host}/.s.PGSQL.{port}"))
            if not self._tls:
                return plain
            plain.sendall(wire.ASK_FOR_SSL)
            if plain.recv(1) != b"S":
                raise ConnectionError("the server no longer offers TLS")
            return self._tls.wrap_socket(plain, server_hostname=host)
        except OSError:
            plain.close()
            raise


def _context(options: dict[str, str]) -> ssl.SSLContext:
    """Verify as much as libpq does with these options."""

    def setting(name: str) -> str:
        return options.get(name) or os.environ.get(f"PG{name.upper()}", "")

    def file(name: str, default: str) -> str:
        path = setting(name) or os.path.expanduser(f"~/.postgresql/{default}")
        return path if path == "system" or os.path.isfile(path) else ""

    root, mode = file("sslrootcert", "root.crt"), setting("sslmode")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify-full" or root == "system"
    if root == "system":
        context.load_default_certs()
    elif root:
        context.load_verify_locations(root)
    elif not mode.startswith("verify"):
        context.verify_mode = ssl.CERT_NONE
    if certificate := file("sslcert", "postgresql.crt"):
        key = file("sslkey", "postgresql.key")
        context.load_cert_chain(certificate, key or None, options.get("sslpassword"))
    return context
