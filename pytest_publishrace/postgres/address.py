"""Where a database is, and who may log in."""

from dataclasses import dataclass, field

# What a PG* variable or a service file can demand of a connection, and the value that does not.
UNDEMANDING = {
    "hostaddr": "",
    "sslmode": "disable",
    "sslrootcert": "",
    "sslcertmode": "allow",
    "sslnegotiation": "postgres",
    "gssencmode": "disable",
    "channel_binding": "disable",
    "require_auth": "!gss",  # an empty list would allow no method
    "requirepeer": "",
    "min_protocol_version": "3.0",
    "target_session_attrs": "any",
}


def outranking_environment() -> dict[str, str]:
    """The libpq keywords that lift what the environment demands of some other server.

    Only those that are needed, because an older libpq refuses a keyword that it does not know.
    """
    from psycopg.pq import Conninfo

    given = {o.keyword.decode() for o in Conninfo.get_defaults() if o.val != o.compiled}
    return {keyword: value for keyword, value in UNDEMANDING.items() if keyword in given}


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
        lifted = outranking_environment() if self.options.get("sslmode") == "disable" else {}
        return {**lifted, **self.options, "host": self.host, "port": str(self.port), **login}
