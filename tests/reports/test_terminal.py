"""What is shown only on a terminal, read from a real pseudo-terminal."""

import os
import re
import subprocess
import termios
from contextlib import suppress

from tests.reports.conftest import PLUGIN, SALES, WORKERS

SLOW = """
    import time

    from pytest_publishrace.plugin import host

    def test_slow(race, shop):
        %s

        def check(run):
            shop.checks += 1
            if shop.checks == 3:
                time.sleep(host.QUIET_SECONDS + 0.1)

        race.explore([shop.sell] * 2, check)
"""
IMPATIENT = "host.QUIET_SECONDS = host.SECONDS_BETWEEN_LINES = 0.1"


def on_a_terminal(*args, columns=100):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, columns))
    command, output = ["pytest", *PLUGIN, "--color=no", *args], b""
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        with suppress(OSError):  # Linux's way to say that the other end has closed
            while data := os.read(ours, 4096):
                output += data
    os.close(ours)
    return output.decode()


def test_a_long_search_shows_progress_and_wipes_it(project):
    project.write(test_slow=SLOW % "")
    assert re.search(
        r"publishrace: \d+ runs so far.* in test_slow.*\x1b\[J.*1 passed", on_a_terminal(), re.S
    )


def test_workers_write_plain_lines(project):
    project.write(test_slow=SLOW % IMPATIENT)
    output = on_a_terminal(*WORKERS)
    assert re.search(r"\npublishrace: \d+ runs so far.* in test_slow\r\n", output)
    assert "\x1b7" not in output


def test_a_log_gets_no_progress(project):
    project.write(test_slow=SLOW % IMPATIENT)
    result = project.run("-s")
    result.assert_outcomes(passed=1)
    assert "so far" not in result.stdout.str() + result.stderr.str()


def test_the_timeline_fits_the_terminal(project):
    project.write(test_sales=SALES.replace("* 2", "* 3"))
    lines = on_a_terminal(columns=84).splitlines()
    timeline = [line for line in lines if re.match(r"E +(\d* \||---|>>)", line)]
    assert any("UPDATE stock SET sold = $1" in line for line in timeline)
    assert 70 < max(map(len, timeline)) <= 84
