import re
from pathlib import Path

import pytest

from pytest_publishrace.app.config import read_service, read_table
from pytest_publishrace.cli import main
from pytest_publishrace.contract.http import load_target
from pytest_publishrace.errors import PublishraceError
from tests.service.tables import ENV, PUBLISH, STATUS, write


def read_config(path):
    return read_service(read_table(path))


def processes(**parts):
    web = {"start": "serve", "ready": "/"}
    return {"start": None, "ready": None, "processes": {"web": web, **parts}}


def race(**changes):
    return {"races": [{"name": "a", "requests": {"request": "POST /", "times": 2}, **changes}]}


def publish(**changes):
    return {"publish": {**PUBLISH, **changes}}


MISTAKES = [
    ({"migarte": "x"}, "migarte is not a known key; did you mean migrate?"),
    ({"start": None}, 'start is missing or empty; write, for example, start = "npm start"'),
    ({"start": 3}, "start must be text in quotes or a list, not a whole number"),
    ({"start": "serve {prot}"}, "start uses {prot}, which has no value here; did you mean {port}?"),
    ({"start": "serve {slug}"}, "start uses {slug}, which has no value here"),
    ({"directory": "nowhere"}, "directory is not a folder"),
    ({"timeout": 0}, "timeout must be a number of seconds above 0"),
    ({"timeout": "30s"}, "timeout must be a whole number or a number, not text"),
    ({"ready": "http://example.test:80/"}, "ready must be a path"),
    ({"ready": "http://localhost:99999/"}, "ready must be a path"),
    ({"env": {**ENV, "PORT": None}}, "env does not tell the service its port"),
    ({"env": {**ENV, "DATABASE_URL": None}}, "env does not give the service the test database"),
    ({"env": {**ENV, "BUILDER": None}}, "env does not give the service the fake orchestrator"),
    ({"env": {**ENV, "A": "{env.NEVER_SET}"}}, "env.A uses {env.NEVER_SET}, but NEVER_SET is not"),
    ({"env": {**ENV, "A": "{heartbeat}"}}, "env.A uses {heartbeat}, which has no value here; did"),
    ({"env": {**ENV, "A": ["b"]}}, "env.A must be text"),
    ({"headers": {"A B": "c"}}, 'headers."A B" is not a header name'),
    ({"headers": {"Auth": "Bearer\xa0a"}}, "headers.Auth holds a line break or an invisible"),
    ({"headers": {"Auth": "{token}"}}, "headers.Auth uses {token}"),
    ({"migrate": {"request": "POST /"}}, "migrate runs before the service starts"),
    ({"migrate": {"sql_file": "no.sql"}}, "migrate.sql_file cannot be used: cannot read"),
    ({"setup": [{"sql": "a", "command": "b"}]}, "setup[0] needs exactly one of"),
    ({"setup": [{"sql": "a"}, "b"]}, "setup[1] must be a table"),
    ({"setup": {"sql": "a", "save": {"a": "body.id"}}}, "setup.save.a does not start with a part"),
    ({"publish": None}, "publish.request is missing"),
    (publish(request="/publish"), "publish.request must be a method and a path"),
    (publish(request="POST /{project_id}"), "publish.request uses {project_id}"),
    (publish(json={"a": ["{slgu}"]}), "publish.json.a[0] uses {slgu}"),
    (publish(json={}, form={}), "publish has both json and form"),
    (publish(accepted=None), "publish.accepted is missing"),
    (publish(accepted=202), "publish.accepted must be a table"),
    (publish(in_progress={}), "publish.in_progress is not a known key; did you mean publish_in_"),
    (publish(failed={"status": "failed"}), "publish.failed.status must be an HTTP status"),
    (publish(failed={"code": "x"}), "publish.failed.code does not start with a part of the reply"),
    (publish(failed={"deployment_id": "body.id"}), "publish.failed has no condition"),
    (publish(failed={"body": {"matches": "("}}), "publish.failed.body has a `matches` that is not"),
    ({"status": {**STATUS, "error": None}}, "status.error is missing"),
    ({"orchestrator": {"poll": "GET /jobs"}}, "orchestrator.poll is wrong: the poll route"),
    ({"orchestrator": {"failed": {"json": "{eror}"}}}, "orchestrator.failed.json uses {eror}; did"),
    ({"orchestrator": {"failed": {"status": 7}}}, "orchestrator.failed.status is wrong"),
    ({"failure_subject": "Failed"}, "failure_subject needs the service to send its mail"),
    ({"skip": {"20": "no"}}, "skip.20 is not a known key"),
    ({"skip": {"3": ""}}, "skip.3 is missing or empty"),
    ({"instances": 0}, "instances must be a number from 1 to 8"),
    ({"instances": 2, "ready": "http://localhost:3000/"}, "instances needs a port for each"),
    ({"processes": {"worker": {"start": "work"}}}, "start stands beside `processes`; move it"),
    (processes(web=None, worker={"start": "work"}), "processes does not say which one gets"),
    (processes(web={"start": "serve"}), "processes.web.ready is missing"),
    (processes(db={"start": "x"}), "processes.db cannot be the name of a process"),
    (processes(a={"strat": "x"}), "processes.a.strat is not a known key; did you mean start?"),
    (processes(a={"start": "x", "ready": {}}), "processes.a.ready needs one of output and"),
    (processes(a={"start": "x", "ready": {"output": "("}}), "processes.a.ready.output is not a"),
    (
        {**processes(a={"start": "x {database_url}"}), "env": {**ENV, "DATABASE_URL": None}},
        "env does not give the service the test database",
    ),
    (race(name=None), "races[0].name is missing"),
    (race(name="a::b"), "races[0].name becomes a test id"),
    ({"races": race()["races"] * 2}, "races[1].name is the name of an earlier race"),
    (race(requests={"request": "POST /"}), "races[0].requests must be 2 to 8 requests, not 1"),
    (race(faults=["crahs"]), "races[0].faults[0] is not a fault; did you mean crash?"),
    (race(faults=["crash"]), "races[0].faults need an expect.sql"),
    (race(expect={}), "races[0].expect is missing or empty"),
    (race(expect=[]), "races[0].expect is missing or empty"),
    (race(expect={"equals": 1}), "races[0].expect.sql is missing"),
    (race(expect={"sql": "SELECT {id}"}), "races[0].expect.sql uses {id}"),
    (race(expect={"statuses": {"ok": 1}}), "races[0].expect.statuses.ok is not a status"),
    (race(expect={"statuses": {"200": 3}}), "races[0].expect.statuses.200 must be a number from"),
]


