"""Notices DDL, drops what it created, and refuses to go on after anything else."""

import json
from typing import NamedTuple

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.quiet import HELPER, Connection, literal, run


class _Kind(NamedTuple):
    """One sort of object. All but the first two fields are SQL on the catalog's row."""

    label: str
    catalog: str
    where: str
    home: str
    """The oid of the schema, table or type that it belongs to."""
    name: str
    definition: str = "0"
    address: str = "tableoid, oid, 0"
    undo: str = ""
    """A format() string of (object type, identity, home as a table, name)."""


_LAST_COLUMN = 1500
_HOMES = ("schema", "relation", "type")
_DROP = "DROP %1$s IF EXISTS %2$s CASCADE"
_ALTER = "ALTER TABLE %3$s "
_COLUMN = "attrelid >= 16384 AND attnum > 0 AND NOT attisdropped"
_COLUMN_ADDRESS = "1259, attrelid, attnum"
_OTHER_CATALOGS = (
    "extension collation operator opclass opfamily cast conversion statistic_ext ts_config ts_dict"
    " event_trigger foreign_server user_mapping publication_rel default_acl"
)
_OTHERS = "{" + ",".join(f"pg_{name}" for name in _OTHER_CATALOGS.split()) + "}"

# In the order in which new objects are dropped.
# fmt: off
_KINDS = (
    _Kind("schema", "pg_namespace", "true", "0", "nspname", "nspowner, nspacl", undo=_DROP),
    _Kind("object", "pg_depend", f"classid = ANY ('{_OTHERS}'::regclass[]) AND objid >= 16384",
          "0", "pg_describe_object(classid, objid, 0)", "objid", "classid, objid, 0", _DROP),
    _Kind("relation", "pg_class", "oid >= 16384", "relnamespace", "relname",
          "oid, relowner, relacl, reloptions, relpersistence, relrowsecurity,"
          " relforcerowsecurity, relreplident", undo=_DROP),
    _Kind("trigger", "pg_trigger", "oid >= 16384 AND (tgconstrindid = 0 OR tgenabled <> 'O')",
          "tgrelid", "tgname", "tgenabled, pg_get_triggerdef(oid)", undo=_DROP),
    _Kind("rule", "pg_rewrite", "oid >= 16384", "ev_class", "rulename",
          "ev_enabled, md5(pg_get_ruledef(oid))", undo=_DROP),
    _Kind("policy", "pg_policy", "oid >= 16384", "polrelid", "polname",
          "polcmd, polpermissive, polroles, pg_get_expr(polqual, polrelid),"
          " pg_get_expr(polwithcheck, polrelid)", undo=_DROP),
    _Kind("constraint", "pg_constraint", "oid >= 16384 AND conparentid = 0 AND contype <> 'n'",
          "greatest(conrelid, contypid)", "conname",
          "contype, condeferrable, condeferred, convalidated, conkey, confrelid, confkey,"
          " confupdtype, confdeltype, pg_get_expr(conbin, conrelid)",
          undo=_ALTER + "DROP CONSTRAINT IF EXISTS %4$I CASCADE"),
    _Kind("column", "pg_attribute", _COLUMN, "attrelid", "attname",
          "attnum, atttypid, atttypmod, attcollation, attidentity, attgenerated, attacl",
          _COLUMN_ADDRESS, _ALTER + "DROP COLUMN IF EXISTS %4$I CASCADE"),
    _Kind("NOT NULL of", "pg_attribute", f"{_COLUMN} AND attnotnull", "attrelid", "attname",
          address=_COLUMN_ADDRESS, undo=_ALTER + "ALTER COLUMN %4$I DROP NOT NULL"),
    _Kind("default of", "pg_attrdef", "oid >= 16384", "adrelid",
          "(pg_identify_object_as_address(1259, adrelid, adnum)).object_names[3]",
          "pg_get_expr(adbin, adrelid)", undo=_ALTER + "ALTER COLUMN %4$I DROP DEFAULT"),
    _Kind("rows of", "pg_class", "oid >= 16384 AND relkind = 'm' AND relispopulated",
          "relnamespace", "relname", undo="REFRESH MATERIALIZED VIEW %2$s WITH NO DATA"),
    _Kind("function", "pg_proc", "oid >= 16384", "pronamespace", "oid::regprocedure",
          "md5(prosrc || coalesce(pg_get_function_sqlbody(oid), '')), prorettype, provolatile,"
          " proisstrict, prosecdef, proconfig, proowner, proacl", undo=_DROP),
    _Kind("type", "pg_type", "oid >= 16384 AND typrelid = 0 AND typelem = 0", "typnamespace",
          "typname", "oid, typowner, typnotnull, typdefault, typacl", undo=_DROP),
    _Kind("enum label", "pg_enum", "oid >= 16384", "enumtypid", "enumlabel"),
    _Kind("options of sequence", "pg_sequence", "seqrelid >= 16384", "seqrelid", "''",
          "seqtypid, seqstart, seqincrement, seqmax, seqmin, seqcache, seqcycle", "0, 0, 0"),
    _Kind("parent of", "pg_inherits", "inhrelid >= 16384", "inhrelid", "inhparent::regclass",
          address="0, 0, 0"),
    _Kind("comment on", "pg_description", "objoid >= 16384 AND classoid <> 2606", "objoid",
          "pg_describe_object(classoid, objoid, objsubid)", "description",
          "classoid, objoid, objsubid", "COMMENT ON %5$s %2$s IS NULL"),
)
# fmt: on

