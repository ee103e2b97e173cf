"""redis-py's lock and its asyncio client, Django's cache, and ioredis behind a table."""

from datetime import timedelta
from pathlib import Path

import pytest
import redis.asyncio
from django.core.cache.backends.redis import RedisCache

from pytest_publishrace.contract.http import load_target
from pytest_publishrace.contract.stage import QUIET, Stage
from tests.redis.helpers import found
from tests.service.conftest import node_folder  # noqa: F401
from tests.service.tables import ENV, SHOP, write


@pytest.mark.slow
def test_a_lock_that_is_waited_for_holds(race, kv):
    def add():
        with kv.lock("lock", timeout=30, sleep=0.01):
            kv.set("n", int(kv.get("n") or 0) + 1)

    def check(run):
        assert kv.get("n") == "2"

    assert race.explore([add] * 2, check).complete
    found(race.explore, [add] * 2, check, faults=["freeze"])


def test_djangos_cache(race, race_redis):
    cache = RedisCache(f"{race_redis.url}/1", {})

    def looks():
        return cache.get("sent") is None and not cache.set("sent", True)

    def check(run):
        assert sorted(run.results) == [False, True]

    found(race.explore, [looks] * 2, check)
    assert race.explore([lambda: cache.add("sent", True)] * 2, check).complete


def test_asyncio(race, race_redis):
    kv = redis.asyncio.Redis.from_url(race_redis.url)

    async def add():
        await kv.set("n", int(await kv.get("n") or 0) + 1)

    found(race.explore, [add] * 2)
    race.run(kv.aclose())


@pytest.mark.slow
def test_ioredis_in_a_tables_service(pytester, node_folder):  # noqa: F811
    once = {"sql": "SELECT count(*) FROM redemptions", "equals": 1}

    def declared(name, way, **more):
        requests = {"request": f"POST /{way}", "times": 2}
        return {"name": name, "requests": requests, "expect": once, **more}

    table = SHOP | {
        "start": ["node", str(Path(__file__).with_name("shop.js"))],
        "env": SHOP["env"]
        | {"REDIS_URL": "{redis_url}", "NODE_PATH": str(node_folder / "node_modules")},
        "setup": None,
        "races": [
            declared("racy", "looks"),
            declared("fixed", "takes"),
            declared("expires", "takes", faults=["freeze"]),
        ],
    }
    write(pytester.path, **table)
    run = pytester.inline_run("-p", "no:django", "-p", "no:asyncio")
    reports = run.getreports("pytest_runtest_logreport")
    said = {r.nodeid.partition("::")[2]: r.longreprtext for r in reports if r.when == "call"}
    assert said["racy"].startswith("Race found with 1 forced switch")
    assert said["fixed"] == ""
    assert "the fault 'freeze'" in said["expires"]


def test_the_contract_gives_its_service_a_redis(tmp_path, request):
    code = "import os, redis; redis.from_url(os.environ['REDIS_URL']).set('session', 1, ex=60)"
    login = {"command": ["{python}", "-c", code]}
    target = load_target(write(tmp_path, env=ENV | {"REDIS_URL": "{redis_url}"}, setup=login))
    with Stage(target, request.getfixturevalue("_publishrace_server")) as stage:
        stage.run_at(QUIET)
        with redis.from_url(stage.settings.redis_url) as kv:
            kv.set("claim", 1, ex=60)
            stage.age_keys(timedelta(hours=1))
            assert kv.keys() == [b"session"]
