"""Keeps Django on psycopg2. It prefers psycopg 3 whenever that imports, and we bring it."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import pytest

from pytest_publishrace import options

_CHOOSING = ("django.db.backends.postgresql.base", "django.db.backends.postgresql.psycopg_any")
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "environment.y*ml")
_LISTS = ("*requirements*.in", "*requirements*.txt", "requirements/*.in", "requirements/*.txt")
_PSYCOPG_3 = re.compile(r"""(?im)(?:^|["'])[ \t-]*psycopg[ \t]*(?:$|[\["'=<>~!;@(\\])""")
_HELP = "psycopg or psycopg2, if both are installed (default: the one that the project had)"


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser, {"django-driver": _HELP})


@pytest.hookimpl(tryfirst=True)  # before pytest-django imports the models
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    finder = _Finder(early_config)
    early_config.pluginmanager.register(finder)
    sys.meta_path.insert(0, finder)
    early_config.add_cleanup(lambda: sys.meta_path.remove(finder))


class _Finder:
    """Does nothing until Django imports its Postgres backend."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._named = options.read("django-driver", config).text
        if self._named not in ("", "psycopg", "psycopg2"):
            raise pytest.UsageError(
                f"--publishrace-django-driver must be psycopg or psycopg2, not {self._named!r}"
            )
        self._keeps_psycopg2 = self._named == "psycopg2" if self._named else None

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _CHOOSING:
            return None
        if self._keeps_psycopg2 is None:
            self._keeps_psycopg2 = _had_psycopg2(self._config.rootpath)
        spec = PathFinder.find_spec(name, path) if self._keeps_psycopg2 else None
        if spec and spec.origin:
            spec.loader = _WithoutPsycopg3(name, spec.origin)
        return spec

    def pytest_report_header(self) -> list[str]:
        line = "publishrace: Django keeps psycopg2 (or pass --publishrace-django-driver=psycopg)"
        return [line] if self._keeps_psycopg2 and not self._named else []


class _WithoutPsycopg3(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "psycopg", None)
            super().exec_module(module)


def _had_psycopg2(root: Path) -> bool:
    return find_spec("psycopg2") is not None and not (
        _settings_need_psycopg3() or _declares_psycopg3(root) or _is_required()
    )


def _settings_need_psycopg3() -> bool:
    from django.conf import settings

    databases = settings.DATABASES.values() if settings.configured else ()
    chosen = [database.get("OPTIONS", {}) for database in databases]
    return any(each.get("pool") or each.get("server_side_binding") for each in chosen)


def _declares_psycopg3(root: Path) -> bool:
    # pytest's root may be a folder inside the project.
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    texts = {
        file: re.sub("#.*", "", file.read_text(encoding="utf-8-sig", errors="replace"))
        for folder in (root, *root.parents[: len(root.parts) - len(top.parts)])
        for pattern in _MANIFESTS + _LISTS
        for file in folder.glob(pattern)
        if file.is_file()
    }
    naming = [file for file, text in texts.items() if _PSYCOPG_3.search(text)]
    # A frozen list that names us names what we bring, too.
    if any(file.suffix != ".txt" or "publishrace" not in texts[file] for file in naming):
        return True
    return bool(naming) and not any("psycopg2" in text for text in texts.values())


def _is_required() -> bool:
    """Whether psycopg 3 would have been installed without us."""
    # An installer marks what it was asked for by name. A frozen list asks for pluggy as well.
    if _was_requested("psycopg") and not _was_requested("pluggy"):
        return True
    return any(
        re.match(r"(?i)psycopg(?![\w.-])(?!.*\bextra\b)", requirement)
        and package.name != "pytest-publishrace"
        for package in metadata.distributions()
        for requirement in package.requires or ()
    )


def _was_requested(name: str) -> bool:
    return any(p.read_text("REQUESTED") is not None for p in metadata.distributions(name=name))
