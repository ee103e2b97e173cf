"""`publishrace race`: runs a table's races, whatever else the folder holds."""

import argparse
import os
import re
import shlex
from collections.abc import Generator, Sequence
from pathlib import Path

import pytest

from pytest_publishrace.app.config import find_table, read_service, read_table
from pytest_publishrace.app.table import suggest
from pytest_publishrace.errors import PublishraceError

_ALONE = ("-p", "publishrace", "-p", "no:cacheprovider", "--noconftest", "-c", os.devnull)
_REPLAY_LINE = re.compile(r"(?m)^( *)\S.* --publishrace-replay=(\S+)$")


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="publishrace race",
        description="Run the [[tool.publishrace.races]] of a table. Exits with 0 if all hold.",
        epilog="pytest's options work too, such as --publishrace-html=race.html.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "names",
        nargs="*",
        metavar="FILE.toml|NAME",
        help="the table (default: the nearest one) and some of its races (default: all)",
    )
    parser.add_argument("--replay", metavar="SCHEDULE", help="run this order instead of searching")
    chosen, for_pytest = parser.parse_known_intermixed_args(argv)
    files = [name for name in chosen.names if name.lower().endswith(".toml")]
    names = [name for name in chosen.names if name not in files]
    if len(files) > 1:
        parser.error("give one file")
    path = Path(files[0]).expanduser() if files else find_table(Path.cwd())
    known = [race.name for race in read_service(read_table(path)).races]
    if not known:
        raise PublishraceError(f"{path} has no [[tool.publishrace.races]]")
    for name in names:
        if name not in known:
            raise PublishraceError(f"{path} has no race {name!r}; {suggest(name, known)}")
    arguments = [*_ALONE, f"--rootdir={path.absolute().parent}", "--publishrace-target="]
    arguments += ["--no-header", "-v", *for_pytest]
    arguments += [f"--publishrace-replay={chosen.replay}"] * bool(chosen.replay)
    arguments += [f"{path.absolute()}::{name}" for name in names or known]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    for name in "PYTEST_ADDOPTS", "PYTEST_PLUGINS":
        os.environ.pop(name, None)
    return int(pytest.main(arguments, [_OwnReplayLine(files)]))


class _OwnReplayLine:
    def __init__(self, files: list[str]) -> None:
        self._files = files

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(report.longrepr, str):
            command = shlex.join(["publishrace", "race", *self._files, item.name])
            report.longrepr = _REPLAY_LINE.sub(
                lambda found: f"{found[1]}{command} --replay={found[2]}", report.longrepr
            )
        return report
