"""SQL that makes the times inside a value of any type older."""

from datetime import timedelta
from functools import cache

from pytest_publishrace.postgres.quiet import HELPER, Connection, literal, run

_DATE, _TIMESTAMP, _TIMESTAMPTZ = "1082", "1114", "1184"
# The arrays, ranges and multiranges of those three.
_BUILT_IN = {1115, 1182, 1185, *range(3908, 3914), 4533, 4534, 4535, 6152, 6153, 6155}
_FIRST_USER_OID = 16384
_TYPE = """
    SELECT t.oid::regtype, CASE WHEN typelem <> 0 AND typtype = 'b' THEN 'a' ELSE typtype END,
           coalesce(nullif(typbasetype, 0), nullif(typelem, 0),
                    (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid),
                    (SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid)),
           quote_ident(attname), atttypid
    FROM pg_type t LEFT JOIN pg_attribute ON attrelid = typrelid AND attnum > 0 AND NOT attisdropped
    WHERE t.oid = {} ORDER BY attnum"""


class Ageing:
    def __init__(self, conn: Connection, delta: timedelta) -> None:
        self._describe = cache(lambda oid: run(conn, _TYPE.format(oid)))
        # A date has no hours to lose.
        days = delta.days if delta.days >= 0 else -(-delta).days
        self._steps = {_DATE: str(days)} if days else {}
        seconds = f"{delta.days} days {delta.seconds}.{delta.microseconds:06} seconds"
        self._steps |= dict.fromkeys([_TIMESTAMP, _TIMESTAMPTZ], f"interval '{seconds}'")

    def older(self, value: str, type_oid: str) -> str | None:
        """An expression for the older `value`, or None if its type holds no time."""
        if step := self._steps.get(type_oid):
            # The first and the last year stand for "always" and "never", as infinity does.
            ordinary = f"{value} >= '0002-01-01' AND {value} < '9999-01-01'"
            return f"CASE WHEN {ordinary} THEN {value} - {step} ELSE {value} END"
        if int(type_oid) < _FIRST_USER_OID and int(type_oid) not in _BUILT_IN:
            return None
        rows = self._describe(type_oid)
        name, kind, inner = rows[0][:3]
        if kind == "c":
            fields = [(f"({value}).{row[3]}", row[4]) for row in rows if row[3]]
            return self._composite(value, name, fields)
        if not inner:
            return None
        if kind == "d":
            older = self.older(value, inner)
            return older and f"({older})::{name}"
        if kind == "r":
            return self._range(value, name, inner)
        item = f"{HELPER}_{type_oid}"
        if not (older := self.older(item, inner)):
            return None
        items = f"(SELECT unnest({value}) {item}) items"
        if kind == "m":
            return f"coalesce((SELECT range_agg({older}) FROM {items}), {value})"
        return _array(value, name, older, items)

    def _composite(self, value: str, name: str, fields: list[tuple[str, str]]) -> str | None:
        aged = {field: self.older(field, type_oid) for field, type_oid in fields}
        if not any(aged.values()):
            return None
        row = ", ".join(older or field for field, older in aged.items())
        return f"CASE WHEN num_nonnulls({value}) = 1 THEN ROW({row})::{name} END"

    def _range(self, value: str, name: str, bound_type: str) -> str | None:
        lower, upper = (self.older(f"{end}({value})", bound_type) for end in ("lower", "upper"))
        brackets = (
            f"CASE WHEN lower_inc({value}) THEN '[' ELSE '(' END ||"
            f" CASE WHEN upper_inc({value}) THEN ']' ELSE ')' END"
        )
        older = f"{name}({lower}, {upper}, {brackets})"
        return lower and f"CASE WHEN NOT isempty({value}) THEN {older} ELSE {value} END"


def _array(value: str, name: str, older: str, items: str) -> str:
    """Only an array's text can carry its dimensions and bounds over to new items."""
    each_dimension = f"FROM generate_series(1, array_ndims({value})) {HELPER}"
    lengths = f"ARRAY(SELECT array_length({value}, {HELPER}) {each_dimension})"
    bounds = f"ARRAY(SELECT array_lower({value}, {HELPER}) {each_dimension})"
    template = f"array_fill({literal('%s')}::text, {lengths}, {bounds})::text"
    texts = f"ARRAY(SELECT left(substr(ARRAY[{older}]::text, 2), -1) FROM {items})"
    older = f"format({template}, VARIADIC {texts})::{name}"
    return f"CASE WHEN cardinality({value}) > 0 THEN {older} ELSE {value} END"
