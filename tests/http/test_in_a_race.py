"""Calls and webhooks as steps."""

import itertools
import threading
import time
import uuid
from collections import Counter

import httpx
import psycopg
import pytest

from fixtures.corpus import API_RACES
from pytest_publishrace import PublishraceError, RaceFound
from pytest_publishrace.http import FakeApi
from pytest_publishrace.orchestrator import Routes


def found(call, *args, **kwargs):
    with pytest.raises(RaceFound) as caught:
        call(*args, **kwargs)
    assert caught.type is RaceFound, caught.value
    return caught.value


@pytest.mark.parametrize("lock", ["", " FOR UPDATE"], ids=["racy", "fixed"])
def test_one_refund(race, race_db, fake_api, http, lock):
    race_db.execute("CREATE TABLE orders AS SELECT 'paid' AS state")
    refunds = fake_api.post("/v1/refunds").respond(201, json={"id": "re_1"})

    def refund():
        with psycopg.connect(race_db.dsn) as conn:
            if conn.execute("SELECT state FROM orders" + lock).fetchone() == ("paid",):
                http.post(f"{fake_api.url}/v1/refunds", json={"order": 1}).raise_for_status()
                conn.execute("UPDATE orders SET state = 'refunded'")

    def check(run):
        assert refunds.call_count == 1

    if lock:
        assert race.explore([refund] * 2, check=check).complete
    else:
        assert "api: POST /v1/refunds" in str(found(race.explore, [refund] * 2, check=check))
        assert "got a call: POST /v1/refunds" in str(found(race.explore, [refund] * 2))
        found(race.burst, [refund] * 2, check=check, rounds=2)


@pytest.mark.parametrize("name", API_RACES)
def test_a_race_of_the_corpus_is_found_and_replays(name, race, race_db, fake_api):
    with API_RACES[name].Racy(race_db.dsn, race_db.execute, fake_api) as case:
        first = found(race.explore, **case.arguments(), faults=case.faults)
        assert found(race.replay, first.schedule, **case.arguments()).schedule == first.schedule
        if not case.needs_check:
            found(race.explore, case.actors())


@pytest.mark.parametrize("name", API_RACES)
def test_a_fix_of_the_corpus_is_cleared(name, race, race_db, fake_api):
    with API_RACES[name].Fixed(race_db.dsn, race_db.execute, fake_api) as case:
        assert race.explore(**case.arguments(), faults=case.faults).complete
        assert race.explore(case.actors()).complete


def test_each_run_starts_from_the_same_calls_replies_and_state(race, fake_api, http):
    seen = fake_api.state["seen"] = {"paths": [], "counts": Counter()}
    numbers = fake_api.get("/n").mock(side_effect=map(httpx.Response, itertools.count(200)))

    @fake_api.post(path__regex=r"/things/\w+")
    def make(request):
        seen["paths"].append(request.url.path)
        seen["counts"]["made"] += 1
        return httpx.Response(201)

    def work():
        http.post(f"{fake_api.url}/things/{uuid.uuid4().hex}")
        return http.get(f"{fake_api.url}/n").status_code

    def check(run):
        assert sorted(run.results) == [201, 202]
        assert len(seen["paths"]) == seen["counts"]["made"] == numbers.call_count == 3

    assert work() == 200
    assert race.explore([work] * 2, check=check).complete
    assert (fake_api.calls.call_count, work()) == (2, 201)


def test_state_that_cannot_be_put_back_is_refused(race, fake_api):
    fake_api.state["ids"] = itertools.count()
    with pytest.raises(PublishraceError, match="holds a count"):
        race.explore([bool] * 2)


def test_an_unmatched_request_ends_the_race(race, fake_api, http):
    with pytest.raises(PublishraceError, match="POST /typo: no route matches"):
        race.explore([lambda: http.post(f"{fake_api.url}/typo")] * 2, check=lambda run: True)


