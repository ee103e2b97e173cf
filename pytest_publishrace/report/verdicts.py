"""Says what the races that passed have shown, in few lines and with nothing weak left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pytest

from pytest_publishrace.engine.table import printable
from pytest_publishrace.engine.verdict import Note, plural
from pytest_publishrace.report.records import Record

MOST_LISTED = 10
_SAMPLES = Note.SAMPLED.value


class Verdict(NamedTuple):
    test: str
    text: str
    strength: str
    """ "complete", "sampled" for a burst, or "partial" for all that must be read."""


def races_of(report: pytest.TestReport) -> list[Record]:
    return getattr(report, "publishrace_races", [])


def verdicts(reports: Iterable[pytest.TestReport]) -> list[Verdict]:
    passed = _passed(reports)
    return [verdict for test in sorted(passed) for verdict in _of_test(test, passed[test])]


def shards_disagree(reports: Iterable[pytest.TestReport]) -> bool:
    return any(
        record.get("disagree") for records in _passed(reports).values() for record in records
    )


def _passed(reports: Iterable[pytest.TestReport]) -> dict[str, list[Record]]:
    passed: defaultdict[str, list[Record]] = defaultdict(list)
    searches: defaultdict[tuple[str, int], list[Record]] = defaultdict(list)
    for report in reports:
        for record in races_of(report):
            if "shard" in record:
                searches[record["shard"][0], record["shard"][1]].append(record)
            elif not record.get("failed"):
                passed[report.nodeid].append(record)
    for (test, _), shards in searches.items():
        passed[test].append(_added_up(shards))
    return passed


def summary_lines(reports: list[pytest.TestReport], verbose: bool) -> list[tuple[str, bool]]:
    """Each line, and whether it tells of a partial verdict. Those come last, and all of them."""
    found = verdicts(reports)
    listed = [verdict for verdict in found if verdict.strength != "partial"]
    lines = []
    if len(listed) > MOST_LISTED and not verbose:
        weak = {verdict.test for verdict in found if verdict.strength == "partial"}
        counts, listed = Counter(v.strength for v in listed if v.test not in weak), []
        texts = {"complete": "every order tried", "sampled": f"no round failed; {_SAMPLES}"}
        lines = [
            (f"{plural(counts[strength], 'test')}: {text} (-v lists them)", False)
            for strength, text in texts.items()
            if counts[strength]
        ]
    for test, text, strength in [*listed, *(v for v in found if v.strength == "partial")]:
        lines.append((f"{printable(test)}: {text}", strength == "partial"))
    return lines


def _of_test(test: str, records: list[Record]) -> Iterator[Verdict]:
    """A property test makes many races. They take one line for each kind of verdict."""
    kinds: defaultdict[tuple[str, str], list[Record]] = defaultdict(list)
    for record in records:
        strength = _strength(record)
        kinds[strength, _told(record) if strength == "partial" else ""].append(record)
    for (strength, text), alike in kinds.items():
        runs, races = sum(record["runs"] for record in alike), len(alike)
        if races == 1:
            text = _told(alike[0])
        elif strength == "complete":
            text = f"every order tried, in {runs} runs over {races} races"
        elif strength == "sampled":
            text = f"0 of {runs} rounds failed, over {races} bursts; {_SAMPLES}"
        else:
            text += f" ({races} races)"
        yield Verdict(test, text, strength)


def _strength(record: Record) -> str:
    if not record["routine"]:
        return "partial"
    return "complete" if record["complete"] else "sampled"


def _told(record: Record) -> str:
    return "; ".join([record["verdict"], *record["notes"]])


def _added_up(shards: list[Record]) -> Record:
    count, runs = shards[0]["shard"][3], sum(shard["runs"] for shard in shards)
    passed = [shard for shard in shards if not shard.get("failed")]
    made, complete, disagree = plural(runs, "run"), False, False
    bases = {shard["shard"][4] for shard in shards}
    parts = {shard["parts"] for shard in shards if shard["exhausted"]}
    if len({shard["shard"][2] for shard in passed}) < count:
        verdict = f"INCOMPLETE: only {len(passed)} of {count} shards ran and passed, in {made}"
    elif disagree := len(bases) > 1 or len(parts) > 1:
        verdict = f"INCOMPLETE: the {count} shards saw the application differently, in {made}"
    elif complete := all(shard["complete"] for shard in shards):
        verdict = f"every order tried, in {made} over {count} shards"
    elif all(shard["exhausted"] for shard in shards):
        verdict = f"no failure in {made} over {count} shards, but not every order was tried"
    else:
        switches = plural(min(s["switches"] for s in shards if not s["exhausted"]), "forced switch")
        verdict = f"every order with up to {switches} tried, in {made} over {count} shards"
    notes = list(dict.fromkeys(note for shard in passed for note in shard["notes"]))
    routine = complete and all(shard["routine"] for shard in shards)
    added = {"runs": runs, "verdict": verdict, "notes": notes, "complete": complete}
    return {**shards[0], **added, "routine": routine, "disagree": disagree}
