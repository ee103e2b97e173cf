"""Connects one test's races to pytest's options, cache, reports and terminal."""

import hashlib
import os
import re
import shlex
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any

import pytest

from pytest_publishrace import options
from pytest_publishrace.engine.host import Host
from pytest_publishrace.engine.search.schedule import parse
from pytest_publishrace.engine.search.shards import Share
from pytest_publishrace.engine.table import WIDTH, printable, printable_lines, table
from pytest_publishrace.engine.verdict import Report, Stop, plural
from pytest_publishrace.errors import PublishraceError, RaceFound
from pytest_publishrace.masking import scrub

QUIET_SECONDS, SECONDS_BETWEEN_LINES = 3.0, 10.0
_MARGIN, _WIDEST = 12, 150  # pytest puts "E" and the test's indentation before each line
# What a test needs to run as it did. Other options may select tests, or hold secrets.
_KEPT_OPTION = re.compile(
    r"-[pco]|--(config-file|override-ini|rootdir|import-mode|asyncio-mode|ds|dc"
    r"|publishrace-(postgres|bindir|datadir|image|conf|service))(?==|$)"
)


class PytestHost(Host):
    def __init__(self, item: pytest.Item, records: list[dict[str, object]]) -> None:
        self._item, self._config, self._records = item, item.config, records
        self._cache: pytest.Cache | None = getattr(item.config, "cache", None)
        self._share: Share | None = None
        self._progress = _Progress(item)
        item.addfinalizer(self._progress.end)  # a search may end with no verdict

    def asked_for(self) -> str | None:
        schedule: str | None = self._config.getoption("publishrace_replay")
        return schedule

    def last_failure(self) -> str | None:
        stored = self._cache.get(self._key, None) if self._cache else None
        try:
            return str(parse(stored)) if stored else None
        except PublishraceError:
            return None  # it is only a hint

    def share(self) -> Share | None:
        callspec = getattr(self._item, "callspec", None)
        shard = callspec.params.get("_publishrace_shard") if callspec else None
        self._share = Share(*shard) if shard else None
        return self._share

    def on_progress(self, report: Report) -> None:
        self._progress.show(report)

    def on_pass(self, method: str, report: Report) -> None:
        if self.last_failure() and self._cache and not self.asked_for():
            self._cache.set(self._key, None)
        self._record(method, report)

    def on_failure(self, method: str, found: RaceFound) -> str:
        text, timeline, _ = str(found).partition(table(found.run)) if found.schedule else ("",) * 3
        text = printable_lines(text or str(found))
        found.args = (text + (timeline and table(found.run, self._width())),)
        command = ""
        if method == "explore":
            command = _command(self._item, found.schedule)
            if self._cache:
                self._cache.set(self._key, found.schedule)
        notes = [f"Note: {printable(note)}." for note in found.report.notes]
        self._record(
            method,
            found.report,
            failed=True,
            found=found,  # it stays in this process
            text="\n\n".join([text.rstrip(), *notes]),
            schedule=found.schedule,
            command=command,
        )
        how = f"Replay this order:\n  {command}" if command else super().on_failure(method, found)
        return "\n\n".join([*notes, how]).strip()

    @property
    def _key(self) -> str:
        race = f"{self._item.nodeid} {len(self._records)}"
        return f"publishrace/{hashlib.sha256(race.encode()).hexdigest()[:20]}"

    def _record(self, method: str, report: Report, **more: object) -> None:
        self._progress.end()
        share, self._share = self._share, None
        record: dict[str, Any] = {"method": method, "runs": report.schedules, **more}
        record |= {"verdict": printable(report.verdict), "notes": [*map(printable, report.notes)]}
        record |= {"complete": report.complete, "switches": report.switches}
        record |= {"routine": report.is_routine, "exhausted": report.stop is Stop.EXHAUSTED}
        if share and (share.basis or not self.asked_for()):
            search = re.sub(r"-?shard[0-9]+of[0-9]+-?", "", self._item.nodeid).removesuffix("[]")
            record["shard"] = [search, len(self._records), share.index, share.count, share.basis]
            record["parts"] = share.parts
        self._records.append(record)

    def _width(self) -> int:
        with _uncaptured(self._config):
            columns = _terminal_columns(self._config)
        return min(columns - _MARGIN, _WIDEST) if columns else WIDTH