def test_an_error_status_has_no_effect_and_needs_format_2(race, fake_api, http):
    charges = fake_api.post("/charges")
    actors = [lambda: http.post(f"{fake_api.url}/charges").status_code] * 2

    def check(run):
        assert charges.call_count == 2

    failure = found(race.explore, actors, check, faults="error_status")
    assert failure.schedule.startswith("v2.2.")
    assert sorted(found(race.replay, failure.schedule, actors, check).run.results) == [200, 503]


def test_an_error_status_strikes_a_deploy_and_a_poll(race, orchestrator, http):
    orchestrator.routes, ends = Routes(poll="GET /{id}"), set()

    def deploy():
        created = http.post(orchestrator.url, json={"app": "shop"})
        polled = created.is_success and http.get(f"{orchestrator.url}/1").status_code
        return created.status_code, polled

    race.explore([deploy], lambda run: ends.add(run.results[0]), faults="error_status")
    assert ends == {(202, 200), (202, 503), (503, False)}


@pytest.fixture
def pay(race_db, fake_api, http):
    """Makes an actor whose call to the provider causes a webhook to `handler`."""
    race_db.execute("CREATE TABLE orders AS SELECT false AS known, false AS paid, 0 AS credits")

    def pay(handler, url=fake_api.url, **options):
        @fake_api.post("/pay")
        def reply(request):
            fake_api.send_webhook(handler, **options)
            return httpx.Response(201)

        return lambda: http.post(f"{url}/pay").status_code

    return pay


@pytest.mark.parametrize("way", ["function", "coroutine", "url", "mounted"])
def test_a_webhook_arrives_at_every_later_point(race, fake_api, pay, sql, way):
    orders = set()

    def handler(*_):
        sql("UPDATE orders SET paid = true")
        return httpx.Response(200)

    async def coroutine():
        handler()

    def checkout():
        call()
        sql("UPDATE orders SET known = true")
        sql("UPDATE orders SET credits = 1")

    def check(run):
        orders.add(tuple(step.sql.split()[3] for step in run.steps if step.kind == "sql"))
        assert len(fake_api.webhooks) == 1

    with FakeApi() as app, fake_api.mount("https://pay.example.test"):
        app.post("/hook").mock(side_effect=handler)
        to = {"url": f"{app.url}/hook", "coroutine": coroutine}.get(way, handler)
        call = pay(to, "https://pay.example.test" if way == "mounted" else fake_api.url)
        assert race.explore([checkout], check).complete
    assert {order.index("paid") for order in orders} == {0, 1, 2}


@pytest.mark.parametrize("pause", [0.02, pytest.param(2, marks=pytest.mark.slow)])
def test_a_handler_that_pauses_is_ordered_or_the_verdict_says_so(race, race_db, pay, sql, pause):
    call = pay(lambda: (time.sleep(pause), sql("UPDATE orders SET paid = known")))
    actors = [lambda: (call(), sql("UPDATE orders SET known = true"))]

    def check(run):
        return race_db.execute("SELECT paid FROM orders").fetchone()

    found(race.explore, actors, check)
    if pause > 1:
        report = race.explore(actors, check, budget=30, timeout=1)  # less than the pause
        assert "went on after its run" in str(report.assumptions[0])


def test_a_handler_may_wait_for_its_callers_mutex(race, race_db, pay, sql):
    mutex = threading.Lock()

    def handler():
        with mutex:
            sql("UPDATE orders SET paid = known")

    def checkout():
        with mutex:
            call()
            sql("UPDATE orders SET known = true")

    def check(run):
        return race_db.execute("SELECT paid FROM orders").fetchone()

    call = pay(handler)
    assert race.explore([checkout], check).complete