@pytest.mark.parametrize(("changes", "message"), MISTAKES, ids=[text for _, text in MISTAKES])
def test_a_mistake_names_the_key_and_the_fix(tmp_path, changes, message):
    path = write(tmp_path, **changes)
    with pytest.raises(PublishraceError) as caught:
        load_target(path)
    assert str(caught.value).startswith(f"{path}: tool.publishrace.{message}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no .tool.publishrace. table"),
        (b"[tool.ruff]", "has no .tool.publishrace. table"),
        (b"start = npm start", "not valid TOML.*line 1"),
        (b"a = " + b"[" * 9000, "not valid TOML"),
        ("start = 'é'".encode("utf-16"), "save it as UTF-8"),
        (b"#" * 2_000_000, "over 1 MB"),
        (b"[tool.publishrace]\nready = '/'\n[skip]", "skip is outside the table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    (path := tmp_path / "own.toml").write_bytes(content)
    with pytest.raises(PublishraceError, match=message):
        load_target(path)


def test_files_as_people_save_them_read_the_same(tmp_path):
    path = write(tmp_path)
    clean, text = read_config(path), path.read_text()
    forms = {
        "windows.toml": "\ufeff" + text.replace("\n", "\r\n"),
        "bare.toml": text.removeprefix("[tool.publishrace]"),
        "pyproject.toml": f"[project]\nname = 'shop'\n{text}",
    }
    for name, form in forms.items():
        (tmp_path / name).write_bytes(form.encode())
        config = read_config(tmp_path / name)
        assert config.programs == clean.programs


def test_optional_parts_follow_from_the_table(tmp_path):
    plain = load_target(write(tmp_path, status={**STATUS, "deployment_id": None}))
    assert (plain.uses_timeout, plain.advance, list(plain.skip)) == (False, None, [5, 8])
    env = {**ENV, "A": "{heartbeat_ms}", "B": "{orchestrator_timeout_s}"}
    changes = {"env": env, "skip": {"11": "offline"}, **publish(request="POST /{slug}")}
    full = load_target(write(tmp_path, stale_after=90, **changes))
    assert (full.uses_timeout, full.stale_after, full.skip) == (True, 90, {11: "offline"})


def test_init_writes_a_valid_table_and_never_overwrites(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "package.json").touch()
    assert main(["init"]) == 0
    assert "pytest --publishrace-target=publishrace.toml" in capsys.readouterr().out
    path = tmp_path / "publishrace.toml"
    assert (read_config(path).web.start.line, read_config(path).web.instances) == ("npm start", 2)

    path.write_text("mine")
    assert main(["init"]) == 2
    assert "exists" in capsys.readouterr().err
    assert path.read_text() == "mine"


def test_the_examples_in_the_comments_of_init_are_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "x")
    main(["init", str(tmp_path)])
    path = tmp_path / "publishrace.toml"
    path.write_text(re.sub(r"(?m)^# (?=\w+ = |  \{|\]|\[\[)", "", path.read_text()))
    config = read_config(path)
    assert (len(config.setup), config.routes.poll, len(config.races)) == (2, "GET /builds/{id}", 1)
    assert load_target(path).failure_subject


def test_the_manuals_processes_are_valid(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "your-service.md").read_text()
    path = write(tmp_path, start=None, ready=None)
    path.write_text(path.read_text() + "\n" + re.findall(r"(?s)```toml\n(.*?)```", page)[1])
    web, worker = read_config(path).programs
    assert (web.instances, web.gets_requests) == (2, True)
    assert worker.ready.search("[INFO/MainProcess] celery@worker1 ready.\n")
