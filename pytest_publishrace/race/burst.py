"""Releases all actors from a barrier, round after round.

A barrier lines up only the actors' starts, so most rounds hold their statements too. A style that
has failed is kept for the next round.
"""

import resource
import statistics
import time

from pytest_publishrace.errors import Inconclusive, RaceFound
from pytest_publishrace.race.failures import Failure
from pytest_publishrace.race.report import Report, plural
from pytest_publishrace.race.rounds import Round, Style
from pytest_publishrace.race.runtime.arena import Arena
from pytest_publishrace.race.table import printable_lines
from pytest_publishrace.race.timeline import Run
from pytest_publishrace.race.trials import NO_SQL, Check

STYLES = (Style.TOGETHER, Style.FREE, Style.TOGETHER, Style.STAGGERED)
SECONDS_AFTER_A_FAILURE = 10
"""Rounds that fail slowly, as deadlocks do, are not all waited for."""


def burst(arena: Arena, check: Check | None, rounds: int) -> Report:
    __tracebackhide__ = True
    _allow_descriptors(4 * len(arena.traffic.actors) + 512)
    report, spreads, style, saw_sql = Report(), [], 0, False
    first: tuple[Run, Failure, int, float] | None = None
    while report.schedules < rounds:
        report.schedules += 1
        with arena.trial():
            with arena.running():
                run = Round(arena, STYLES[style % len(STYLES)], report.schedules).play()
            saw_sql = saw_sql or bool(arena.traffic.statements - arena.background)
            if not saw_sql and not run.errors and not run.stuck:
                raise Inconclusive(NO_SQL)
            failure = arena.judge(run, check)
        starts = [actor.left_at for actor in arena.traffic.actors]
        spreads.append(max(starts) - min(starts))
        if not failure:
            style += 1
            continue
        report.failed_rounds += 1
        first = first or (run, failure, report.schedules, time.monotonic())
        if run.stuck:
            first = (run, failure, report.schedules, 0.0)
        if time.monotonic() > first[3] + SECONDS_AFTER_A_FAILURE:
            break
    report.spread = statistics.median(spreads)
    report.verdict = (
        f"{report.failed_rounds} of {plural(report.schedules, 'round')} failed, with "
        f"{len(arena.traffic.actors)} actors and a spread of {report.spread * 1000:.2f} ms"
    )
    if first:
        run, failure, number, _ = first
        text = (
            f"{report.verdict}. In round {number}:\n\n{failure.text}\n\n"
            "A burst has no order to replay. race.explore finds one and shows it."
        )
        raise RaceFound(printable_lines(text), "", run, report) from (
            failure.cause if failure.kind == "check" else None
        )
    report.notes.append("a burst only samples the orders")
    return report


def _allow_descriptors(needed: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < needed:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(needed, hard) if hard > 0 else needed, hard)
        )
