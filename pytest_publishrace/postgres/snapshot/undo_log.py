"""Large tables are not copied. A trigger notes each row that changes, and only those go back."""

import re
from collections.abc import Sequence

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.quiet import TEXT_FORMAT, Rows, literal
from pytest_publishrace.postgres.snapshot.parts import Part
from pytest_publishrace.postgres.snapshot.relations import PAGE, Relation

_FIELD = '(?:(?:"[^"]*")+|[^,()"]*)'


def create_log(log: str) -> list[str]:
    """The table and the trigger function, which share a name.

    The trigger only inserts and the log has no index, so it adds no lock wait and no
    serialization conflict.
    """
    text_format = " ".join(f"SET {name} = '{to}'" for name, to in TEXT_FORMAT.items())
    return [
        f"CREATE UNLOGGED TABLE {log}"
        " (relation oid, old_xmin xid, new_xmin xid, new_ctid tid, old_row text)",
        f"""CREATE FUNCTION {log}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
        {text_format} SET row_security = off SET search_path = pg_catalog, pg_temp
        AS $$ BEGIN
            IF TG_OP = 'TRUNCATE' THEN
                EXECUTE format('INSERT INTO {log} SELECT $1, xmin, NULL, NULL, (t.*)::text'
                               ' FROM ONLY %s t', TG_RELID::regclass) USING TG_RELID;
            ELSE
                INSERT INTO {log} VALUES (TG_RELID, OLD.xmin, NEW.xmin, NEW.ctid, OLD::text);
            END IF;
            RETURN NULL;
        END $$""",
    ]


class LoggedTable(Part):
    """New rows are found by their place in the file, so neither a key nor an index is needed."""

    relation: Relation

    def __init__(self, relation: Relation, log: str) -> None:
        self.relation = relation
        self._log = log
        self._entries = entries = f"FROM {log} WHERE relation = {relation.oid}"
        self.unchanged = f"NOT EXISTS (SELECT {entries})"
        self._writers = f"ARRAY(SELECT DISTINCT new_xmin {entries} AND new_xmin IS NOT NULL)"
        self._is_new = (
            f"ctid = ANY (ARRAY(SELECT new_ctid {entries})) AND xmin = ANY ({self._writers})"
        )
        self._originals = f"{entries} AND old_row IS NOT NULL AND old_xmin <> ALL ({self._writers})"
        self._page_limit = relation.pages + 8 + min(relation.pages // 4, 64)
        self._dead_rows = 0
        self.bloated = False
        self.log_is_bloated = False
        self._lost_track = False

    def statements(self) -> list[str]:
        name, columns = self.relation.name, self.relation.columns
        into = f"{name} ({', '.join(columns)}) OVERRIDING SYSTEM VALUE" if columns else name
        return [
            f"""WITH gone AS (DELETE FROM ONLY {name} WHERE {self._is_new} RETURNING 1)
            SELECT count(new_xmin) - count(*) FILTER (WHERE old_xmin = ANY ({self._writers}))
                   = (SELECT count(*) FROM gone),
                   count(*), pg_relation_size({self.relation.oid}), pg_relation_size('{self._log}')
            {self._entries}""",
            f"""INSERT INTO {into} SELECT {", ".join(f"(r).{column}" for column in columns)}
            FROM (SELECT old_row::{name} r {self._originals} OFFSET 0) originals""",
            f"DELETE {self._entries}",
        ]

    def restored(self, answers: Sequence[Rows]) -> None:
        [(all_found, entries, size, log_size)] = answers[0]
        self._lost_track |= all_found != "t"
        if self._lost_track:
            raise PublishraceError(
                f"Could not restore the database: the large table {self.relation.name} was "
                "rewritten (by VACUUM FULL, CLUSTER or ALTER TABLE) while it held changed rows."
            )
        pages = int(size) // PAGE
        self._dead_rows = int(entries) + (0 if self.bloated else self._dead_rows)
        # Writes that were rolled back show only in the size.
        self.bloated = self._dead_rows > 1000 + 4 * pages or pages > self._page_limit
        self.log_is_bloated = int(log_size) > 2 * PAGE
        self._page_limit = max(self._page_limit, pages)

    def forget_added_columns(self) -> str:
        fields = literal(r"^\(" + ",".join([_FIELD] * len(self.relation.fields)) + "(?=[,)])")
        return f"""UPDATE {self._log} SET old_row = substring(old_row FROM {fields}) || ')'
                   WHERE relation = {self.relation.oid}"""

    def select_removed(self) -> str:
        return f"SELECT old_row {self._originals}"

    def select_added(self) -> str:
        columns = ", ".join(self.relation.columns)
        return f"SELECT {columns} FROM ONLY {self.relation.name} WHERE {self._is_new}"

    def parse(self, row: str) -> tuple[str | None, ...]:
        """The writable columns of a logged row."""
        fields = re.findall(f"[(,]({_FIELD})", row)
        return tuple(
            re.sub(r'(["\\])\1', r"\1", text[1:-1]) if text.startswith('"') else text or None
            for text, name in zip(fields, self.relation.fields, strict=False)
            if name
        )
