"""The pieces of state that are kept as a copy, and the SQL that puts each back."""

from collections.abc import Sequence

from pytest_publishrace.postgres.quiet import Connection, Rows, literal, oid_array, run
from pytest_publishrace.postgres.snapshot.relations import PAGE, Relation

# Postgres starts to reuse space on a page when it is nine tenths full, and from then on new rows
# no longer come last. This leaves room for one more run.
_CROWDED_BYTES = 5500
_RESTORES_BETWEEN_TRUNCATES = 8


class Part:
    """Something that can be found changed and be put back."""

    unchanged: str
    """An SQL condition, valid until the first restore."""
    relation: Relation | None = None
    repeatable = True
    """Its statements can be prepared, and leave the catalogs alone."""

    def statements(self) -> list[str]:
        raise NotImplementedError

    def restored(self, answers: Sequence[Rows]) -> None:
        """Take note of what the statements returned."""


class CopiedTable(Part):
    """A small table. All its rows are written again, so that they keep their order."""

    relation: Relation

    def __init__(self, relation: Relation, versions_and_rows: Rows) -> None:
        self.relation = relation
        self.rows = [row[1:] for row in versions_and_rows]
        versions = ",".join(row[0] for row in versions_and_rows)
        self.unchanged = f"ARRAY(SELECT xmin FROM ONLY {relation.name}) = '{{{versions}}}'::xid[]"
        self.worn = False
        """It should start again from an empty file."""
        self._restores = 0
        # Growth changes plans, but the planner takes an unanalyzed table for ten pages at least.
        self._page_limit = max(relation.pages + 1, 2 if relation.analyzed else 10)

    def statements(self) -> list[str]:
        name = self.relation.name
        delete = f"""
            WITH gone AS (DELETE FROM ONLY {name} t RETURNING ctid, pg_column_size(t.*) size)
            SELECT max(ctid), max(size), pg_relation_size({self.relation.oid}) FROM gone"""
        if not self.rows:
            return [delete]
        if columns := ", ".join(self.relation.columns):
            values = ",".join(f"({','.join(map(literal, row))})" for row in self.rows)
            source = f"({columns}) OVERRIDING SYSTEM VALUE VALUES {values}"
        else:
            source = f"SELECT FROM generate_series(1, {len(self.rows)})"
        insert = f"""
            WITH back AS (INSERT INTO {name} {source} RETURNING ctid)
            SELECT array_agg(ctid) = ARRAY(SELECT ctid FROM back ORDER BY 1), max(ctid) FROM back"""
        return [delete, insert]

    def restored(self, answers: Sequence[Rows]) -> None:
        last, width, size = answers[0][0]
        in_order, end = answers[1][0] if self.rows else ("t", "(0,0)")
        page, slot = map(int, (last or "(0,0)")[1:-1].split(","))
        pages = max(int(size) // PAGE, int(end[1:].partition(",")[0]) + 1)
        crowded = pages > 1 or page * PAGE + slot * (int(width or 0) + 8) > _CROWDED_BYTES
        self._restores += 1
        self.worn = (
            in_order != "t"
            or pages > self._page_limit
            or (crowded and self._restores >= _RESTORES_BETWEEN_TRUNCATES)
        )

    def truncate(self, *, superuser: bool) -> list[str]:
        self._restores = 0
        truncate = f"TRUNCATE ONLY {self.relation.name}"
        if not superuser:
            return [truncate]
        # Postgres refuses to truncate a table that a foreign key points to, even for a replica.
        # It only looks for one if the table has triggers.
        oid = self.relation.oid
        has_triggers = f"UPDATE pg_class SET relhastriggers = {{}} WHERE oid = {oid}"
        return [
            has_triggers.format("false"),
            truncate,
            has_triggers.format(f"EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {oid})"),
            self.relation.put_statistics_back(),
        ]


class MaterializedView(CopiedTable):
    """REFRESH cannot bring stale rows back, so the view is a table for a moment."""

    repeatable = False

    def statements(self) -> list[str]:
        oid = self.relation.oid
        become = f"UPDATE pg_class SET (relkind, relhasrules) = {{}} WHERE oid = {oid}"
        rewrite = [f"TRUNCATE {self.relation.name}", *super().statements()[1:]]
        return [
            become.format("('r', false)"),
            *rewrite,
            become.format("('m', true)"),
            self.relation.put_statistics_back(),
        ]

    def restored(self, answers: Sequence[Rows]) -> None:
        pass


class Sequences(Part):
    """Setting a sequence costs no more than reading it, so all are set every time."""

    unchanged = "false"

    def __init__(self, positions: Sequence[tuple[Relation, str, str]]) -> None:
        self._cached = [relation for relation, _, _ in positions if relation.cache != 1]
        self.repeatable = not self._cached
        self._set = f"""
            SELECT count(setval(sequence, value, called)) FROM (SELECT
                unnest({oid_array(p[0].oid for p in positions)}) sequence,
                unnest('{{{",".join(p[1] for p in positions)}}}'::int8[]) AS value,
                unnest('{{{",".join(p[2] for p in positions)}}}'::bool[]) called) s"""

    def statements(self) -> list[str]:
        # Only a restart makes other sessions drop the numbers that they took in advance.
        return [*(f"ALTER SEQUENCE {r.name} RESTART" for r in self._cached), self._set]


class LargeObjects(Part):
    repeatable = False
    _CONTENT = "SELECT oid, md5(lo_get(oid)) FROM pg_largeobject_metadata ORDER BY oid"

    def __init__(self, conn: Connection) -> None:
        self._objects = run(
            conn,
            "SELECT oid, md5(lo_get(oid)), lo_get(oid), lomowner::regrole"
            " FROM pg_largeobject_metadata ORDER BY oid",
        )
        digests = ",".join(oid + digest for oid, digest, _, _ in self._objects)
        self.unchanged = (
            f"ARRAY(SELECT oid || md5 FROM ({self._CONTENT}) o) = '{{{digests}}}'::text[]"
        )

    def statements(self) -> list[str]:
        kept = ",".join(oid + digest for oid, digest, _, _ in self._objects)
        statements = [
            f"SELECT lo_unlink(oid) FROM ({self._CONTENT}) o WHERE oid || md5 <> ALL ('{{{kept}}}')"
        ]
        for oid, _, content, owner in self._objects:
            statements += [
                f"""SELECT lo_from_bytea({oid}, {literal(content)})
                    WHERE NOT EXISTS (SELECT FROM pg_largeobject_metadata WHERE oid = {oid})""",
                f"ALTER LARGE OBJECT {oid} OWNER TO {owner}",
            ]
        return statements
