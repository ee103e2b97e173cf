"""Whatever a service starts ends with it. Each process holds a pipe open while it lives."""

import os
import select
import signal
import subprocess
import sys

import pytest

RUNNER = """
import pathlib, signal, sys
from pytest_publishrace import processes
from pytest_publishrace.app import commands
from pytest_publishrace.app.steps import Command

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
processes.GRACE = 0.2
shell = commands.Shell(pathlib.Path(), {}, {})
with commands.Output() as out, shell.running("start", Command(sys.argv[1]), {}, out, out):
    print(flush=True)
    sys.stdin.read()
"""
MEMBER = """
import os, signal, sys, time
if "daemon" in sys.argv:
    if os.fork():
        sys.exit()
    os.setsid()
if "stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.write(os.open("alive", os.O_WRONLY), b"!")
time.sleep(60)
"""
FAMILY = "{0} & {0} daemon; {0} stubborn & (env -i {0} &); wait"


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_children_orphans_and_daemons_all_end(tmp_path, ending):
    (tmp_path / "member.py").write_text(MEMBER)
    os.mkfifo(tmp_path / "alive")
    command = [sys.executable, "-c", RUNNER, FAMILY.format(f"'{sys.executable}' -S member.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen(command, cwd=tmp_path, **pipes) as runner,
        open(tmp_path / "alive", "rb") as alive,
    ):
        runner.stdout.readline()
        assert alive.read(4) == b"!!!!"
        if ending:
            runner.send_signal(ending)
        else:
            runner.stdin.close()
        runner.wait()
        assert select.select([alive], [], [], 30)[0], "a process is still there"
        assert alive.read() == b""
