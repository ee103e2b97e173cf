"""Runs Postgres's programs in a private folder, in a plain environment, and never as root."""

import os
import pwd
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.servers.binaries import Binaries
from pytest_publishrace.processes import Process

PATIENCE = 60.0
"""Seconds that any one step of getting a server or a database may take."""


class Programs:
    def __init__(self, binaries: Binaries, folder: Path):
        self.binaries = binaries
        self.folder = folder
        self.data = folder / "data"
        self._log = folder / "log"
        self._prefix: list[str] = []
        self._identity: dict[str, Any] = {}
        if os.geteuid() == 0:
            self._step_down()

    def start(self, *command: str | Path, stdin: IO[bytes] | None = None) -> Process:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PG", "TAR_"))}
        with self._log.open("ab") as log:
            return Process(
                [*self._prefix, *command],
                stdin=stdin or subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={**inherited, "LC_ALL": "C", "LANGUAGE": "", "TZ": "UTC"},
                **self._identity,
            )

    def finish(self, process: Process, name: str) -> None:
        status = process.finish(PATIENCE)
        if status is None:
            raise PublishraceError(f"{name} did not end in {PATIENCE:g} s.{self.log()}")
        if status:
            raise PublishraceError(f"{name} failed with status {status}.{self.log()}")

    def log(self) -> str:
        """The end of the log, as a paragraph to add to an error."""
        try:
            lines = self._log.read_text(errors="replace").splitlines()[-30:]
            full = shutil.disk_usage(self.folder).free < 8 << 20
        except OSError as error:
            return f"\nThe server's log cannot be read: {error}"
        # On a full disk the log cannot say so itself.
        note = f"\nNo space is left in {self.folder.parent}." if full else ""
        return "\n  ".join([f"{note}\nThe log of Postgres from {self.binaries.folder}:", *lines])

    def _step_down(self) -> None:
        user, group = 65534, 65534
        for name in ("nobody", "postgres"):
            with suppress(KeyError):
                user, group = pwd.getpwnam(name)[2:4]
        os.chown(self.folder, user, group)
        program = (self.binaries.folder / "postgres").resolve()
        way = (program, *program.parents, *self.folder.resolve().parents)
        closed = next((path for path in way if not path.stat().st_mode & 0o001), None)
        if closed is None:
            self._identity = {"user": user, "group": group, "extra_groups": []}
        elif setpriv := shutil.which("setpriv"):
            # As with conda under /root: the user keeps root's right to pass closed folders.
            self._prefix = [setpriv, f"--reuid={user}", f"--regid={group}", "--clear-groups"]
            self._prefix += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
            self._prefix += ["--securebits=+no_setuid_fixup"]
        else:
            raise PublishraceError(
                f"Postgres refuses to run as root, and {closed} is closed to other users. "
                "Use a folder that all can enter, or install util-linux for setpriv."
            )
