"""Finds the server's programs, also where an installer keeps them off PATH."""

import glob
import itertools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_publishrace.errors import PublishraceError

OLDEST = 14
USUAL_FOLDERS = (
    "/usr/lib/postgresql/*/bin",  # Debian, Ubuntu
    "/usr/pgsql-*/bin",  # Red Hat
    "/usr/libexec/postgresql*",  # Alpine
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "/opt/local/lib/postgresql*/bin",  # MacPorts
    "/Applications/Postgres.app/Contents/Versions/*/bin",
    "/Library/PostgreSQL/*/bin",
    "/usr/local/pgsql/bin",
    "/opt/conda/bin",
    "~/*conda*/bin",
    "~/miniforge*/bin",
    "~/*mamba*/bin",
    "/opt/conda/envs/*/bin",
    "~/*conda*/envs/*/bin",
    "~/.conda/envs/*/bin",
    "~/miniforge*/envs/*/bin",
    "~/*mamba*/envs/*/bin",
)


class NotInstalled(PublishraceError):
    """One way to get a server is not open on this machine. The text says where we looked."""


@dataclass(frozen=True)
class Binaries:
    folder: Path
    version: str

    @property
    def major(self) -> int:
        return _numbers(self.version)[0]


def find_binaries(bindir: str = "") -> Binaries:
    if bindir:
        given = Path(bindir).expanduser().absolute()
        try:
            return _inspect(given / "bin" if (given / "bin").is_dir() else given)
        except NotInstalled as reason:
            raise PublishraceError(f"--publishrace-bindir: {reason}") from None
    rejected: dict[str, None] = {}
    for folder in _candidates():
        if any((folder / name).exists() for name in ("postgres", "initdb", "psql")):
            try:
                return _inspect(folder)
            except NotInstalled as reason:
                rejected[f"{reason}; "] = None
    raise NotInstalled(
        f"{''.join(rejected)}looked on PATH, in the conda environment, in pg_config --bindir "
        f"and in {', '.join(USUAL_FOLDERS)}"
    )


def find_client(bindir: str, major: int) -> Path:
    """A folder with psql, and with a pg_dump that can read a server of this version."""
    given = [Path(bindir), Path(bindir, "bin")] if bindir else []
    on_path = [Path(found).parent for found in [shutil.which("pg_dump")] if found]
    for folder in itertools.chain(given, _candidates(), on_path):
        version = _numbers(_output(folder / "pg_dump", "--version"))
        if version and version[0] >= major and (folder / "psql").exists():
            return folder
    raise NotInstalled(f"found no pg_dump and psql of version {major} or newer")


def _candidates() -> Iterator[Path]:
    if on_path := shutil.which("postgres"):
        yield Path(on_path).resolve().parent
    for prefix in filter(None, (os.environ.get("CONDA_PREFIX"), sys.prefix, sys.base_prefix)):
        yield Path(prefix, "bin")
    if pg_config := shutil.which("pg_config"):
        yield from map(Path, _output(pg_config, "--bindir").splitlines())
    for pattern in USUAL_FOLDERS:
        matches = glob.glob(os.path.expanduser(pattern))
        yield from map(Path, sorted(matches, key=_numbers, reverse=True))


def _inspect(folder: Path) -> Binaries:
    # Homebrew's libpq has initdb without postgres.
    for name in ("postgres", "initdb"):
        if not shutil.which(folder / name):
            client_only = ", only client programs" if (folder / "psql").exists() else ""
            raise NotInstalled(f"{folder} has no {name}{client_only}")
    version = re.search(r"\) (\d\S*)", _output(folder / "postgres", "--version"))
    if not version:
        raise NotInstalled(f"{folder / 'postgres'} --version does not run")
    if _numbers(version[1])[0] < OLDEST:
        raise NotInstalled(f"{folder} has Postgres {version[1]}, and {OLDEST} is the oldest usable")
    return Binaries(folder, version[1])


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]


def _output(*command: str | Path) -> str:
    try:
        return os.fsdecode(subprocess.run(command, capture_output=True, timeout=20).stdout)
    except (OSError, subprocess.TimeoutExpired):
        return ""
