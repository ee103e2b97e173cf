"""Fills `{placeholders}` so that a value stays a value in a URL, JSON, SQL or a command."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import quote

from psycopg.sql import quote as sql_literal

from pytest_publishrace.contract.http.table import Entry, suggest

Values = Mapping[str, Any]

_NAME = r"[A-Za-z_][\w.-]*"
# {{name}} is the text {name}. ${NAME} is the shell's. All other braces are text as they stand.
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|(?<!\$)\{{({_NAME})\}}")
_SQL_PIECE = re.compile(r"""(--.*|/\*[\s\S]*?\*/|"[^"]*"|'[^']*')""")
_SHELL_PIECE = re.compile(r"""(\\.|'[^']*'|"(?:\\.|[^"\\])*")""", re.DOTALL)


def placeholders(entry: Entry) -> list[tuple[str, Entry]]:
    """Each placeholder anywhere below the entry, with the string that holds it."""
    if isinstance(entry.value, str):
        return [(name, entry) for _, name in _PLACEHOLDER.findall(entry.value) if name]
    if isinstance(entry.value, dict):
        return [found for _, part in entry.items() for found in placeholders(part)]
    if isinstance(entry.value, list):
        return [found for part in entry.each() for found in placeholders(part)]
    return []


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


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def fill(template: object, values: Values, escape: Callable[[str], str] = str) -> str:
    def one(found: re.Match[str]) -> str:
        return found[1] or escape(as_text(values[found[2]]))

    return _PLACEHOLDER.sub(one, as_text(template))


def fill_url(template: str, values: Values) -> str:
    def escape(text: str) -> str:
        return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")

    return fill(template, values, escape)


def fill_json(template: Any, values: Values) -> Any:
    if isinstance(template, dict):
        return {key: fill_json(part, values) for key, part in template.items()}
    if isinstance(template, list):
        return [fill_json(part, values) for part in template]
    if isinstance(template, bool | int | float):
        return template
    # A placeholder on its own keeps its type, so a numeric id goes back as a number.
    whole = _PLACEHOLDER.fullmatch(as_text(template))
    return values[whole[2]] if whole and whole[2] else fill(template, values)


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
