"""From the text of --publishrace-target to a Target."""

import importlib
import inspect
import sys
import traceback
from pathlib import Path
from typing import cast

from pytest_publishrace.contract.rules import RULES
from pytest_publishrace.contract.target import Extras, Target
from pytest_publishrace.errors import PublishraceError

BUILT_IN = {
    "reference": "pytest_publishrace.contract.builtin:Reference",
    "legacy": "pytest_publishrace.contract.builtin:Legacy",
}
METHODS = ("start", "stop", "create_project", "publish", "status")


def load(name: str, folder: Path) -> Target | None:
    """Files and modules are looked for in `folder`. None for a table that has only a service."""
    if name.lower().endswith(".toml"):
        from pytest_publishrace.contract.http import load_target

        target: object = load_target(folder / Path(name).expanduser())
        if target is None:
            return None
    else:
        target = _import(BUILT_IN.get(name, name), folder)
    if missing := [method for method in METHODS if not callable(getattr(target, method, None))]:
        raise PublishraceError(f"{name} is not a target: it has no method {', '.join(missing)}")
    if waiting := [m for m in METHODS if inspect.iscoroutinefunction(getattr(target, m))]:
        raise PublishraceError(
            f"{name} has async methods ({', '.join(waiting)}). Make them plain ones that call "
            "asyncio.run_coroutine_threadsafe(...).result() on the application's loop."
        )
    checked = cast(Target, target)
    if unknown := set(Extras.of(checked).skip) - set(RULES):
        raise PublishraceError(f"{name} skips {unknown}, but the rules are 1 to {len(RULES)}")
    return checked


def _import(name: str, folder: Path) -> object:
    module_name, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), attribute]):
        raise PublishraceError(
            f"{name!r} is not a target; give reference, legacy, module:name or a .toml file"
        )
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise PublishraceError(f"cannot import {module_name} from {folder}: {error}") from error
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
        raise PublishraceError(f"importing {module_name} failed:\n{''.join(lines)}") from error
    if not hasattr(module, attribute):
        raise PublishraceError(f"{module_name} ({module.__file__}) has no {attribute!r}")
    found = getattr(module, attribute)
    if not (inspect.isclass(found) or inspect.isfunction(found)):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise PublishraceError(f"{name} must be callable without arguments: {error}") from None
    return found()
