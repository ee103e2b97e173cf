"""Turns what went wrong in a run into text."""

import inspect
import os
import re
import reprlib
import traceback
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Set, ValuesView
from functools import partial
from typing import NamedTuple

from pytest_publishrace.engine.timeline import Run
from pytest_publishrace.errors import PublishraceError

__tracebackhide__ = True
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_MACHINERY = (
    *(os.path.join(_PACKAGE, part) for part in ("engine", "contract", "app", "clock.py")),
    *(os.path.join(os.path.dirname(os.__file__), part) for part in ("threading.py", "concurrent")),
)
MOST_FRAMES = 12
_OTHER_LOOP = (
    "Coroutine actors must run on the loop that opened the application's pool. In an async test, "
    "write `await race.explore(...)`. In a sync test, open the pool with `race.run(...)`, or set "
    "`race.loop` to its loop."
)


class Failure(NamedTuple):
    kind: str
    text: str
    cause: BaseException | None = None


def failure_of(run: Run, check: Callable[[], object]) -> Failure | None:
    if run.stuck:
        return Failure("stuck", run.stuck)
    for error in run.errors.values():
        if isinstance(error, PublishraceError):
            raise error
    if run.errors:
        texts = [f"Actor {name} raised:\n{_told(error)}" for name, error in run.errors.items()]
        more = [f"... and {len(texts) - 3} more actors raised."] if len(texts) > 3 else []
        more += (
            [_OTHER_LOOP] if re.search(r"different (event )?loop|loop is closed", texts[0]) else []
        )
        return Failure("raised", "\n".join(texts[:3] + more), next(iter(run.errors.values())))
    try:
        verdict = check()
    except PublishraceError:
        raise
    except BaseException as error:
        # pytest.fail and pytest.raises raise a BaseException, as pytest.skip and Ctrl-C do.
        if not isinstance(error, Exception) and type(error).__name__ != "Failed":
            raise
        return Failure("check", f"The check failed:\n{_told(error)}", error)
    if inspect.isroutine(verdict) or isinstance(verdict, partial | Iterator | AsyncIterator):
        raise PublishraceError(
            f"The check returned a {type(verdict).__name__}, which is true whatever happened. "
            "Use `assert`, or return a bool: a generator needs `all(...)`, a cursor its value."
        )
    if verdict is not None and _says_no(verdict):
        return Failure("check", f"The check returned {reprlib.repr(verdict)}.")
    return None


def _says_no(verdict: object) -> bool:
    """A row such as `(False,)` is true to Python, but not to whoever wrote the check."""
    if isinstance(verdict, tuple) and len(verdict) == 1:
        return _says_no(verdict[0])
    return not verdict or _holds_false(verdict)


def _holds_false(value: object, depth: int = 3) -> bool:
    members = value.values() if isinstance(value, Mapping) else value
    if depth and isinstance(members, tuple | list | Set | ValuesView):
        return any(_holds_false(member, depth - 1) for member in members)
    return value is False


def own_frames(stack: traceback.StackSummary) -> str:
    frames = [frame for frame in stack if not frame.filename.startswith(_MACHINERY)]
    if len(frames) > MOST_FRAMES:
        del frames[MOST_FRAMES // 2 : -MOST_FRAMES // 2]
    lines = [f'  File "{f.filename}", line {f.lineno}, in {f.name}\n    {f.line}' for f in frames]
    return "\n".join(lines)


def _told(error: BaseException) -> str:
    stack = own_frames(traceback.extract_tb(error.__traceback__))
    return f"{stack}\n{''.join(traceback.format_exception_only(error))}".strip("\n")
