"""A server that the user named. We create and drop our own databases there, and nothing else."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict

import psycopg

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import conceal
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.servers.admin import Admin, Refused, connect
from pytest_publishrace.postgres.servers.copies import RUN_NAME, Copies, drop
from pytest_publishrace.postgres.servers.dumps import on_this_machine
from pytest_publishrace.postgres.servers.fitness import require_sessions
from pytest_publishrace.postgres.servers.janitor import if_killed
from pytest_publishrace.postgres.servers.running import Running
from pytest_publishrace.postgres.servers.settings import Settings

_NOT_OPTIONS = {"host", "port", "user", "password", "dbname", "application_name", "client_encoding"}
# Prisma's parameters for its own client. They say nothing about the way to the server.
_PRISMA = "schema|connection_limit|pool_timeout|socket_timeout|statement_cache_size|pgbouncer"
_DATABASES = """SELECT datname FROM pg_database
    WHERE datname ~ ('^' || {} || '_[0-9]+$') AND pg_has_role(datdba, 'USAGE')"""
# A run connects before it creates anything, and any role may see an application_name.
_RUN_IS_GONE = """ AND NOT EXISTS (
    SELECT FROM pg_stat_activity WHERE application_name = substring(pg_database.datname FROM {}))"""
_END_RUN = """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
    WHERE application_name = {} AND usename = current_user"""


def given_server(settings: Settings) -> Running:
    # libpq settles what the DSN leaves open: PG* variables, .pgpass, a service, one of many hosts.
    with closing(connect(lambda: _parse(settings), "publishrace")) as connection:
        info = connection.info
        conceal(info.password)
        # get_parameters leaves out a default, with which the DSN may be overruling a variable.
        options = {
            name: text
            for name, text in (_parse(settings) | info.get_parameters()).items()
            if name not in _NOT_OPTIONS
        }
        options["hostaddr"] = info.hostaddr if "hostaddr" in _parse(settings) else ""
        address = Address(info.host, info.port, info.user, info.password, info.dbname, options)
        client = on_this_machine(settings.bindir, info.server_version // 10_000)
    require_sessions(address)
    return Running(address, f"your server at {address.host}:{address.port}", False, client)


def _parse(settings: Settings) -> dict[str, str]:
    # As people copy it from an .env file or from SQLAlchemy's or Prisma's settings.
    dsn = re.sub(r"""^(["'])(.*)\1$""", r"\2", settings.dsn)
    dsn = re.sub(r"^(postgres(?:ql)?)\+\w+://", r"\1://", dsn)
    dsn = re.sub(rf"(?<=[?&])(?:{_PRISMA})=[^&@\s]*(?:&(?=[^@]*$)|$)", "", dsn)
    # libpq would take a part of such a password for the host, and then print it.
    if not re.match(r"\w+://[^/@]*:(?:(?!\?\w+=).)*[/@](?:(?!\?\w+=).)*@", dsn):
        with suppress(psycopg.Error, UnicodeError):
            keywords = {k: str(v) for k, v in psycopg.conninfo.conninfo_to_dict(dsn).items()}
            conceal(keywords.get("password", ""))
            conceal(keywords.get("sslpassword", ""))
            return keywords
    unknown = _unknown_parameter(dsn)
    del dsn  # pytest can print locals
    if unknown:
        raise PublishraceError(
            f"The DSN has the parameter {unknown!r}, which libpq does not know. Leave it out, or "
            "use libpq's name for it, such as sslmode."
        )
    raise PublishraceError(
        "The DSN cannot be read. It is not shown, since it may hold a password. Write it as "
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE or as libpq's key=value pairs. In a URL's "
        "password, write @ as %40, / as %2F, % as %25 and a space as %20."
    )


def _unknown_parameter(dsn: str) -> str | None:
    query = dsn.partition("?")[2]
    if "://" not in dsn or "@" in query or "password=" in query:
        return None  # the name could be a part of the password
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    return next((name for name in re.findall(r"(?:^|&)(\w+)=", query) if name not in known), None)


@contextmanager
def leaving_no_databases(address: Address, copies: Copies) -> Iterator[None]:
    """Drops what dead runs have left, and this run's databases however it ends."""
    for [name] in copies.admin.run(_DATABASES + _RUN_IS_GONE, RUN_NAME, RUN_NAME):
        with suppress(Refused):  # a neighbour may be at it too
            drop(copies.admin, name)
    with if_killed(drop_run, json.dumps([copies.run_name, asdict(address)])):
        try:
            yield
        finally:
            copies.settle()
            _drop_all(copies.admin, copies.run_name)


def drop_run(leftover: str) -> None:
    run_name, fields = json.loads(leftover)
    with closing(Admin(Address(**fields))) as admin:
        admin.run(_END_RUN, run_name)  # it may be in the middle of CREATE DATABASE
        _drop_all(admin, run_name)


def _drop_all(admin: Admin, run_name: str) -> None:
    for [name] in admin.run(_DATABASES, run_name):
        try:
            drop(admin, name)
        except Refused as error:
            warnings.warn(f"publishrace could not drop its database {name}. {error}", stacklevel=1)
