"""Keeps the result of migrations in a file, for a run's other workers and for later runs.

Nothing stays on a server. Whatever is wrong with the file, the migrations simply run again.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

import psycopg
from filelock import FileLock

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.servers import dumps

_FORMAT = 1
_CONTENT = """SELECT version(), current_user,
    ARRAY(SELECT DISTINCT pg_describe_object(classid, objid, 0) FROM pg_depend
          WHERE objid >= 16384 AND classid <> 'pg_trigger'::regclass ORDER BY 1)"""
_NOT_IN_A_DUMP = """SELECT datdba::regrole::text, datacl::text,
    ARRAY(SELECT (to_jsonb(r) - 'oid')::text FROM pg_roles r ORDER BY 1),
    ARRAY(SELECT (roleid::regrole, member::regrole)::text FROM pg_auth_members ORDER BY 1),
    ARRAY(SELECT setconfig::text FROM pg_db_role_setting WHERE setdatabase = d.oid ORDER BY 1)
    FROM pg_database d WHERE datname = current_database()"""


class Sources(Protocol):
    """What the result of the migrations depends on."""

    def facts(self) -> object:
        """Those that are known beforehand. Their repr is compared."""

    def reading(self) -> AbstractContextManager[set[Path]]:
        """After the block, the set has the files that the migrations in it depended on."""


@dataclass
class _Label:
    """The first line of the file. The script follows."""

    format: int
    run: str
    start: str
    """A digest of the database and the roles before the migrations."""
    facts: str = ""
    """Empty if the script is good for its own run only."""
    files: dict[str, str] = field(default_factory=dict)
    script: str = ""
    """Its digest. Empty if there is none."""


@dataclass(eq=False)
class Reuse:
    """Migrations that load their earlier result where they can."""

    migrate: Callable[[str], None]
    client: dumps.Client
    file: Path
    run: str
    """The same in all workers of a run."""
    began: float
    """When this process started to load the project."""
    sources: Sources | None
    """Without them nothing is kept for a later run."""
    afresh: bool
    tell: Callable[[str], object]

    def __call__(self, dsn: str) -> None:
        outside = _ask(dsn, _NOT_IN_A_DUMP)
        label = _Label(_FORMAT, self.run, _digest((_ask(dsn, _CONTENT), outside)))
        facts = _digest(self.sources.facts()) if self.sources else ""
        with FileLock(f"{self.file}.lock"):
            script = self._read(label, facts)
            if script is None:
                # Should this fail, the other workers need not queue up to learn the same.
                self._write(label, b"")
                with self.sources.reading() if self.sources else nullcontext(set[Path]()) as files:
                    self.migrate(dsn)
                label.files = {str(file): _digest_of(file) for file in files}
                if edited := next(filter(self._was_edited, files), None):
                    self.tell(f"the migrated database is not kept: {edited} changed in this run")
                label.facts = "" if edited else facts
                self._keep(dsn, label, outside)
                return
        if not (script and self._load(dsn, script)):
            self.migrate(dsn)

    def _read(self, wanted: _Label, facts: str) -> bytes | None:
        """Empty if another worker of this run has found that nothing can be kept."""
        try:
            line, _, script = self.file.read_bytes().partition(b"\n")
            label = _Label(**json.loads(line))
        except (OSError, ValueError, TypeError):
            return None
        if label.run == self.run and not label.script:
            return b""
        if (label.format, label.start, label.script) != (_FORMAT, wanted.start, _digest(script)):
            return None
        if label.run == self.run:
            return script
        if self.afresh or not label.facts:
            return None
        changed = [name for name, digest in label.files.items() if _digest_of(Path(name)) != digest]
        if changed or label.facts != facts:
            what = min(changed, default="a migration, a setting or an installed package")
            self.tell(f"the migrations ran again, as {what} has changed")
            return None
        return script

    def _keep(self, dsn: str, label: _Label, outside: object) -> None:
        try:
            if _ask(dsn, _NOT_IN_A_DUMP) != outside:
                raise PublishraceError("the migrations change roles, or its settings or grants")
            script = dumps.dump(self.client, dsn)
        except PublishraceError as reason:
            self.tell(f"the migrated database is not kept: {reason}")
        else:
            label.script = _digest(script)
            self._write(label, script)

    def _load(self, dsn: str, script: bytes) -> bool:
        try:
            dumps.load(self.client, dsn, script)
        except PublishraceError as reason:
            self.tell(f"the migrations ran, as their kept result did not load: {reason}")
            return False
        return True

    def _write(self, label: _Label, script: bytes) -> None:
        self.file.write_bytes(json.dumps(asdict(label)).encode() + b"\n" + script)

    def _was_edited(self, file: Path) -> bool:
        """Then what ran may be older than the file."""
        return file.exists() and file.stat().st_ctime >= self.began


def _ask(dsn: str, query: str) -> object:
    with psycopg.connect(dsn) as connection:
        return connection.execute(query.encode()).fetchone()


def _digest(value: object) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else repr(value).encode()).hexdigest()


def _digest_of(file: Path) -> str:
    try:
        return _digest(file.read_bytes())
    except OSError:
        return ""
