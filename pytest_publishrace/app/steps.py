"""What a configuration can ask for: a request, SQL or a command. No I/O but reading SQL files."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_publishrace.app.placeholders import checked, placeholders
from pytest_publishrace.app.replies import HTTP_PARTS, Place, read_place
from pytest_publishrace.app.table import Entry, read_text
from pytest_publishrace.errors import PublishraceError

REQUEST_KEYS = ("request", "headers", "json", "form")
_KINDS = ("request", "sql", "sql_file", "command")


@dataclass(frozen=True, repr=False)
class Request:
    method: str
    path: str
    headers: Mapping[str, str]
    json: Any = None
    form: Mapping[str, Any] | None = None


@dataclass(frozen=True, repr=False)
class Sql:
    text: str
    has_placeholders: bool = True


@dataclass(frozen=True, repr=False)
class Command:
    line: str | list[str]
    """Text for the shell, or a program and its arguments."""


@dataclass(frozen=True)
class Step:
    key: str
    action: Request | Sql | Command
    save: Mapping[str, Place]
    """New placeholders, and where in the reply their values stand."""


def read_steps(entry: Entry, known: set[str], headers: Entry, folder: Path) -> list[Step]:
    """A command, a table or a list of tables. Adds the names that they save to `known`."""
    if not any(isinstance(one.value, dict) for one in entry.each()):
        return [Step(entry.key, read_command(entry, known), {})] if entry.given else []
    return [_read_step(one, known, headers, folder) for one in entry.each()]


def read_command(entry: Entry, known: Collection[str]) -> Command:
    entry.required(str, list, example='"npm start"')
    for word in entry.each():
        word.optional(str, int)
    return Command(checked(entry, known))


def read_request(entry: Entry, known: Collection[str], shared_headers: Entry) -> Request:
    line = entry["request"]
    line.required(str, example='"POST /projects/{project_id}/publish"')
    shape = re.fullmatch(r"\s*([A-Za-z]+)\s+(/\S*)\s*", checked(line, known))
    if not shape:
        raise line.error('must be a method and a path with no host, such as "POST /projects"')
    if entry["json"].given and entry["form"].given:
        raise entry.error("has both json and form; keep one")
    entry["json"].optional(dict, list)
    entry["form"].optional(dict)
    headers = {**read_headers(shared_headers, known), **read_headers(entry["headers"], known)}
    json, form = checked(entry["json"], known), checked(entry["form"], known)
    return Request(shape[1].upper(), shape[2], headers, json, form)


def read_headers(entry: Entry, known: Collection[str]) -> dict[str, str]:
    for name, header in entry.items():
        if not str(header.optional(str, int)).isprintable():
            raise header.error("holds a line break or an invisible character; type it again")
        if not re.fullmatch(r"[\w-]+", name, re.ASCII):
            raise header.error("is not a header name; use letters, digits and hyphens")
    return {name.lower(): checked(header, known) for name, header in entry.items()}


def _read_step(entry: Entry, known: set[str], headers: Entry, folder: Path) -> Step:
    entry.only({*_KINDS, *REQUEST_KEYS, "save"})
    kinds = [kind for kind in _KINDS if entry[kind].given]
    if len(kinds) != 1:
        raise entry.error(f"needs exactly one of {', '.join(_KINDS)}; for several, make it a list")
    action: Request | Sql | Command
    parts: Collection[str]
    if kinds == ["request"]:
        action, parts = read_request(entry, known, usable(headers, known)), HTTP_PARTS
    elif entry.only((*kinds, "save"))["command"].given:
        action, parts = read_command(entry["command"], known), ("output",)
    elif entry["sql"].given:
        entry["sql"].required(str, example='"INSERT INTO users ..."')
        action, parts = Sql(checked(entry["sql"], known)), ("row",)
    else:
        action, parts = _read_sql_file(entry["sql_file"], folder), ("row",)
    save = {name: read_place(place, parts) for name, place in entry["save"].items()}
    known.update(save)
    return Step(entry.key, action, save)


def _read_sql_file(entry: Entry, folder: Path) -> Sql:
    path = folder / entry.required(str, example='"schema.sql"')
    try:
        return Sql(read_text(path), has_placeholders=False)
    except PublishraceError as error:
        raise entry.error(f"cannot be used: {error}") from None


def usable(headers: Entry, known: Collection[str]) -> Entry:
    """A login goes without the header that will carry its token."""
    waiting = {
        name
        for name, header in headers.items()
        for used, _ in placeholders(header)
        if used not in known and not used.startswith("env.")
    }
    usable = {name: header.value for name, header in headers.items() if name not in waiting}
    return replace(headers, value=usable)
