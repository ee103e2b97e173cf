"""A borrowed connection that runs the same statements many times over, cheaply."""

import itertools
from collections.abc import Sequence

from pytest_publishrace.postgres import quiet
from pytest_publishrace.postgres.quiet import Connection, Rows, run, run_all


class Session:
    """Our settings stay on until close(), because becoming a replica discards every plan."""

    def __init__(self, conn: Connection, name: str) -> None:
        self._conn = conn
        self._name = name
        self._numbers = itertools.count()
        self._prepared: dict[str, str] = {}
        ours = quiet.working_settings(conn)
        read = ", ".join(f"pg_catalog.current_setting('{setting}')" for setting in ours)
        [theirs], _ = run_all(conn, [f"SELECT {read}", quiet.set_all(ours, local=False)])
        self._their_settings = dict(zip(ours, map(quiet.literal, theirs), strict=True))

    def execute(self, statements: Sequence[str]) -> list[Rows]:
        """Run the statements in one round trip, and prepare those that are new."""
        script, places = [], []
        for statement in statements:
            if not (name := self._prepared.get(statement)):
                name = self._prepared[statement] = f"{self._name}_{next(self._numbers)}"
                script.append(f"PREPARE {name} AS {statement}")
            places.append(len(script))
            script.append(f"EXECUTE {name}")
        try:
            answers = run_all(self._conn, script)
        except BaseException:
            if len(script) > len(statements):  # there is no telling how far it got
                self._prepared.clear()
            raise
        return [answers[place] for place in places]

    def value(self, expression: str) -> str | None:
        [[(value,)]] = self.execute([f"SELECT {expression}"])
        return value  # type: ignore[no-any-return]

    def close(self) -> None:
        names = run(self._conn, "SELECT name FROM pg_catalog.pg_prepared_statements")
        ours = [f"DEALLOCATE {name}" for (name,) in names if name.startswith(self._name)]
        run(self._conn, *ours, quiet.set_all(self._their_settings, local=False))