def test_a_webhook_may_be_handled_before_the_reply(race, pay):
    events = []
    call = pay(lambda: events.append("webhook"))
    actors = [lambda: events.append(call())]
    failure = found(race.explore, actors, lambda run: events[0] == 201, reset=events.clear)
    assert [step.text for step in failure.run.steps][1:] == [
        "api: webhook lambda()",
        "(gets the reply)",
    ]


@pytest.mark.parametrize("guard", ["none", "read", "update"])
def test_a_webhook_that_comes_twice(race, race_db, pay, sql, guard):
    def handler():
        if guard != "read" or not sql("SELECT FROM orders WHERE paid").rowcount:
            where = " WHERE NOT paid" * (guard == "update")
            sql(f"UPDATE orders SET paid = true, credits = credits + 1{where}")

    def check(run):
        assert race_db.execute("SELECT credits FROM orders").fetchone() == (1,)

    actors = [pay(handler)]
    if guard == "update":
        assert race.explore(actors, check, faults="duplicate_webhook").complete
    else:
        failure = found(race.explore, actors, check, faults="duplicate_webhook")
        assert "this webhook comes twice" in str(
            found(race.replay, failure.schedule, actors, check)
        )


@pytest.mark.parametrize("retry", [False, True])
def test_a_refused_webhook_fails_unless_it_is_retried(race, race_db, pay, sql, retry):
    def handler():
        known = sql("UPDATE orders SET paid = true WHERE known").rowcount
        return httpx.Response(200 if known else 404)

    call = pay(handler, retry=retry)
    actors = [lambda: (call(), sql("UPDATE orders SET known = true"))]

    def check(run):
        return race_db.execute("SELECT paid FROM orders").fetchone()

    if retry:
        assert race.explore(actors, check).complete
    else:
        assert "was answered 404" in str(found(race.explore, actors, check))


def test_a_webhook_outlives_a_crash_and_a_lost_reply(race, race_db, fake_api, pay, sql):
    call, faults = pay(lambda: sql("UPDATE orders SET paid = true")), set()

    def check(run):
        faults.add(run.fault and run.fault.kind)
        assert race_db.execute("SELECT paid FROM orders").fetchone() == (fake_api.calls.called,)

    actors = [lambda: (call(), sql("UPDATE orders SET known = true"))]
    assert race.explore(actors, check, faults=["crash", "lost_reply"]).complete
    assert faults == {None, "crash", "lost_reply"}


def test_two_webhooks_of_one_call_may_come_in_either_order(race, fake_api, http):
    events = fake_api.state["events"] = []

    @fake_api.post("/")
    def reply(request):
        fake_api.send_webhook(lambda: events.append("created"))
        fake_api.send_webhook(lambda: events.append("paid"))
        return httpx.Response(201)

    found(race.explore, [lambda: http.post(fake_api.url)], lambda run: events[-1] == "paid")


def test_the_webhooks_of_two_actors_race_each_other(race, race_db, pay, sql):
    def handler():
        (credits,) = sql("SELECT credits FROM orders").fetchone()
        sql(f"UPDATE orders SET credits = {credits + 1}")

    def check(run):
        assert race_db.execute("SELECT credits FROM orders").fetchone() == (2,)

    found(race.explore, [pay(handler)] * 2, check)
    found(race.burst, [pay(handler)] * 2, check, rounds=4)


def test_a_deploys_schedule_from_the_first_release_replays(race, race_db, orchestrator, http):
    race_db.execute("CREATE TABLE t AS SELECT false AS b")

    def publish():
        with psycopg.connect(race_db.dsn, autocommit=True) as conn:
            if conn.execute("UPDATE t SET b=true WHERE NOT b").rowcount:
                try:
                    http.post(orchestrator.url, json={"app": "a"})
                except httpx.HTTPError:
                    http.post(orchestrator.url, json={"app": "a"})

    stored = "v1.2.a4b2Raa2.ac56"
    again = found(race.replay, stored, [publish] * 2, lambda _: len(orchestrator.deploys) == 1)
    assert again.schedule == stored
