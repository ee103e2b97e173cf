import json
import socket
from datetime import timedelta

import psycopg
import pytest

from pytest_publishrace.contract import Status
from pytest_publishrace.errors import PublishraceError
from tests.service.tables import ENV, PUBLISH, STATUS


def test_replies_map_to_one_outcome_or_to_an_error(start):
    target = start(
        publish={
            "request": "POST /?status={project}&body={slug}",
            "accepted": [{"status": 202}, {"status": 200, "body": {"ok": True}}],
            "publish_in_progress": {
                "status": 409,
                "body.errors[0].code": ["busy", 7],
                "deployment_id": {"from": "header.location", "matches": "([0-9]+)$"},
            },
            "slug_taken": {"body": {"matches": "(?i)is taken"}},
        }
    )

    def answer(status, body):
        return target.publish(target.create_project(status, "owner@example.test"), body)

    assert answer("202", "x").outcome == answer("200", '{"ok": true}').outcome == "accepted"
    assert answer("422", "<p>That name IS TAKEN</p>").outcome == "slug_taken"
    busy = answer("409", '{"errors": [{"code": 7}]}')
    assert (busy.outcome, busy.deployment_id) == ("publish_in_progress", "41")
    with pytest.raises(PublishraceError, match=r'answered 200 {"ok": false}\n.*no outcome'):
        answer("200", '{"ok": false}')
    with pytest.raises(AssertionError, match=r"answered 500 oops\n.*no outcome"):
        answer("500", "oops")
    with pytest.raises(PublishraceError, match="matches accepted and slug_taken"):
        answer("202", "is taken")


def test_status_is_read_from_the_reply(start):
    request = "GET /?status={project}&body={owner_email}"
    live = {"body.url": {"present": True}}
    target = start(
        status={**STATUS, "request": request, "live": live, "unpublished": {"status": 404}}
    )

    def status(code, **body):
        return target.status(target.create_project(code, json.dumps(body)))

    assert status("404") == status("200", url=None, error="") == Status()
    assert "No status reply so far has had body.state" in target.log()
    assert status("200", state="building", url="x", id=3) == Status(True, True, None, 3)
    assert status("200", error={"why": "disk"}).error == '{"why": "disk"}'
    assert "No status reply" not in target.log()
    with pytest.raises(PublishraceError, match=r"answered 500.*\n.*needs a 2xx reply"):
        status("500")


def test_saved_values_reach_later_requests(start, tmp_path):
    (tmp_path / "schema.sql").write_text("\ufeffCREATE TABLE users (id serial, tags text[]);\r\n")
    target = start(
        migrate={"sql_file": "schema.sql"},
        headers={"X-User": "user {user}", "X-Login": "{login}"},
        setup=[
            {
                "sql": "SELECT 1; INSERT INTO users VALUES (5) RETURNING id",
                "save": {"user": "row.id"},
            },
            {
                "command": "echo noise >&2; echo {heartbeat_ms}/{stale_after_s}",
                "save": {"times": "output"},
            },
            {"request": "POST /login", "form": {"as": "{user}"}, "save": {"login": "body.sent"}},
        ],
        create_project={"request": "POST /projects", "save": {"project_id": "body.id"}},
        publish={
            "request": "POST /projects/{project_id}",
            "json": {"id": "{project_id}", "name": "{slug}", "times": "{times}"},
            "accepted": {"status": 200, "deployment_id": "body"},
        },
    )
    heard = target.publish(target.create_project("a", "owner@example.test"), 'b"').deployment_id
    assert heard["path"] == "/projects/7"
    assert json.loads(heard["sent"]) == {"id": 7, "name": 'b"', "times": "50/300"}
    assert (heard["headers"]["x-user"], heard["headers"]["x-login"]) == ("user 5", "as=5")
    assert heard["headers"]["Cookie"] == "sid=cookie-value"


def test_each_project_keeps_the_cookies_of_its_own_login(start):
    publish = {"request": "POST /?sid=later", "accepted": {"status": 200, "deployment_id": "body"}}
    target = start(create_project={"request": "POST /login?sid={project}"}, publish=publish)
    projects = [target.create_project(name, "owner@example.test") for name in "ab"]
    heard = [target.publish(project, "x").deployment_id for project in projects * 2]
    assert [one["headers"]["Cookie"] for one in heard] == ["sid=a", "sid=b"] * 2


def test_time_passes_by_the_users_sql(start, database_url):
    target = start(advance={"sql": "INSERT INTO notes (at) VALUES (1 - {elapsed_ms})"})
    target.advance(None, timedelta(minutes=10))
    with psycopg.connect(database_url) as connection:
        assert connection.execute("SELECT at FROM notes").fetchall() == [(-599_999,)]


def test_the_log_has_no_secrets(start, monkeypatch, address):
    monkeypatch.setenv("FOR_TESTS", "from/the/environment")
    monkeypatch.setenv("PAYMENT_SECRET", "inherited-value")
    monkeypatch.setenv("PGSSLMODE", "prefer")
    target = start(
        headers={"Authorization": "Bearer written-in-the-file"},
        setup={"request": "POST /login"},
        publish={**PUBLISH, "request": "POST /?t={env.FOR_TESTS}"},
    )
    project = target.create_project("a", "owner@example.test")
    target.publish(project, "a")
    shown = target.publish(project, "a").detail + target.log()
    assert "settings: postgresql://" in shown
    assert "inherited: None" in shown
    assert "POST /?t=*** answered 200" in shown
    secrets = ["environment", "inherited-value", "written-in", "cookie-value"]
    assert [one for one in [*secrets, address.password] if one in shown] == []
    assert target.log() == ""


def test_a_line_break_cannot_add_a_header(start):
    target = start(publish={**PUBLISH, "headers": {"X-Slug": "{slug}"}})
    with pytest.raises(PublishraceError, match="x-slug holds a control character"):
        target.publish(target.create_project("a", "owner@example.test"), "a\r\nX-Admin: 1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"migrate": "echo no such table >&2; exit 4"}, "migrate exited with status 4.*no such"),
        ({"migrate": "sleep 60", "timeout": 0.2}, "migrate did not end within 0.2 s"),
        ({"migrate": "true"}, "the test database has no tables"),
        ({"migrate": {"sql": "CREAT TABLE"}}, "SQL of tool.publishrace.migrate failed: syntax"),
        ({"start": "echo bad setting; exit 1"}, "status 1 before it was ready.*bad setting"),
        ({"start": ["no-such-program"]}, "start cannot be run.*no-such-program"),
        ({"start": "sleep 60", "timeout": 0.2}, "not ready within 0.2 s.*listens on no port"),
        ({"setup": {"request": "POST /?status=403"}}, "setup was refused: POST .* answered 403"),
        ({"setup": {"request": "GET /", "save": {"a": "body.b"}}}, "save.a: there is no body.b"),
        ({"setup": {"request": "POST /die"}}, "the service exited with status 3.*/die"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_start_that_fails_says_why(start, changes, message):
    with pytest.raises(PublishraceError, match=f"(?s){message}"):
        start(**changes)


def test_a_fixed_port_must_be_free(start):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        fixed = {"ready": f"http://127.0.0.1:{port}/", "env": {**ENV, "PORT": port}}
        with pytest.raises(PublishraceError, match=f"port {port} is in use"):
            start(**fixed)
    target = start(**fixed)
    assert target.status(target.create_project("a", "owner@example.test")).deployment_id == 7
