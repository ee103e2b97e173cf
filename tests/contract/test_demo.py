import re

from pytest_publishrace.cli import main


def test_the_demo_counts_both_publishers_and_shows_a_timeline(capsys):
    assert main(["demo", "publish"]) == 0
    shown = capsys.readouterr().out
    deploys = re.findall(r"deploys asked for +(\S+) +(\S+)", shown)
    assert [reference for _, reference in deploys] == ["1"] * 3
    assert [legacy for legacy, _ in deploys[1:]] == ["3"] * 2
    assert "superseded" in shown
