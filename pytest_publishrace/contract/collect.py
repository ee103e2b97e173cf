"""The contract as pytest items."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_publishrace.contract.case import Case
from pytest_publishrace.contract.checks import all_cases
from pytest_publishrace.contract.sizes import Sizes
from pytest_publishrace.contract.stage import Stage
from pytest_publishrace.contract.target import Extras, Target
from pytest_publishrace.contract.trial import Trial
from pytest_publishrace.errors import PublishraceError


class Contract(pytest.Collector):
    def __init__(
        self,
        *,
        target: Target,
        named: list[str],
        sizes: dict[str, int],
        open_race: Any,
        **node: Any,
    ) -> None:
        super().__init__(**node)
        self.extras = Extras.of(target)
        self.sizes = Sizes(**sizes)
        self.open_race = open_race
        self.cases = self._chosen(named)

    def _chosen(self, named: list[str]) -> list[Case]:
        """The cases that test ids on the command line name, or else all."""

        def is_named(case: Case, name: str) -> bool:
            whole = f"{self.nodeid}::{case.name}"
            return name in (self.nodeid, whole, whole.partition("[")[0])

        cases = all_cases()
        for name in named:
            if not any(is_named(case, name) for case in cases):
                raise pytest.UsageError(f"not found: {name}")
        return [c for c in cases if not named or any(is_named(c, name) for name in named)]

    def collect(self) -> Iterator[pytest.Item]:
        for case in self.cases:
            item = Check.from_parent(self, name=case.name, callobj=self._test_of(case))
            item.case = case
            item.add_marker("publishrace_contract")
            if case.explores:
                item.extra_keyword_matches.add("explore")
            if reason := case.reason_to_skip(self.extras):
                item.add_marker(pytest.mark.skip(reason=reason))
            if case.number:
                item.user_properties += [
                    ("publishrace_rule", case.number),
                    ("publishrace_rule_text", case.rule.text),
                ]
            yield item

    def _test_of(self, case: Case) -> Any:
        def test(request: pytest.FixtureRequest, _publishrace_stage: Stage) -> None:
            stage = _publishrace_stage
            has_old_login = stage.is_at(case.pace)
            try:
                self._run(case, request, stage)
            except Exception:
                if not (has_old_login and self.extras.is_logged_out()):
                    raise
                # A signed token runs out by the real clock. A new start logs in again.
                stage.stop()
                self._run(case, request, stage)
            finally:
                if self.extras.log and (log := self.extras.log()):
                    request.node.add_report_section("call", "application log", log)

        return test

    def _run(self, case: Case, request: pytest.FixtureRequest, stage: Stage) -> None:
        stage.run_at(case.pace)
        with (
            self.open_race(request, stage.db, stage.services) as race,
            Trial(stage, race, self.sizes) as trial,
        ):
            case.function(trial, **case.arguments)


class Check(pytest.Function):
    case: Case

    def reportinfo(self) -> tuple[Path, int, str]:
        code = self.case.function.__code__
        return Path(code.co_filename), code.co_firstlineno - 1, self.name

    def repr_failure(self, excinfo: Any) -> Any:  # type: ignore[override]
        """Our own frames would tell the reader nothing."""
        error, rule = excinfo.value, self.case.rule
        title = f"Rule {self.case.number}" if self.case.number else "The model"
        if self.config.getoption("fulltrace"):
            return super().repr_failure(excinfo)
        if isinstance(error, AssertionError) and str(error):
            return f"{title} is broken: {rule.text}.\n\n{error}\n\nUsual cause: {rule.usual_cause}"
        if isinstance(error, PublishraceError):
            return f"{title} could not be checked: {error}"
        return super().repr_failure(excinfo)
