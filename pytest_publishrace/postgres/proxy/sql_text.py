"""Finds where the statements in a string begin, and nothing else about them. No I/O."""

import re
from typing import NamedTuple

_TOKEN = re.compile(
    rb"""(?P<comment> --[^\n\r]* | /\*.*?(?:\*/|\Z) ) | (?P<end>;) | '[^']*'? | "[^"]*"?
    | (?P<tag> \$(?:[A-Za-z_\x80-\xff][\w\x80-\xff]*)?\$ ) .*? (?:(?P=tag)|\Z)""",
    re.DOTALL | re.VERBOSE,
)
_PART_OF_A_NAME = re.compile(rb"[\w$\x80-\xff]")


class Statement(NamedTuple):
    text: bytes
    """Without comments."""
    start: int


def has_inner_semicolon(sql: bytes) -> bool:
    return b";" in sql.rstrip(b"; \t\r\n")


def statements_in(sql: bytes) -> list[Statement] | None:
    """Those that are not empty, or None where Postgres might read the string otherwise."""
    if b"--" not in sql and b"/*" not in sql and not has_inner_semicolon(sql):
        text = sql.rstrip(b"; \t\r\n").strip()
        return [Statement(text, 0)] if text else []
    if b"\\'" in sql:  # its meaning depends on a prefix and on a setting
        return None
    found, pieces, start, copied = [], [], 0, 0
    for token in _TOKEN.finditer(sql):
        at = token.start()
        if token["tag"] and at and _PART_OF_A_NAME.match(sql, at - 1):
            return None
        if token[0].startswith(b"/*") and b"/*" in token[0][2:]:
            return None
        if token["comment"] or token["end"]:
            pieces.append(sql[copied:at])
            copied = token.end()
        if token["end"]:
            found.append(Statement(b" ".join(pieces).strip(), start))
            pieces, start = [], copied
    found.append(Statement(b" ".join([*pieces, sql[copied:]]).strip(), start))
    return [statement for statement in found if statement.text]
