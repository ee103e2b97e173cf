"""The wall time of everything else that users call. pytest runs this file too."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest
from psycopg_pool import ConnectionPool

from benchmarks.shards import timed_pytest
from pytest_publishrace import RaceFound
from pytest_publishrace.engine.table import table
from pytest_publishrace.engine.verdict import plural
from tests.mail import programs
from tests.mail.letters import sending

FIXTURES = Path(__file__).parents[1] / "fixtures"


def show(label, seconds, remark=""):
    print(f"{label:58}{seconds * 1e3:10,.1f} ms  {remark}", flush=True)


@contextmanager
def timed(label):
    remarks, began = [], time.perf_counter()
    yield remarks
    print()  # pytest has begun a line
    show(label, time.perf_counter() - began, "".join(map(str, remarks)))


@pytest.fixture
def pool(race_db):
    race_db.execute("CREATE TABLE stock (sold int); INSERT INTO stock VALUES (0)")
    with ConnectionPool(race_db.dsn, min_size=8, kwargs={"autocommit": True}) as pool:
        pool.wait()
        yield pool


def sell(pool, times=1):
    with pool.connection() as conn:
        for _ in range(times):
            conn.execute("UPDATE stock SET sold = sold + 1")


def test_django(race):
    from django.contrib.auth.models import Permission
    from django.test import Client
    from django.urls import path
    from shows import views
    from shows.models import Ticket

    def long_view(request):
        for number in range(96):  # the booking adds three statements and a commit
            Permission.objects.filter(pk=number).exists()
        return views.book(request, "premiere", fixed=True)

    def buy():
        return Client().post("/long", {"buyer": "web"}).status_code

    def one_ticket(run):
        assert Ticket.objects.count() == 1

    views.urlpatterns.append(path("long", long_view))
    with timed("explore two Django requests of 100 statements") as remarks:
        remarks.append(race.explore([buy] * 2, one_ticket))


def test_burst(race, race_db, pool):
    def all_sold(run):
        assert race_db.execute("SELECT sold FROM stock").fetchone() == (256,)

    with timed("burst of 256 actors on 8 connections, 10 rounds"):
        race.burst([lambda: sell(pool)] * 256, all_sold, rounds=10)


def test_advance(race_db):
    for tables, rows in (1, 10), (200, 100_000):
        for number in range(tables):
            race_db.execute(f"CREATE TABLE IF NOT EXISTS t{number} (at timestamptz DEFAULT now())")
            race_db.execute(
                f"INSERT INTO t{number} SELECT FROM generate_series(1, {rows // tables})"
            )
        with timed(f"advance, {rows:,} timestamps in {plural(tables, 'table')}"):
            race_db.advance(timedelta(minutes=10))


def test_reports(race, pool):
    def fail(run):
        raise AssertionError("to be reported")

    with pytest.raises(RaceFound) as found:
        race.explore([lambda: sell(pool, 50)] * 2, fail)
    with timed(f"text report of {len(found.value.run.steps)} steps"):
        table(found.value.run)
    raise found.value


def own_test(name, *arguments, **more):
    seconds, output = timed_pytest(f"{__file__}::test_{name}", "-s", *arguments, **more)
    return seconds, re.findall(r"(?m)^.* ms  .*", output)


def engine(folder):
    for name in "burst", "advance":
        print(*own_test(name)[1], sep="\n")


def django(folder):
    site = FIXTURES / "drivers" / "django_site"
    print(*own_test("django", "-o", "addopts=", "--ds=settings", PYTHONPATH=str(site))[1])


def reports(folder):
    sides = [], [f"--publishrace-html={folder}/report.html"]
    rounds = [[own_test("reports", *side, status=1) for side in sides] for _ in range(3)]
    (plain, lines), (paged, _) = map(min, zip(*rounds, strict=True))
    print(*lines)
    show("a pytest run with that failure and its HTML report", paged, f"{plain:.2f} s without")


def mail(folder):
    with programs.mailpit() as mailpit:
        sender = sending(mailpit.port, "Report")
        command = [Path(sys.executable).with_name("publishrace"), "mail", "check"]
        command += ["--mailpit", mailpit.url, "--alias", "inbox@example.test", *sender]
        times = []
        for _ in range(5):
            began = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            times.append(time.perf_counter() - began)
    show("publishrace mail check on Mailpit, with a Python sender", min(times))


def contract(label, target, folder):
    seconds, output = timed_pytest(f"--publishrace-target={target}", folder=folder)
    show(f"the whole contract on {label}", seconds, output.splitlines()[-1].partition(" in ")[0])


def reference(folder):
    contract("the reference", "reference", folder)


def node(folder):
    service = FIXTURES / "services" / "drizzle"
    if not (service / "node_modules").exists():
        subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=service, check=True)
    subprocess.run(["npm", "run", "--silent", "build"], cwd=service, check=True)
    contract("the Drizzle service", service / "publishrace.toml", folder)


def main():
    parts = {part.__name__: part for part in (engine, django, reports, mail, reference, node)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().only or parts:
            parts[name](folder)


if __name__ == "__main__":
    main()
