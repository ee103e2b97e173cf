"""Reads the options: --publishrace-NAME, else PUBLISHRACE_NAME, else the key publishrace_NAME."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pytest_publishrace.errors import PublishraceError

if TYPE_CHECKING:
    import pytest


class Option(NamedTuple):
    text: str
    """Empty if the option is not set."""
    folder: Path = Path()
    """Where a relative path in it starts."""
    in_file: bool = False

    @property
    def path(self) -> Path:
        return self.folder / os.path.expanduser(self.text)


def add(parser: pytest.Parser, helps: dict[str, str]) -> None:
    group = parser.getgroup("publishrace")
    for name, text in helps.items():
        group.addoption(f"--publishrace-{name}", metavar=name.upper(), help=text)
        parser.addini(_key(name), text)


def read(name: str, config: pytest.Config | None) -> Option:
    """Outside pytest there is only the environment. An empty option unsets the other two."""
    variable = os.environ.get(_key(name).upper(), "").strip()
    if config is None:
        return Option(variable)
    # Until the conftest files are loaded, only this namespace has what was typed.
    typed = config.getoption(_key(name), None)
    typed = getattr(config.known_args_namespace, _key(name), None) if typed is None else typed
    if typed is not None or variable:
        return Option(variable if typed is None else typed.strip(), config.invocation_params.dir)
    folder = config.inipath.parent if config.inipath else config.rootpath
    return Option(_from_file(_key(name), config).strip(), folder, in_file=True)


def number(name: str, config: pytest.Config, least: int, most: int) -> int | None:
    if not (text := read(name, config).text):
        return None
    if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= most):
        raise PublishraceError(
            f"--publishrace-{name} must be a number from {least} to {most}, not {text!r}"
        )
    return int(text)


def _key(name: str) -> str:
    return f"publishrace_{name.replace('-', '_')}"


def _from_file(key: str, config: pytest.Config) -> str:
    import pytest

    try:
        value = config.getini(key)
    except (TypeError, pytest.UsageError):
        # pytest 9's own TOML tables keep their types, and no type of addini takes all of ours.
        import tomllib

        assert config.inipath
        document = tomllib.loads(config.inipath.read_text(encoding="utf-8"))
        value = (document.get("pytest") or document["tool"]["pytest"])[key]
    lines = value if isinstance(value, list) else [value]
    if any(type(line) not in (str, int, float) for line in lines):
        raise pytest.UsageError(f"{config.inipath}: {key} takes text, a number or a list of lines")
    return "\n".join(map(str, lines))
