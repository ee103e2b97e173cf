"""Celery's and RQ's own workers, each in a process of its own."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
import redis

from pytest_publishrace.processes import Process
from tests.redis.helpers import found
from tests.servers.helpers import wait_until

pytestmark = pytest.mark.slow


@contextmanager
def celery_queue(url):
    from celery import Celery

    with Celery(broker=url) as app:
        command = ["celery", "-A", "tests.redis.shop", "worker", "--concurrency=1"]
        yield command, lambda order: app.send_task("confirm", [order])


@contextmanager
def rq_queue(url):
    from rq import Queue

    with redis.Redis.from_url(url) as connection:
        queue = Queue(connection=connection)
        command = ["rq.cli", "worker", "--url", url]
        yield command, lambda order: queue.enqueue("tests.redis.shop.confirm", order)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("open_queue", [celery_queue, rq_queue])
def test_a_job_sent_before_the_commit(race, race_db, race_redis, open_queue, fixed):
    race_db.execute("CREATE TABLE orders (id int, confirmed bool DEFAULT false)")
    race_db.execute("INSERT INTO orders VALUES (0)")

    def is_confirmed(order):
        return race_db.execute("SELECT confirmed FROM orders WHERE id = %s", [order]).fetchone()[0]

    def order():
        with psycopg.connect(race_db.dsn) as conn:
            conn.execute("INSERT INTO orders VALUES (1)")
            if fixed:
                conn.commit()
            send(1)

    def count():
        with psycopg.connect(race_db.dsn, autocommit=True) as conn:
            conn.execute("SELECT count(*) FROM orders")

    def check(run):
        assert is_confirmed(1)

    env = {**os.environ, "DATABASE_URL": race_db.dsn, "REDIS_URL": race_redis.url}
    with open_queue(race_redis.url) as (command, send):
        worker = Process([sys.executable, "-m", *command], env, cwd=Path(__file__).parents[2])
        try:
            send(0)
            wait_until(lambda: is_confirmed(0))
            if fixed:
                assert race.explore([order, count], check).complete
            else:
                assert "UPDATE orders" in str(found(race.explore, [order], check))
        finally:
            worker.kill_family()
