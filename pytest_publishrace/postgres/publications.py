"""Lets us rewrite a published table that has no key, though Postgres refuses that to others."""

from collections.abc import Iterable

from pytest_publishrace.postgres.quiet import Connection, oid_array, run

# A row filter or a column list (since 15) may not fit the key. Switching the publication off locks
# no table, but only its owner may.
_LIFT = """
    WITH unfit AS (
        SELECT p.*, pg_has_role(pubowner, 'USAGE') owned, c.oid relation, relreplident
        FROM pg_publication p, pg_class c
        WHERE (pubupdate OR pubdelete) AND c.oid = ANY ({}) AND relkind = 'r'
          AND ARRAY(SELECT t.oid FROM pg_publication_tables
                    JOIN pg_namespace n ON nspname = schemaname
                    JOIN pg_class t ON relnamespace = n.oid AND relname = tablename
                    WHERE pubname = p.pubname)
              && (c.oid || ARRAY(SELECT pg_partition_ancestors(c.oid)::oid))
          AND (pg_get_replica_identity_index(c.oid) IS NULL OR EXISTS (
              SELECT FROM pg_publication_rel r WHERE prpubid = p.oid
              AND jsonb_strip_nulls(to_jsonb(r)) ?| '{{prqual, prattrs}}')))
    SELECT format('ALTER PUBLICATION %I SET (publish = %L)', pubname, ''),
           format('ALTER PUBLICATION %I SET (publish = %L)', pubname, concat_ws(',',
               CASE WHEN pubinsert THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END,
               CASE WHEN pubdelete THEN 'delete' END, CASE WHEN pubtruncate THEN 'truncate' END))
    FROM unfit WHERE owned
    UNION
    SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', relation::regclass),
           format('ALTER TABLE %s REPLICA IDENTITY %s', relation::regclass,
                  CASE relreplident WHEN 'n' THEN 'NOTHING' ELSE 'DEFAULT' END)
    FROM unfit WHERE NOT owned AND relreplident IN ('d', 'n')"""


def unpublishing(conn: Connection, tables: Iterable[str]) -> tuple[list[str], list[str]]:
    """The DDL to run before and after writing to the tables with these oids, in one transaction."""
    if not run(conn, "SELECT FROM pg_publication LIMIT 1"):
        return [], []
    pairs = run(conn, _LIFT.format(oid_array(tables)))
    if not pairs:
        return [], []
    # A table with checks still pending cannot be altered.
    return [p[0] for p in pairs], ["SET CONSTRAINTS ALL IMMEDIATE", *(p[1] for p in pairs)]
