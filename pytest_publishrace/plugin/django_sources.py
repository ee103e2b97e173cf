"""What a Django project's migrated database depends on. When in doubt, a file counts."""

import ast
import builtins
import io
import os
import re
import sys
import sysconfig
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from django.apps import apps
from django.conf import settings
from django.db.migrations.loader import MigrationLoader
from django.db.models.signals import post_migrate, pre_migrate

# Those that Django itself reads. The environment may change them while the files stay the same.
_SETTINGS = """INSTALLED_APPS MIGRATION_MODULES AUTH_USER_MODEL DEFAULT_AUTO_FIELD DATABASE_ROUTERS
    SITE_ID TIME_ZONE USE_TZ LANGUAGE_CODE"""


def facts() -> object:
    """The migrations' folders, the settings that they name, and the installed packages."""
    content = {file: file.read_bytes() for file in _migration_files()}
    named = {name.decode() for text in content.values() for name in _named_settings(text)}
    chosen = {n: getattr(settings, n, None) for n in sorted({*_SETTINGS.split(), *named})}
    caches = [
        cache.get("LOCATION") for cache in settings.CACHES.values() if "db" in cache["BACKEND"]
    ]
    models = sorted(model._meta.label for model in apps.get_models())
    packages = sorted(p.name for folder in sys.path for p in Path(folder).glob("*.dist-info"))
    return content, chosen, caches, models, packages


@contextmanager
def reading() -> Iterator[set[Path]]:
    """The files that the block opens, and the code that it may have run."""
    files: set[Path] = set()
    loaded, real_open = set(sys.modules), io.open

    def noting_open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not isinstance(file, int) and "r" in mode:
            files.add(Path(os.fsdecode(file)).absolute())
        return real_open(file, mode, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        for module in builtins, io:
            patch.setattr(module, "open", noting_open)
        for name in _loaded_migrations():  # one may open a file as it is imported
            patch.delitem(sys.modules, name)
        yield files
    files -= {file for file in files if file.exists() and not file.is_file()}  # such as a device
    files |= _with_imports(sys.modules.keys() - loaded | _taking_part())


def _named_settings(source: bytes) -> list[bytes]:
    return re.findall(rb"""settings(?:\.|,\s*["'])([A-Z]\w*)""", source)


def _migration_packages() -> list[str]:
    names = (MigrationLoader.migrations_module(label)[0] for label in apps.app_configs)
    return [name for name in names if name]


def _loaded_migrations() -> set[str]:
    packages = tuple(f"{name}." for name in _migration_packages())
    return {name for name in list(sys.modules) if name.startswith(packages)}


def _migration_files() -> Iterator[Path]:
    for name in _migration_packages():
        with suppress(ImportError):
            spec = find_spec(name)
            for folder in (spec and spec.submodule_search_locations) or ():
                found = sorted(Path(folder).rglob("*"))
                yield from (f for f in found if f.is_file() and "__pycache__" not in f.parts)


def _taking_part() -> set[str]:
    """The modules that have a say in `migrate`, and that may have been loaded before it."""
    names = _loaded_migrations()
    names |= {kind.__module__ for model in apps.get_models() for kind in model.__mro__}
    for _, receiver, *_ in pre_migrate.receivers + post_migrate.receivers:
        receiver = receiver() if isinstance(receiver, weakref.ref) else receiver
        names.add(getattr(getattr(receiver, "func", receiver), "__module__", ""))
    return names | {os.environ.get("DJANGO_SETTINGS_MODULE", "")}


def _with_imports(names: set[str]) -> set[Path]:
    """An installed package's imports are not followed: its version stands for them."""
    files, waiting = set(), list(names)
    while waiting:
        module = sys.modules.get(waiting.pop())
        if not (module and (source := vars(module).get("__file__"))):
            continue
        file = Path(source)
        files.add(file)
        if file.suffix == ".py" and not _is_installed(file):
            new = set(_imports(module, file)) - names
            names = names | new
            waiting += new
    return files


def _is_installed(file: Path) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return in_packages or file.is_relative_to(sysconfig.get_path("stdlib"))


def _imports(module: ModuleType, file: Path) -> Iterator[str]:
    yield module.__package__ or ""
    with suppress(OSError, SyntaxError):  # it is being edited, and that is noticed later
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), module.__package__)
                    yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
