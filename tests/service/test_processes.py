"""Several processes in a table, and several instances of each."""

import re
import sys
from pathlib import Path

import pytest

from pytest_publishrace.errors import PublishraceError
from tests.service.tables import ENV, PARROT, write

WEB = {"start": ["{python}", PARROT], "ready": "/"}
ECHO = {"request": "POST /", "accepted": {"status": 200, "deployment_id": "body.port"}}


def several(**processes):
    return {"start": None, "ready": None, "processes": processes}


def test_each_instance_has_a_port_and_a_log(start):
    target = start(instances=3, publish=ECHO)
    project = target.create_project("a", "owner@example.test")
    ports = [target.publish_on(n, project, "a").deployment_id for n in range(4)]
    assert len(set(ports)) == 3
    assert ports[3] == ports[0]
    logs = re.split(r"The output of instance \d of the service:", target.log())[1:]
    assert [f"'port': {port}" in log for port, log in zip(ports, logs, strict=False)] == [True] * 3


def test_each_process_is_ready_in_its_own_way_before_the_next_starts(start, tmp_path):
    target = start(
        **several(
            cache={
                "start": "echo {port} >a; echo up and running; exec cat",
                "ready": {"output": "^up"},
            },
            queue={"start": "cp a b; exec cat", "ready": {"command": "test -s b"}},
            web={**WEB, "start": f"cp b c && exec '{sys.executable}' '{PARROT}'"},
            worker={
                "start": "echo worker {instance} of $QUEUE sees $CACHE; exec cat",
                "ready": {"output": "sees"},
                "env": {"QUEUE": "mail"},
                "instances": 2,
            },
        ),
        env={**ENV, "CACHE": "{cache_port}", "QUEUE": "default"},
    )
    port = (tmp_path / "c").read_text().strip()
    expected = f'The output of instance 2 of the process "worker":\nworker 2 of mail sees {port}'
    assert expected in target.log()


def test_a_process_that_is_never_ready_says_what_was_awaited(start):
    worker = {"start": "echo connecting; exec cat", "ready": {"output": "ready"}}
    with pytest.raises(PublishraceError) as caught:
        start(**several(worker=worker, web=WEB), timeout=0.2)
    assert re.match(r'the process "worker" was not ready.*matches \'ready\'', str(caught.value))


def test_last_lines_and_the_full_log_have_no_polls_and_no_secrets(start, tmp_path):
    polls = [
        '127.0.0.1 - "GET /health HTTP/1.1" 503',
        '{{"method":"GET","url":"/health","status":503}}',
        "method=GET path=/health status=503",
    ]
    kept = ["GET /health/deep 200", "POST /health 405", "cannot reach /health"]
    lines = [*map(str, range(50)), *kept, *polls * 20]
    (tmp_path / "lines").write_text("\n".join(lines) + "\n")
    with pytest.raises(PublishraceError) as caught:
        start(
            start="echo $API_TOKEN; cat lines; exit 9",
            ready="/health",
            env={**ENV, "API_TOKEN": "s3cr3t"},
        )
    first, *last, place = str(caught.value).splitlines()
    assert first == "the service exited with status 9 before it was ready. Its last lines:"
    assert [line.strip() for line in last] == lines[23:53]
    assert Path(place.removeprefix("Its full log: ")).read_text().splitlines() == [
        "***",
        *lines[:53],
    ]


@pytest.mark.parametrize("check", ["rule_01 and burst", "rule_01 and explore", "rule_11"])
def test_a_dead_worker_is_reported_without_waiting_for_its_work(pytester, run, monkeypatch, check):
    """The web process accepts each publish, so the check would wait an hour for the deploy."""
    monkeypatch.setenv("TMPDIR", str(pytester.path))
    worker = "until grep -q publish web.log; do sleep 0.02; done; echo no such queue; exit 3"
    table = write(
        pytester.path,
        **several(
            web={**WEB, "start": f"exec '{sys.executable}' '{PARROT}' >web.log"},
            worker={"start": worker},
        ),
        patience=3600,
    )
    result = run(f"--publishrace-target={table}", "-k", check)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            'Rule * could not be checked: the process "worker" exited with status 3*. Its last*',
            "  no such queue",
            "Its full log: *publishrace-worker-*.log",
        ],
        consecutive=True,
    )
