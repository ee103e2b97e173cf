"""Reads the state that is to be put back."""

from pytest_publishrace.postgres.quiet import Connection, is_superuser, run, run_all
from pytest_publishrace.postgres.snapshot.parts import (
    CopiedTable,
    LargeObjects,
    MaterializedView,
    Part,
    Sequences,
)
from pytest_publishrace.postgres.snapshot.relations import Relation, list_relations
from pytest_publishrace.postgres.snapshot.undo_log import LoggedTable

SMALL_TABLE_ROWS = 200
SMALL_TABLE_BYTES = 2**20


def capture(conn: Connection, log: str) -> list[Part]:
    relations = list_relations(conn, superuser=is_superuser(conn))
    filled = [relation for relation in relations if relation.pages]
    content = dict(zip((r.oid for r in filled), run_all(conn, map(_read, filled)), strict=True))
    parts: list[Part] = [LargeObjects(conn)]
    positions = []
    for relation in relations:
        rows = content.get(relation.oid, [])
        if relation.kind == "S":
            positions.append((relation, rows[0][0], rows[0][1]))
        elif relation.kind == "m":
            parts.append(MaterializedView(relation, rows))
        elif rows and rows[0][0] is None:
            parts.append(LoggedTable(relation, log))
        else:
            parts.append(CopiedTable(relation, rows))
    for cached in False, True:
        if group := [p for p in positions if (p[0].cache != 1) == cached]:
            parts.append(sequences := Sequences(group))
            if cached:  # the first run must not have numbers in hand that the later ones lack
                run(conn, *sequences.statements())
    return parts


def _read(relation: Relation) -> str:
    if relation.kind == "S":
        return f"SELECT last_value, is_called FROM {relation.name}"
    rows = f"SELECT {', '.join(['xmin', *relation.columns])} FROM ONLY {relation.name}"
    if relation.kind == "m":
        return rows
    # A large table gives one row of NULLs.
    nulls = ", ".join(["NULL"] * (len(relation.columns) + 1))
    return f"""
        WITH size AS (
            SELECT EXISTS (SELECT ctid FROM ONLY {relation.name} OFFSET {SMALL_TABLE_ROWS})
                   OR pg_table_size({relation.oid}) > {SMALL_TABLE_BYTES} large)
        SELECT {nulls} WHERE (TABLE size) UNION ALL {rows} WHERE NOT (TABLE size)"""
