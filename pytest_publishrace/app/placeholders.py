"""A table's `{placeholders}`: checks them, and keeps a value a value in SQL or a command."""

import os
import re
from collections.abc import Collection
from typing import Any

from psycopg.sql import quote as sql_literal

from pytest_publishrace.app.table import Entry, suggest
from pytest_publishrace.templates import Values, fill, names

_SQL_PIECE = re.compile(r"""(--.*|/\*[\s\S]*?\*/|"[^"]*"|'[^']*')""")
_SHELL_PIECE = re.compile(r"""(\\.|'[^']*'|"(?:\\.|[^"\\])*")""", re.DOTALL)


def placeholders(entry: Entry) -> list[tuple[str, Entry]]:
    """Each placeholder anywhere below the entry, with the string that holds it."""
    if isinstance(entry.value, str):
        return [(name, entry) for name in names(entry.value)]
    if isinstance(entry.value, dict):
        return [found for _, part in entry.items() for found in placeholders(part)]
    if isinstance(entry.value, list):
        return [found for part in entry.each() for found in placeholders(part)]
    return []


def names_in(*entries: Entry) -> set[str]:
    return {name for entry in entries for name, _ in placeholders(entry)}


def checked(entry: Entry, known: Collection[str]) -> Any:
    """The entry's value, once each of its placeholders is sure to have a value."""
    for name, place in placeholders(entry):
        if name.startswith("env."):
            if name[4:] not in os.environ:
                raise place.error(
                    f"uses {{{name}}}, but {name[4:]} is not set; set it before you run pytest"
                )
        elif name not in known:
            raise place.error(
                f"uses {{{name}}}, which has no value here; {suggest(name, known, '{{{}}}')}, "
                f"{{env.NAME}}. For the text itself, write {{{{{name}}}}}"
            )
    return entry.value


def fill_sql(template: str, values: Values) -> str:
    """A value becomes a literal, or a part of the string or name that it stands in."""

    def piece(text: str, special: bool) -> str:
        if not special:
            return fill(text, values, sql_literal)
        if (mark := text[0]) in "'\"":
            return fill(text, values, lambda value: value.replace(mark, mark * 2))
        return text

    return "".join(piece(text, at % 2 == 1) for at, text in enumerate(_SQL_PIECE.split(template)))


def fill_command(template: str | list[str], values: Values) -> tuple[list[str], dict[str, str]]:
    """Arguments and extra variables. Values reach a shell as variables, never as its syntax."""
    if isinstance(template, list):
        return [fill(word, values) for word in template], {}
    variables: dict[str, str] = {}

    def piece(text: str, special: bool) -> str:
        shape = {"'": "'\"%s\"'", '"': "%s"}.get(text[0] if special else "", '"%s"')

        def refer(value: str) -> str:
            variables[name := f"PUBLISHRACE_VALUE_{len(variables)}"] = value
            return shape % f"${{{name}}}"

        return fill(text, values, refer)

    pieces = enumerate(_SHELL_PIECE.split(template))
    return ["/bin/sh", "-c", "".join(piece(text, at % 2 == 1) for at, text in pieces)], variables
