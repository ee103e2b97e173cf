"""Which rows differ from the snapshot."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import partial

from pytest_publishrace.engine.service import Changes, TableChanges
from pytest_publishrace.postgres.quiet import Connection, run_all
from pytest_publishrace.postgres.snapshot.parts import CopiedTable
from pytest_publishrace.postgres.snapshot.session import Session
from pytest_publishrace.postgres.snapshot.undo_log import LoggedTable

_NAME = r"""regexp_replace(
    (pg_identify_object(1259, coalesce(pg_partition_root({0})::oid, {0}), 0)).identity,
    '^public\.', '')"""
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
    conn: Connection,
    session: Session,
    tables: Sequence[CopiedTable | LoggedTable],
    created: Sequence[CopiedTable],
) -> Changes:
    """By table name. Partitions count as their root. A new table is listed even if it is empty."""
    changes: dict[str, TableChanges] = {}
    for table in *tables, *created:
        relation = table.relation
        # A new table has another oid in each run, so its statements are not worth keeping.
        execute = partial(run_all, conn) if table in created else session.execute
        if isinstance(table, LoggedTable):
            removed, now = execute([table.select_removed(), table.select_added()])
            before = [table.parse(row) for (row,) in removed]
        else:
            before = table.rows
            [now] = execute([f"SELECT {', '.join(relation.columns)} FROM ONLY {relation.name}"])
        old, new = Counter(before), Counter(now)
        if old != new or table in created:
            [[(name, keys)]] = execute([_DESCRIBE.replace("OID", f"{relation.oid}::oid")])
            entry = changes.setdefault(name, TableChanges([], [], *json.loads(keys)))
            columns = list(filter(None, relation.fields))
            for rows, found in (entry.removed, old - new), (entry.added, new - old):
                rows.extend(dict(zip(columns, row, strict=True)) for row in found.elements())
    return changes
