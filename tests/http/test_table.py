"""The fake API from a service's table."""

import re
import tomllib
from pathlib import Path

import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.app.config import read_service, read_table
from tests.service.tables import write

PAGE = Path(__file__).parents[2] / "docs" / "fake-api.md"
PAID = {"request": "POST /paid", "json": {"payment": "{kind}_{call}", "order": "{body.order}"}}
ROUTES = {
    "post  /charges": {"status": 201, "json": {"id": "ch_{call}"}},
    "POST /once/{kind}": {"json": {"id": "{kind}_{call}"}, "webhook": PAID},
    "POST /again/{kind}": {"json": {"id": "{kind}_{call}"}, "webhook": {**PAID, "retry": True}},
}
SHOP = {
    "migrate": {"sql": "CREATE TABLE orders AS SELECT NULL AS charge, false AS paid"},
    "start": ["{python}", str(Path(__file__).with_name("provider_shop.py"))],
    "env": {"PORT": "{port}", "DATABASE_URL": "{database_url}", "API_URL": "{api_url}"},
    "api": {"idempotency_key": "header.Idempotency-Key", "routes": ROUTES},
    "publish": None,
    "status": None,
}
ONE_CHARGE = {"faults": ["lost_reply", "error_status"], "expect": {"calls": {"POST /charges": 1}}}
IS_PAID = {"expect": {"sql": "SELECT paid FROM orders"}}
VERDICTS = {
    "retry": (ONE_CHARGE, "POST /charges got 2 calls, not 1"),
    "retry-with-key": (ONE_CHARGE, None),
    "once": (IS_PAID, "Race found(?s:.*)webhook /paid was answered 404"),
    "again": (IS_PAID, None),
    "typo": (IS_PAID, "POST /typo/card: no route matches"),
}


def declared(way, more):
    return {"name": way, "requests": {"request": f"POST /{way}", "times": 2}, **more}


@pytest.mark.parametrize(
    "way", [pytest.param(way, marks=[pytest.mark.slow] * (way != "retry")) for way in VERDICTS]
)
def test_a_declared_race_has_its_verdict(pytester, monkeypatch, way):
    monkeypatch.setattr("tempfile.tempdir", str(pytester.path))
    more, words = VERDICTS[way]
    write(pytester.path, **SHOP, races=[declared(way, more)])
    run = pytester.inline_run("-p", "no:django", "-p", "no:asyncio")
    _, call, teardown = run.getreports("pytest_runtest_logreport")
    assert re.search(words, call.longreprtext) if words else call.passed, call.longreprtext
    assert teardown.passed


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"env": {"PORT": "{port}", "DB": "{database_url}"}}, "api is not given to the service"),
        ({"api": {"routes": {"/charges": {}}}}, "must be a method and a path"),
        ({"api": {"routes": {"GET /a": {}, "get /a": {}}}}, "same as an earlier route"),
        ({"api": {"routes": {"GET /a": {"json": "{cal}"}}}}, "did you mean {call}"),
        ({"api": {"routes": {"GET /a": {"status": 99}}}}, "from 200 to 599"),
        ({"api": {"idempotency_key": "Idempotency-Key"}}, "where the key stands"),
        (
            {"races": [declared("a", {"expect": {"calls": {"POST /charge": 1}}})]},
            "did you mean POST /charges",
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, changes, words):
    with pytest.raises(PublishraceError, match=re.escape(words)):
        read_service(read_table(write(tmp_path, **SHOP | changes)))


def test_the_table_in_the_manual_is_valid(tmp_path):
    [example] = re.findall(r"(?s)```toml\n(.*?)```", PAGE.read_text())
    config = read_service(
        read_table(write(tmp_path, **SHOP | tomllib.loads(example)["tool"]["publishrace"]))
    )
    assert config.races[0].calls == [("POST /v1/charges", [1])]
