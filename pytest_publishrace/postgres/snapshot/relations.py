"""The tables, materialized views and sequences that hold a database's state."""

import json
from typing import NamedTuple

from pytest_publishrace.postgres.quiet import Connection, run, user_schema

PAGE = 8192


class Relation(NamedTuple):
    oid: str
    name: str
    """Qualified and quoted."""
    kind: str
    columns: list[str]
    """The quoted names of those that can be written."""
    fields: list[str | None]
    """The plain name of each field of a whole row; None for a generated column."""
    pages: int
    reactive: bool
    """It may have triggers, rules, foreign keys or NOT VALID constraints."""
    is_child: bool
    statistics: str
    """What the planner knows of its size, as assignments to pg_class."""
    analyzed: bool
    cache: int | None

    def put_statistics_back(self) -> str:
        """Without this, VACUUM and TRUNCATE would change the application's plans."""
        return f"UPDATE pg_class SET {self.statistics} WHERE oid = {self.oid}"


# An extension's own tables are left out if we may not write to them: then neither may the app.
_RELATIONS = f"""
    SELECT json_build_array(c.oid, format('%s.%I', relnamespace::regnamespace, relname), relkind,
        ARRAY(SELECT ARRAY[quote_ident(attname), CASE attgenerated WHEN '' THEN attname::text END]
              FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
              ORDER BY attnum),
        pg_relation_size(c.oid) / {PAGE}, relhastriggers OR relhasrules
            OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND NOT convalidated),
        EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid),
        format('relpages = %s, reltuples = %s, relallvisible = %s',
               relpages, reltuples, relallvisible), reltuples >= 0,
        (SELECT seqcache FROM pg_sequence WHERE seqrelid = c.oid))
    FROM pg_class c
    WHERE c.oid >= 16384 AND relkind IN ('r', 'm', 'S') AND relispopulated
      AND {user_schema("relnamespace::regnamespace::text")} {{}}
    ORDER BY c.oid"""
_NOT_AN_EXTENSIONS = """
    AND (has_table_privilege(c.oid, 'INSERT, UPDATE, DELETE') OR NOT EXISTS (
        SELECT FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'))"""


def list_relations(conn: Connection, *, superuser: bool) -> list[Relation]:
    relations = []
    for (row,) in run(conn, _RELATIONS.format("" if superuser else _NOT_AN_EXTENSIONS)):
        oid, name, kind, attributes, *rest = json.loads(row)
        columns = [quoted for quoted, plain in attributes if plain]
        relations.append(Relation(oid, name, kind, columns, [a[1] for a in attributes], *rest))
    return relations
