"""Which rows differ from the snapshot."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytest_publishrace.postgres.quiet import Rows
from pytest_publishrace.postgres.snapshot.parts import CopiedTable
from pytest_publishrace.postgres.snapshot.session import Session
from pytest_publishrace.postgres.snapshot.undo_log import LoggedTable

Row = Mapping[str, str | None]
"""Postgres's text for each column that is not computed from the others."""


@dataclass(frozen=True)
class TableChanges:
    """An updated row is both removed and added."""

    removed: list[Row] = field(default_factory=list)
    added: list[Row] = field(default_factory=list)
    key: Sequence[str] = ()
    generated: Sequence[str] = ()
    """The columns that a sequence fills."""
    references: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The table and column that each foreign key column points to."""


Changes = Mapping[str, TableChanges]
"""By table name. Partitions count as their root. A new table is listed even if it is empty."""

_NAME = r"regexp_replace(coalesce(pg_partition_root({0}), {0}::regclass)::text, '^public\.', '')"
_DESCRIBE = f"""
    SELECT {_NAME.format("root")}, json_build_array(
        ARRAY(SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = root
              WHERE conrelid = root AND contype = 'p' AND attnum = ANY (conkey) ORDER BY attnum),
        ARRAY(SELECT attname FROM pg_attribute
              LEFT JOIN pg_attrdef ON adrelid = root AND adnum = attnum
              WHERE attrelid = root
                AND (attidentity <> '' OR pg_get_expr(adbin, root) ~ 'nextval')),
        (SELECT coalesce(json_object_agg(
                    here.attname, ARRAY[{_NAME.format("confrelid")}, there.attname::text]), '{{}}')
         FROM pg_constraint, unnest(conkey, confkey) pair (source, target),
              pg_attribute here, pg_attribute there
         WHERE conrelid = root AND contype = 'f' AND conparentid = 0
           AND (here.attrelid, here.attnum) = (root, source)
           AND (there.attrelid, there.attnum) = (confrelid, target)))
    FROM coalesce(pg_partition_root(OID)::oid, OID) root"""


def read_changes(
    session: Session, tables: Sequence[CopiedTable | LoggedTable], created: Sequence[CopiedTable]
) -> Changes:
    statements = []
    for table in *tables, *created:
        relation = table.relation
        statements.append(_DESCRIBE.replace("OID", f"{relation.oid}::oid"))
        if isinstance(table, LoggedTable):
            statements += [table.select_removed(), table.select_added()]
        else:
            statements.append(f"SELECT {', '.join(relation.columns)} FROM ONLY {relation.name}")
    answers = iter(session.execute(statements))

    changes: dict[str, TableChanges] = {}
    for table in *tables, *created:
        [(name, description)] = next(answers)
        before: Rows
        if isinstance(table, LoggedTable):
            before = [table.parse(row) for (row,) in next(answers)]
        else:
            before = table.rows
        old, new = Counter(before), Counter(next(answers))
        if old != new or table in created:
            columns = list(filter(None, table.relation.fields))
            entry = changes.setdefault(name, TableChanges([], [], *json.loads(description)))
            entry.removed.extend(dict(zip(columns, r, strict=True)) for r in (old - new).elements())
            entry.added.extend(dict(zip(columns, r, strict=True)) for r in (new - old).elements())
    return changes
