"""What a database costs beside pytest-postgresql, and what the plugin costs when it is not used."""

import os
import pwd
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pytest_publishrace.postgres.servers.binaries import find_binaries

ROOT = Path(__file__).parents[1]
PEER = ROOT / ".tools" / "pytest-postgresql"
FURTHER = 40
ROUNDS = 5
IDLE_ROUNDS = 30

WORK = '.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")'
TEST = "import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test_it(n, {fixture}):\n"
SIDES = {
    "publishrace": ("race_db", ["-p", "no:pytest_postgresql"]),
    "pytest-postgresql": ("postgresql", ["-p", "no:publishrace"]),
}
NEITHER = ["-p", "no:pytest_postgresql", "-p", "no:publishrace"]
HEAVY = ("psycopg", "httpx", "testcontainers", "hypothesis", "psutil", "asyncio", "docker")
IDLE = f"""import sys
def test_it():
    assert not [name for name in {HEAVY} if name in sys.modules]
"""


def install() -> None:
    """Both plugins in one environment, from wheels, with the same pytest and psycopg."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, PEER], check=True)
    pip = [*uv, "pip", "install", "--python", PEER]
    subprocess.run([*pip, "pytest-postgresql", "psycopg[binary]", "psutil"], check=True)
    subprocess.run([*pip, "--no-deps", "--reinstall", "--no-cache", ROOT], check=True)


def not_as_root(folder: Path) -> list[str]:
    """pytest-postgresql does not run as root, so neither side does."""
    if os.geteuid():
        return []
    user = pwd.getpwnam("nobody")
    os.chown(folder, user.pw_uid, user.pw_gid)
    return [
        *("setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"),
        *("--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
        "--securebits=+no_setuid_fixup",
    ]


def seconds(folder: Path, file: str, arguments: list[str]) -> float:
    """The whole pytest process, so that imports and shutting down count too."""
    environment = {
        **{k: v for k, v in os.environ.items() if not k.startswith(("PUBLISHRACE_", "PYT"))},
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
    command = [*not_as_root(folder), PEER / "bin" / "python", "-m", "pytest", "-q", file]
    command += [f"--basetemp={folder / 'tmp'}", *arguments]
    began = time.perf_counter()
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stdout + run.stderr)
    return time.perf_counter() - began


def medians(folder: Path, runs: dict, rounds: int) -> dict:
    """The runs take turns, so that noise meets all alike. The first round warms the caches."""
    times = [{key: seconds(folder, *run) for key, run in runs.items()} for _ in range(rounds + 1)]
    return {key: statistics.median(each[key] for each in times[1:]) for key in runs}


def measure(folder: Path) -> None:
    (folder / "test_idle.py").write_text(IDLE)
    runs = {"bare": ("test_idle.py", NEITHER)}
    idle = medians(folder, {**runs, "ours": ("test_idle.py", SIDES["publishrace"][1])}, IDLE_ROUNDS)
    for side, (fixture, arguments) in SIDES.items():
        if side == "pytest-postgresql":
            arguments = [*arguments, f"--postgresql-exec={find_binaries().folder / 'pg_ctl'}"]
        for count in (1, 1 + FURTHER):
            file = f"test_{fixture}_{count}.py"
            source = TEST.format(count=count, fixture=fixture) + f"    {fixture}{WORK}\n"
            (folder / file).write_text(source)
            runs[side, count] = (file, arguments)
    took = medians(folder, runs, ROUNDS)
    rows = {
        "first test, warm cache": [took[side, 1] - took["bare"] for side in SIDES],
        "each further test": [(took[s, 1 + FURTHER] - took[s, 1]) / FURTHER for s in SIDES],
    }
    print(f"{'':24}{'publishrace':>12}{'pytest-postgresql':>19}{'ratio':>7}")
    for name, (ours, peers) in rows.items():
        print(f"{name:24}{ours * 1e3:9.1f} ms{peers * 1e3:16.1f} ms{peers / ours:6.1f}x")
    print(
        f"a run of one test that uses no fixture: {idle['ours'] * 1e3:.0f} ms with the plugin, "
        f"{idle['bare'] * 1e3:.0f} ms without ({idle['ours'] / idle['bare'] - 1:+.1%}); "
        f"none of {', '.join(HEAVY)} was imported"
    )


def main() -> None:
    install()
    # The peer keeps its data under pytest's temporary folder, so that is in memory as ours is.
    memory = "/dev/shm" if os.path.isdir("/dev/shm") else None
    folder = Path(tempfile.mkdtemp(prefix="startup-", dir=memory))
    try:
        measure(folder)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
