import pytest

from pytest_publishrace.demo import mail as demo


@pytest.mark.parametrize(
    ("scenario", "took", "cause"),
    [
        (demo.leftover, None, "nothing_arrived"),
        (demo.retries, None, "other_label"),
        (demo.late, None, "after_window"),
        (demo.overlap, demo.THIS_RUN, ""),
        (demo.slow, demo.THIS_RUN, ""),
    ],
)
def test_only_the_lease_is_right(scenario, took, cause):
    latest, sleeper, lease = demo.answers(scenario).values()
    assert (lease.took, lease.cause) == (took, cause)
    assert took not in (latest.took, sleeper.took)


def test_every_verdict_is_shown(capsys):
    demo.show()
    shown = capsys.readouterr().out
    assert (shown.count(" WRONG "), shown.count(" right ")) == (10, 5)
