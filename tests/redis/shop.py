"""A task for Celery and for RQ. The workers import this."""

import os

import psycopg
from celery import Celery

app = Celery("shop", broker=os.environ.get("REDIS_URL"))


def confirm(order):
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as conn:
        conn.execute("UPDATE orders SET confirmed = true WHERE id = %s", [order])


app.task(confirm, name="confirm")
