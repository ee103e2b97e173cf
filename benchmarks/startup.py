"""What a first test costs, beside pytest-postgresql and on a real schema, and an unused plugin."""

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
TOOLS = ROOT / ".tools" / "startup"
# Each is installed as a user would: from wheels, with dependencies.
INSTALLS = {
    "pytest": ["pytest"],
    "ours": [ROOT],
    "both": [ROOT, "pytest-postgresql"],
    "oscar": [ROOT, "django-oscar==4.2.1", "django==5.2.*", "sorl-thumbnail", "pytest-django"],
}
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
BROUGHT = ["-p", "no:respx", "-p", "no:anyio"]
OSCAR = """
from oscar import INSTALLED_APPS
from oscar.defaults import *
SITE_ID = 1
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "shop"}}
HAYSTACK_CONNECTIONS = {"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}}
"""
ON_OSCAR = """
import pathlib, time
began = time.perf_counter()
def test_it(race_db):
    pathlib.Path("set-up").write_text(str(time.perf_counter() - began))
    assert race_db.execute("SELECT count(*) > 100 FROM auth_permission").fetchone() == (True,)
"""


def install() -> None:
    uv = [sys.executable, "-m", "uv", "--quiet"]
    for name, packages in INSTALLS.items():
        venv = TOOLS / name
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv], check=True)
        pip = [*uv, "pip", "install", "--python", venv, "--refresh-package=pytest-publishrace"]
        subprocess.run([*pip, *packages], check=True)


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


def seconds(folder: Path, venv: str, file: str, arguments: list[str]) -> float:
    """The whole pytest process, so that imports and shutting down count too."""
    environment = {
        **{k: v for k, v in os.environ.items() if not k.startswith(("PUBLISHRACE_", "PYT"))},
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
    command = [*not_as_root(folder), TOOLS / venv / "bin" / "python", "-m", "pytest", "-q", file]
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


def unused(folder: Path) -> None:
    runs = {
        "pytest alone": ("pytest", "test_idle.py", []),
        "publishrace installed": ("ours", "test_idle.py", []),
        " ".join(BROUGHT): ("ours", "test_idle.py", BROUGHT),
    }
    took = medians(folder, runs, IDLE_ROUNDS)
    print("a run of one test that uses no fixture")
    for name, each in took.items():
        print(f"  {name:26}{each * 1e3:5.0f} ms {each / took['pytest alone']:5.2f}x")


def on_oscar(folder: Path) -> None:
    (folder / "shop.py").write_text(OSCAR)
    (folder / "test_oscar.py").write_text(ON_OSCAR)
    took = {"migrating": [], "--reuse-db": []}
    for _ in range(4):  # the first round warms the caches
        for name, times in took.items():
            arguments = ["--ds=shop", *[name] * name.startswith("-")]
            whole = seconds(folder, "oscar", "test_oscar.py", arguments)
            times.append((float((folder / "set-up").read_text()), whole))
    plain, kept = ([*map(statistics.median, zip(*t[1:], strict=True))] for t in took.values())
    for name, slow, fast in zip(("set-up", "whole run"), plain, kept, strict=True):
        print(f"Oscar, {name}: {slow:.2f} s, with --reuse-db {fast:.2f} s ({slow / fast:.1f}x)")


def beside_the_peer(folder: Path) -> None:
    runs = {"bare": ("both", "test_idle.py", NEITHER)}
    for side, (fixture, arguments) in SIDES.items():
        if side == "pytest-postgresql":
            arguments = [*arguments, f"--postgresql-exec={find_binaries().folder / 'pg_ctl'}"]
        for count in (1, 1 + FURTHER):
            file = f"test_{fixture}_{count}.py"
            source = TEST.format(count=count, fixture=fixture) + f"    {fixture}{WORK}\n"
            (folder / file).write_text(source)
            runs[side, count] = ("both", file, arguments)
    took = medians(folder, runs, ROUNDS)
    rows = {
        "first test, warm cache": [took[side, 1] - took["bare"] for side in SIDES],
        "each further test": [(took[s, 1 + FURTHER] - took[s, 1]) / FURTHER for s in SIDES],
    }
    print(f"{'':24}{'publishrace':>12}{'pytest-postgresql':>19}{'ratio':>7}")
    for name, (ours, peers) in rows.items():
        print(f"{name:24}{ours * 1e3:9.1f} ms{peers * 1e3:16.1f} ms{peers / ours:6.1f}x")


def main() -> None:
    install()
    # The peer keeps its data under pytest's temporary folder, so that is in memory as ours is.
    memory = "/dev/shm" if os.path.isdir("/dev/shm") else None
    folder = Path(tempfile.mkdtemp(prefix="startup-", dir=memory))
    try:
        (folder / "test_idle.py").write_text("def test_it(): pass")
        for measure in unused, beside_the_peer, on_oscar:
            measure(folder)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
