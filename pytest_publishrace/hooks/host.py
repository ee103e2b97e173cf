"""Connects one test's races to pytest's options, cache and terminal."""

import hashlib
import os
import re
import shlex
import sys
import time

import pytest

from pytest_publishrace.errors import PublishraceError, RaceFound
from pytest_publishrace.race.host import Host
from pytest_publishrace.race.report import Report
from pytest_publishrace.race.schedule import parse
from pytest_publishrace.race.shards import Share

QUIET_SECONDS = 3.0


class PytestHost(Host):
    def __init__(self, item: pytest.Item, records: list[dict[str, object]]) -> None:
        self._item, self._config, self._records = item, item.config, records
        self._cache: pytest.Cache | None = getattr(item.config, "cache", None)
        self._share: Share | None = None
        self._next_progress: float | None = None
        self._shown = ""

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
        now = time.monotonic()
        if self._next_progress is None:
            self._next_progress = now + QUIET_SECONDS
        elif now > self._next_progress:
            self._next_progress = now + 0.5
            switches = (report.switches or 0) + 1
            self._show(f" [{report.schedules} runs, now at forced switch {switches}]")

    def on_pass(self, method: str, report: Report) -> None:
        if self.last_failure() and self._cache and not self.asked_for():
            self._cache.set(self._key, None)
        self._record(method, report)

    def on_failure(self, method: str, found: RaceFound) -> str:
        if not found.schedule:
            self._record(method, found.report, failed=True)
            return ""
        if self._cache and method == "explore":
            self._cache.set(self._key, found.schedule)
        command = self._command(found.schedule) if method == "explore" else ""
        self._item.user_properties.append(("publishrace_schedule", found.schedule))
        self._record(method, found.report, failed=True, schedule=found.schedule, command=command)
        if not command:
            return super().on_failure(method, found)
        return f"Replay this order:\n  {command}"

    @property
    def _key(self) -> str:
        race = f"{self._item.nodeid} {len(self._records)}"
        return f"publishrace/{hashlib.sha256(race.encode()).hexdigest()[:20]}"

    def _command(self, schedule: str) -> str:
        config, item = self._config, self._item
        words = ["pytest"]
        if any(arg in ("publishrace", "-ppublishrace") for arg in config.invocation_params.args):
            words += ["-p", "publishrace"]
        for option in ("target", "publishers"):
            if value := config.getoption(f"publishrace_{option}", None):
                words.append(f"--publishrace-{option}={value}")
        if item.get_closest_marker("publishrace_contract"):
            words.append(item.nodeid)  # it names no file
        else:
            path = os.path.relpath(item.path, config.invocation_params.dir)
            words.append(f"{path}::{item.nodeid.partition('::')[2]}")
        return shlex.join([*words, f"--publishrace-replay={schedule}"])

    def _record(self, method: str, report: Report, **more: object) -> None:
        self._show("")
        self._next_progress = None
        share, self._share = self._share, None
        record = {"method": method, "summary": report.summary, "runs": report.schedules}
        record |= {"complete": report.complete, "switches": report.switches, **more}
        if share and not self.asked_for():
            search = f"{re.sub(r'-?shard[0-9]+of[0-9]+-?', '', self._item.nodeid)}".removesuffix(
                "[]"
            )
            record["shard"] = [search, len(self._records), share.index, share.count, share.basis]
        self._records.append(record)

    def _show(self, text: str) -> None:
        """Write after pytest's own line, and step back so that it can be overwritten."""
        if text == self._shown:
            return
        capture = self._config.pluginmanager.getplugin("capturemanager")
        padded, self._shown = text.ljust(len(self._shown)), text
        if capture:
            with capture.global_and_fixture_disabled():
                _write_in_place(padded)
        else:
            _write_in_place(padded)


def _write_in_place(text: str) -> None:
    if sys.stdout.isatty():
        print(text + "\b" * len(text), end="", flush=True)
