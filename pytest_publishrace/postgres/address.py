"""Where a database is, and who may log in."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Address:
    """One database on the real server, behind the proxy."""

    host: str
    """A host name, an IP address, or the folder of a Unix socket."""
    port: int
    user: str
    password: str = field(repr=False)
    dbname: str
    options: dict[str, str] = field(default_factory=dict, repr=False)
    """Further libpq keywords, such as sslmode and sslrootcert."""
    ours: bool = False
    """We started the server on this machine, so its backend pids are ours to signal."""

    def keywords(self) -> dict[str, str]:
        """Arguments for a direct libpq connection."""
        login = {"user": self.user, "password": self.password, "dbname": self.dbname}
        return {**self.options, "host": self.host, "port": str(self.port), **login}
