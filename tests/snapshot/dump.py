"""Everything in a database, read without any of the code under test."""

import pytest
from psycopg.sql import SQL, Identifier

as_superuser = pytest.mark.parametrize("role", ["superuser"])

_MINE = "nspname !~ '^pg_' AND nspname NOT IN ('information_schema', '_publishrace')"
_RELATIONS = f"""
    SELECT nspname, relname, relkind FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'm', 'S') AND relispopulated AND {_MINE}"""
_DEFINITIONS = """
    SELECT pg_describe_object(classid, objid, objsubid) FROM pg_depend WHERE objid >= 16384
    UNION SELECT nspname FROM pg_namespace
    UNION SELECT concat_ws(' ', oid::regclass, relkind, relforcerowsecurity, relispopulated)
          FROM pg_class WHERE oid >= 16384
    UNION SELECT concat_ws(' ', attrelid::regclass, attname, atttypid::regtype, attnotnull)
          FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped
    UNION SELECT concat_ws(' ', conname, pg_get_constraintdef(oid), obj_description(oid))
          FROM pg_constraint WHERE oid >= 16384
    UNION SELECT tgname || tgenabled::text FROM pg_trigger
    UNION SELECT rulename || ev_enabled::text FROM pg_rewrite WHERE oid >= 16384
    UNION SELECT description FROM pg_description WHERE objoid >= 16384
    UNION SELECT oid || md5(lo_get(oid)) FROM pg_largeobject_metadata"""


def dump(admin, *, ordered=True, helpers=False):
    state = {}
    for schema, name, kind in admin.execute(_RELATIONS).fetchall():
        what = "(last_value, is_called)" if kind == "S" else "(whole_row.*)"
        query = SQL(f"SELECT {what}::text FROM ONLY {{}} whole_row").format(
            Identifier(schema, name)
        )
        rows = [row for (row,) in admin.execute(query, prepare=False)]
        state[schema, name] = rows if ordered else sorted(rows)
    unstable = [
        "RI_Constraint",
        "pg_toast",
        "pg_temp",
        "scratch",
        *([] if helpers else ["_publishrace"]),
    ]
    state["definitions"] = {
        text for (text,) in admin.execute(_DEFINITIONS) if not any(u in text for u in unstable)
    }
    return state
