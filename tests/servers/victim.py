"""A pytest run that is ended by force, for the tests and for benchmarks/soak_kills.py."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.servers.helpers import wait_until

# It goes through databases until it is ended, with an open transaction in each. On our own
# server the backend is paused too, as the scheduler may have it.
SOURCE = """
import itertools, os, pathlib, signal, time, psycopg

pathlib.Path("worker").write_text(str(os.getpid()))

def test_endless(_publishrace_server):
    for _ in itertools.count():
        with _publishrace_server.database() as address:
            connection = psycopg.connect(**address.keywords())
            connection.execute("CREATE TABLE t (id int)")
            if address.ours:
                os.kill(connection.info.backend_pid, signal.SIGSTOP)
            pathlib.Path("ready").touch()
            time.sleep(float(os.environ["HOLD"]))
            if address.ours:
                os.kill(connection.info.backend_pid, signal.SIGCONT)
            connection.close()
"""
WAYS = ("ctrl-c", "kill", "worker crash", "timeout signal", "timeout thread", "kill with janitor")


class Victim:
    def __init__(self, folder, way, hold=600, timeout=600, environment=()):
        self.folder, self.way = folder, way
        (folder / "test_victim.py").write_text(SOURCE)
        arguments = ["-p", "pytest_publishrace.plugin", "-p", "no:cacheprovider"]
        if way == "worker crash":
            arguments += ["-p", "xdist.plugin", "-n1", "--max-worker-restart=0"]
        if way.startswith("timeout"):
            arguments += ["-p", "pytest_timeout", f"--timeout={timeout}"]
            arguments += [f"--timeout-method={way.split()[1]}"]
        variables = {"HOLD": str(hold), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **dict(environment)}
        with (folder / "output").open("w") as output:
            self.process = psutil.Popen(
                [sys.executable, "-m", "pytest", *arguments],
                cwd=folder,
                env={**os.environ, **variables},
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                # A shell's background job ignores Ctrl-C, and children inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def wait_for(self, name):
        file = self.folder / name
        wait_until(lambda: file.exists() or self.process.poll() is not None, 60)
        assert file.exists(), (self.folder / "output").read_text()

    def end(self):
        """Returns the processes that the run had, as far as they could be seen."""
        family = self.process.children(recursive=True)
        if self.way == "ctrl-c":
            os.killpg(self.process.pid, signal.SIGINT)
        elif self.way == "worker crash":
            wait_until((self.folder / "worker").read_text)
            os.kill(int((self.folder / "worker").read_text()), signal.SIGKILL)
        elif self.way == "kill":
            os.killpg(self.process.pid, signal.SIGKILL)
        elif self.way == "kill with janitor":
            self.process.suspend()
            for child in self.process.children():
                with suppress(psutil.Error):
                    if "publishrace-janitor" in child.cmdline():
                        child.kill()
            self.process.kill()
        assert self.process.wait(60) != 0
        return family


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