def _command(item: pytest.Item, schedule: str) -> str:
    """It runs from the folder in which pytest was started."""
    config = item.config
    args, folder = config.invocation_params.args, config.invocation_params.dir
    words = ["pytest"]
    is_module = os.path.basename(sys.argv[0]) == "__main__.py"
    # `python -m` makes the folder importable. So does a test file in it.
    if is_module and item.path.parent != folder:
        words[:0] = ["python", "-m"] * any(path.stem in sys.modules for path in folder.iterdir())
    for arg, following in pairwise([*map(str, args), ""]):
        if kept := _KEPT_OPTION.match(arg):
            words += [arg, following] if kept[0] == arg else [arg]
    if item.get_closest_marker("publishrace_contract"):
        for name in ("target", "publishers"):
            if (option := options.read(name, config)).text and not option.in_file:
                words.append(f"--publishrace-{name}={option.text}")
        words.append(item.nodeid)  # it names no file
    else:
        target = options.read("target", config)
        if target.text.lower().endswith(".toml") and not options.read("service", config).text:
            words.append(f"--publishrace-service={os.path.relpath(target.path, folder)}")
        if target.text or "--publishrace-target=" in args:
            words.append("--publishrace-target=")  # or the whole contract would run too
        inside_file = [node.name for node in item.listchain() if "::" in node.nodeid]
        words.append("::".join([os.path.relpath(item.path, folder), *inside_file]))
    return scrub(shlex.join([*words, f"--publishrace-replay={schedule}"]))


class _Progress:
    """Tells a terminal how far a long search has come."""

    def __init__(self, item: pytest.Item) -> None:
        self._item, self._config = item, item.config
        # xdist's workers share the terminal, so none of them can keep a line to itself.
        self._in_place = not _is_worker(item.config) and os.environ.get("TERM") != "dumb"
        self._due: float | None = None
        self._shown = False

    def show(self, report: Report) -> None:
        now = time.monotonic()
        if self._due is None:
            self._due = now + (QUIET_SECONDS if self._in_place else SECONDS_BETWEEN_LINES)
        elif now > self._due:
            self._due = now + (0.5 if self._in_place else SECONDS_BETWEEN_LINES)
            text = f"publishrace: {plural(report.schedules, 'run')} so far"
            if report.switches:
                text += f", every order with up to {plural(report.switches, 'forced switch')}"
            self._write(f"{text}, in {printable(self._item.name)}")

    def end(self) -> None:
        self._due = None
        if self._shown and self._in_place:
            self._write("")

    def _write(self, text: str) -> None:
        with _uncaptured(self._config):
            if not (columns := _terminal_columns(self._config)):
                return
            self._shown = bool(text)
            if not self._in_place:
                text = f"\n{text}\n"
            elif text:
                # Make room for a line below the cursor, write there, and go back.
                text = f"\x1bD\x1bM\x1b7\x1bE{text[: columns - 1]}\x1b[K\x1b8"
            os.write(_terminal(self._config), (text or "\x1b[J").encode())


def _is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def _terminal(config: pytest.Config) -> int:
    """A worker's standard output goes nowhere."""
    return 2 if _is_worker(config) else 1


def _terminal_columns(config: pytest.Config) -> int:
    descriptor = _terminal(config)
    return (os.get_terminal_size(descriptor).columns or 80) if os.isatty(descriptor) else 0


def _uncaptured(config: pytest.Config) -> AbstractContextManager[None]:
    capture = config.pluginmanager.getplugin("capturemanager")
    return capture.global_and_fixture_disabled() if capture else nullcontext()
