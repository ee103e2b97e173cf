"""Reads TOML tables so that each mistake names its key and the fix."""

import difflib
import json
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_publishrace.errors import PublishraceError

LARGEST_FILE = 1 << 20
_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


@dataclass(frozen=True, repr=False)
class Entry:
    """A value and where it stands. A key that is missing has the value None."""

    value: Any
    file: Path
    key: str = ""

    def __getitem__(self, name: str) -> "Entry":
        shown = name if re.fullmatch(r"[\w-]+", name) else json.dumps(name)
        value = self.optional(dict, default={}).get(name)
        return Entry(value, self.file, f"{self.key}.{shown}".removeprefix("."))

    @property
    def given(self) -> bool:
        return self.value is not None

    def error(self, problem: str) -> PublishraceError:
        return PublishraceError(f"{self.file}: {self.key or 'the file'} {problem}")

    def optional(self, *kinds: type, default: Any = None) -> Any:
        if not self.given:
            return default
        if type(self.value) not in kinds:
            wanted = " or ".join(_KINDS[kind] for kind in kinds)
            raise self.error(f"must be {wanted}, not {_KINDS.get(type(self.value), 'a date')}")
        return self.value

    def required(self, *kinds: type, example: str) -> Any:
        if self.value in (None, "", [], {}):
            name = self.key.rpartition(".")[2]
            raise self.error(f"is missing or empty; write, for example, {name} = {example}")
        return self.optional(*kinds)

    def seconds(self, default: float) -> float:
        if not 0 < (value := self.optional(int, float, default=default)) <= 86400:
            raise self.error("must be a number of seconds above 0 and at most 86400")
        return float(value)

    def number(self, least: int, most: int) -> int:
        """The least, if it is not given."""
        if not least <= (value := self.optional(int, default=least)) <= most:
            raise self.error(f"must be a number from {least} to {most}")
        return int(value)

    def only(self, known: Collection[str]) -> "Entry":
        for name, entry in self.items():
            if name not in known:
                raise entry.error(f"is not a known key; {suggest(name, known)}")
        return self

    def items(self) -> Iterator[tuple[str, "Entry"]]:
        return ((name, self[name]) for name in self.optional(dict, default={}))

    def each(self) -> list["Entry"]:
        """The members of a list; a lone value counts as a list of one."""
        if not isinstance(self.value, list):
            return [self] if self.given else []
        return [Entry(one, self.file, f"{self.key}[{at}]") for at, one in enumerate(self.value)]


def suggest(name: str, known: Iterable[str], shape: str = "{}") -> str:
    choices = {choice.lower(): shape.format(choice) for choice in sorted(known)}
    close = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean {choices[close[0]]}? " if close else ""
    return f"{hint}Choose from: {', '.join(choices.values())}"


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PublishraceError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise PublishraceError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_file(path: Path) -> Entry:
    if path.is_file() and path.stat().st_size > LARGEST_FILE:
        raise PublishraceError(f"{path} is over 1 MB, the limit for a configuration")
    try:
        return Entry(tomllib.loads(read_text(path)), path)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise PublishraceError(f"{path} is not valid TOML: {error}") from None
