"""Opens the proxy's connections to the real server."""

import os
import socket
import ssl

from pytest_publishrace.postgres import wire
from pytest_publishrace.postgres.address import Address

CONNECT_TIMEOUT = 10


class Upstream:
    """Reaches the server by the route that libpq took: the same host, and TLS if it used TLS."""

    def __init__(self, address: Address, host: str, port: int, tls: bool) -> None:
        self._host, self._port = host, port
        self._ip = address.options.get("hostaddr")
        self._tls = _context(address.options) if tls else None

    def connect(self) -> socket.socket:
        if self._host.startswith("/"):
            plain = socket.socket(socket.AF_UNIX)
        else:
            plain = socket.create_connection((self._ip or self._host, self._port), CONNECT_TIMEOUT)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            if plain.family == socket.AF_UNIX:
                plain.settimeout(CONNECT_TIMEOUT)
                plain.connect(f"{self._host}/.s.PGSQL.{self._port}")
            if not self._tls:
                return plain
            plain.sendall(wire.ASK_FOR_SSL)
            if plain.recv(1) != b"S":
                raise ConnectionError("the server no longer offers TLS")
            return self._tls.wrap_socket(plain, server_hostname=self._host)
        except OSError:
            plain.close()
            raise


def _context(options: dict[str, str]) -> ssl.SSLContext:
    """Verify as much as libpq does with these options."""

    def setting(name: str, default_file: str = "") -> str:
        default = os.path.expanduser(f"~/.postgresql/{default_file}")
        given = options.get(name) or os.environ.get(f"PG{name.upper()}")
        return given or (default if os.path.isfile(default) else "")

    root, mode = setting("sslrootcert", "root.crt"), setting("sslmode")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify-full" or root == "system"
    if root == "system":
        context.load_default_certs()
    elif root:
        context.load_verify_locations(root)
    else:
        context.verify_mode = ssl.CERT_NONE
    if certificate := setting("sslcert", "postgresql.crt"):
        key = setting("sslkey", "postgresql.key")
        context.load_cert_chain(certificate, key or None, options.get("sslpassword"))
    return context