_WHERE = {kind.catalog: kind.where for kind in reversed(_KINDS)}
CATALOGS = [*_WHERE, "pg_index", "pg_largeobject", "pg_largeobject_metadata"]
FINGERPRINT = "(SELECT count(*) || ' ' || sum(xmin::text::int8) FROM ({}) rows)".format(
    " UNION ALL ".join(f"SELECT xmin FROM {name} WHERE {where}" for name, where in _WHERE.items())
)
"""SQL for a value that any DDL changes."""

_OBJECTS = "SELECT json_agg(o) FROM ({}) objects (o)".format(
    " UNION ALL ".join(
        f"SELECT json_build_array({number}, {k.home}::int8, {k.name}::text,"
        f" ROW({k.definition})::text, {k.address}) FROM {k.catalog} WHERE {k.where}"
        for number, k in enumerate(_KINDS)
    )
)


class _Object(NamedTuple):
    kind: _Kind
    home: int
    name: str


class _State(NamedTuple):
    definition: str
    address: tuple[int, ...]


class Catalog:
    """The definitions of a database's objects at one moment."""

    def __init__(self, conn: Connection) -> None:
        [(self._saved,)] = run(conn, _OBJECTS)

    def restore(self, conn: Connection) -> None:
        """Call this in a transaction: it may drop things before it finds that it must raise."""
        before, now = _parse(self._saved), _parse(run(conn, _OBJECTS)[0][0])
        _refuse([o for o in before if o not in now], "dropped or renamed", before)
        if created := {o: state.address for o, state in now.items() if o not in before}:
            _drop(conn, created)
            now = _parse(run(conn, _OBJECTS)[0][0])
            _refuse([o for o in now if o not in before], "added", now)
            _refuse([o for o in before if o not in now], "tied to a new object", before)
        _refuse([o for o in before if before[o].definition != now[o].definition], "changed", before)


def _drop(conn: Connection, created: dict[_Object, tuple[int, ...]]) -> None:
    # What belongs to a new object or column goes with it.
    homes = {address[1] for o, address in created.items() if o.kind.label in _HOMES}
    columns = {address for o, address in created.items() if o.kind.label == "column"}
    if any(number > _LAST_COLUMN for _, _, number in columns):
        raise PublishraceError(
            "Could not restore the database: the actors add a column in each run, and Postgres "
            "counts dropped columns towards a table's limit of 1600. Let them create the table too."
        )
    for kind in _KINDS:
        objects = {
            o: address
            for o, address in created.items()
            if o.kind is kind and o.home not in homes
            if kind.label == "column" or address not in columns
        }
        if objects and kind.undo:
            run(conn, *(undo for (undo,) in run(conn, _select_undo(kind, objects))))


def _parse(text: str) -> dict[_Object, _State]:
    objects = {}
    hidden = set()
    for number, home, name, definition, *address in json.loads(text):
        kind = _KINDS[number]
        is_system = kind.label == "schema" and name.startswith(("pg_", "information_schema"))
        if is_system or home in hidden or f" {HELPER}" in f" {name}":
            hidden.add(int(address[1]) if kind.label in _HOMES else -1)
        else:
            objects[_Object(kind, home, name)] = _State(definition, tuple(map(int, address)))
    return objects


def _select_undo(kind: _Kind, objects: dict[_Object, tuple[int, ...]]) -> str:
    rows = json.dumps([[*address, o.home, o.name] for o, address in objects.items()])
    return f"""
        SELECT format('{kind.undo}',
            CASE type WHEN 'statistics object' THEN 'statistics' WHEN 'composite type' THEN 'type'
                      ELSE type END,
            identity, (o->>3)::oid::regclass, o->>4, regexp_replace(type, '.* column', 'column'))
        FROM json_array_elements({literal(rows)}) o,
             pg_identify_object((o->>0)::oid, (o->>1)::oid, (o->>2)::int)
        WHERE identity IS NOT NULL
          AND type NOT IN ('default acl', 'publication relation', 'domain constraint')
          AND (type = 'composite type' OR (o->>2)::int > 0 OR NOT EXISTS (
              SELECT FROM pg_depend WHERE classid = (o->>0)::oid AND objid = (o->>1)::oid
              AND objsubid = 0 AND deptype IN ('i', 'e', 'P')))
          AND NOT EXISTS (
              SELECT FROM pg_attribute WHERE attrelid = (o->>1)::oid AND attnum = (o->>2)::int
              AND attinhcount > 0 AND {kind.label == "column"})
        ORDER BY (o->>1)::oid"""


def _refuse(objects: list[_Object], fate: str, known: dict[_Object, _State]) -> None:
    if not objects:
        return
    homes = {s.address[1]: o.name for o, s in known.items() if o.kind.label in _HOMES}
    first = objects[0]
    home = None if first.kind.label == "comment on" else homes.get(first.home)
    name = ".".join(filter(None, [home, first.name]))
    raise PublishraceError(
        f"Could not restore the database: the {first.kind.label} {name} was {fate}, which cannot "
        "be undone. Objects that the actors create are dropped again, so let them create it too, "
        "or run this DDL before the race."
    )
