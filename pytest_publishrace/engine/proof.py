"""Whether a search that found nothing has raced anything. No I/O."""

from pytest_publishrace.engine.departures import ADVICE, LEAD
from pytest_publishrace.engine.runs import NO_SQL, Attempt
from pytest_publishrace.engine.service import Operation
from pytest_publishrace.engine.setting import Setting
from pytest_publishrace.engine.table import printable
from pytest_publishrace.engine.timeline import Run
from pytest_publishrace.engine.verdict import Assumption, Note, Remark
from pytest_publishrace.errors import Inconclusive


class Proof:
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._serial_writes: dict[int, tuple[int, Operation]] = {}
        """With the last run that made each."""
        self._runs = 0
        self.begin_again()

    def begin_again(self) -> None:
        """Only the last search counts."""
        self._active: set[str] = set()
        self._succeeded: set[int] = set()
        self._failed: dict[int, Operation] = {}
        self._sent: set[int] = set()
        self.interleaved = self.wrote = False

    def observe(self, run: Run, attempt: Attempt | None = None) -> None:
        self._runs += 1
        self.interleaved = self.interleaved or not attempt or attempt.guide.interleaved
        for step in run.steps:
            operation = step.operation
            self._active.add(step.actor)
            self._sent.add(operation.signature)
            self.wrote = self.wrote or operation.wrote
            if operation.error:
                self._failed.setdefault(operation.signature, operation)
            elif operation.kind in ("sql", "call") and not operation.is_control:
                self._succeeded.add(operation.signature)
            if attempt and attempt.is_serial and not attempt.taught and operation.wrote:
                self._serial_writes[operation.signature] = self._runs, operation

    def refuse_vanished_writes(self) -> None:
        """A cache may spare later runs a read. If it spares a write, they ran other code."""
        unordered = self._setting.background.signatures
        for signature in self._serial_writes.keys() - self._sent - unordered:
            runs, operation = self._serial_writes[signature]
            which = "run" if runs == 1 else f"{runs} runs"
            text = printable(operation.text)[:120]
            raise Inconclusive(
                f"{LEAD} Only the first {which} made this write:\n  {text}\n{ADVICE}"
            )

    def compare(self, one: Run, other: Run) -> None:
        """Two runs of the same order."""
        for first, again in zip(one.steps, other.steps, strict=False):
            if first.operation.signature != again.operation.signature:
                return
            if first.operation.numbers != again.operation.numbers:
                return self._setting.habits.remark(Note.CHANCE, first.text)

    def remarks(self, with_faults: bool) -> list[Remark]:
        """Raises if nothing was raced."""
        setting = self._setting
        remarks = list(setting.habits.remarks)
        bypassed = next((r for r in remarks if r.kind is Assumption.BYPASS), None)
        if not self._active:
            raise Inconclusive(NO_SQL)
        if bypassed and not self.wrote:
            raise Inconclusive(
                f"No write passed the proxy, so none was raced. They came by another way: "
                f"{bypassed.subject}. The actors must connect with race_db.dsn."
            )
        broken = [op for signature, op in self._failed.items() if signature not in self._succeeded]
        if broken and not self._succeeded:
            raise Inconclusive(f"Every statement failed, so nothing was raced: {_told(broken[0])}")
        remarks += [Remark(Assumption.BROKEN, _told(op)) for op in broken if op.is_malformed][:1]
        if "" in self._active:
            return remarks  # a burst does not tell the actors apart
        groups = {actor.name: setting.groups[i] for i, actor in enumerate(setting.actors)}
        working = {groups.get(name) for name in self._active}
        silent = [name for name, group in groups.items() if group not in working]
        silent = [] if setting.habits.acts_unseen else silent
        if silent and len(groups) - len(silent) < 2 and not bypassed:
            raise Inconclusive(
                f"No SQL reached the proxy from actor {', '.join(silent)}, so nothing was raced. "
                "Every actor must connect with race_db.dsn."
            )
        if len(groups) == 1 and not self.interleaved and not with_faults:
            raise Inconclusive(
                "The only actor set nothing going beside itself, so nothing was raced. "
                "Add an actor, or give `faults=`."
            )
        remarks += [Remark(Assumption.SILENT, ", ".join(silent))] * bool(silent)
        return remarks + [Remark(Note.SERIAL)] * (not self.interleaved and len(groups) > 1)


def _told(operation: Operation) -> str:
    return printable(f"{operation.text[:100]} ({operation.outcome})")
