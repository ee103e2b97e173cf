import json
import random
import secrets
import time
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID, uuid4

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from pytest_publishrace.engine.serial.difference import difference, outcome_of
from pytest_publishrace.engine.service import TableChanges
from tests.snapshot.dump import as_superuser


def table(*added, removed=(), **references):
    def text(rows):
        return [{k: v if v is None else str(v) for k, v in row.items()} for row in rows]

    return TableChanges(text(removed), text(added), ["id"], ["id"], references)


def same(one, *serial):
    return difference(one, dict(enumerate(serial))) is None


@dataclass
class Receipt:
    id: object
    at: datetime
    owner: str


class Plain:
    def __init__(self, order_id):
        self.order_id, self.me = order_id, self


class Slotted:
    __slots__ = ("_id", "unset")

    def __init__(self, value):
        self._id = value


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


WRAPPERS = {
    "bare": lambda n: n,
    "tuple": lambda n: ("ok", n, object()),
    "named tuple": namedtuple("Row", "id"),
    "dict": lambda n: {"data": [{"orderId": n, "at": time.time()}]},
    "keys": lambda n: {n: "mine"},
    "set": lambda n: {n},
    "dataclass": lambda n: Receipt(n, datetime.now(UTC), "x"),
    "object": Plain,
    "slots": Slotted,
    "orm": lambda n: Order(id=n),
    "text": lambda n: f"made /orders/{n} at {datetime.now(UTC).isoformat()}",
    "json": lambda n: json.dumps({"id": str(n)}).encode(),
    "error": lambda n: LookupError(f"order {n} is taken\nby process {random.random()}"),
    "response": lambda n: httpx.Response(
        201, json={"id": str(n)}, headers={"location": f"/orders/{n}", "x-trace": str(uuid4())}
    ),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("draw", [iter(range(1, 999)).__next__, uuid4], ids=["serial", "uuid"])
def test_ids_are_ignored_but_not_what_they_point_to(wrap, draw):
    def run(a_gets, b_gets):
        ids = {"a": draw(), "b": draw()}
        orders = table(*({"id": n, "owner": owner} for owner, n in ids.items()))
        return outcome_of({"A": wrap(ids[a_gets]), "B": wrap(ids[b_gets])}, {"orders": orders})

    assert same(run("a", "b"), run("a", "b"))
    assert not same(run("b", "a"), run("a", "b"))
    assert not same(run("a", "a"), run("a", "b"))


def test_a_counter_that_looks_like_an_id_is_still_compared():
    def run(total, a, b):
        counters = table({"id": 1, "total": total}, removed=[{"id": 1, "total": 0}])
        return outcome_of({"A": a, "B": b}, {"logs": table({"id": 1}, {"id": 2}), "c": counters})

    serial = run(2, 1, 2), run(2, 2, 1)
    assert not same(run(1, 1, 2), *serial)
    assert not same(run(2, 1, 1), *serial)
    for name in "count", "logs":
        assert not same(run(2, {name: 1}, None), run(2, {name: 2}, None))


def test_counters_may_go_one_way_while_ids_go_the_other():
    def run(first, second, counts):
        rows = table({"id": first, "owner": "a"}, {"id": second, "owner": "b"})
        return outcome_of({"A": (first, counts[0]), "B": (second, counts[1])}, {"t": rows})

    assert same(run(2, 1, (1, 2)), run(1, 2, (1, 2)), run(2, 1, (2, 1)))


def test_a_reference_to_an_old_row_is_compared():
    seats = [uuid4(), uuid4()]

    def run(seat, user):
        row = {"id": uuid4(), "seat": seats[seat], "user": user}
        return outcome_of({}, {"bookings": table(row, user=["users", "id"])})

    assert same(run(0, 1), run(0, 1), run(0, 1))
    assert not same(run(1, 1), run(0, 1), run(0, 1))
    assert not same(run(0, 2), run(0, 1), run(0, 1))


@settings(derandomize=True, deadline=None)
@given(
    parents=st.lists(st.integers(0, 4), min_size=5, max_size=5), ids=st.permutations(range(1, 9))
)
def test_any_renumbering_is_the_same_and_any_relinking_is_not(parents, ids):
    def run(parents, ids, names="abcde"):
        rows = [{"id": ids[n], "up": ids[up], "name": names[n]} for n, up in enumerate(parents)]
        return outcome_of({}, {"t": table(*rows, up=["t", "id"])})

    plain = range(1, 6)
    assert same(run(parents, ids), run(parents, plain))
    assert same(run(parents, ids, "aaaaa"), run(parents, plain, "aaaaa"))
    assert not same(run([(parents[0] + 1) % 5, *parents[1:]], ids), run(parents, plain))


def test_times_that_move_are_ignored_but_not_their_absence():
    def run(*times):
        old = [{"id": 1, "at": "2020-01-01 00:00:00+00"}][: len(times)]
        return outcome_of({}, {"t": table(*({"id": 1, "at": t} for t in times), removed=old)})

    one, other, third = (run(f"2031-01-01 10:00:0{second}+00") for second in ("0.5", "7", "9"))
    assert difference(third, {"A": one}, {"A": other}) is None
    assert "stored 2031-01-01 10:00:09+00 in t.at" in difference(third, {"A": one}, {"A": one})
    assert difference(run(None), {"A": one}, {"A": other})


@pytest.mark.parametrize("token", [secrets.token_urlsafe, secrets.token_hex, lambda: uuid4().hex])
def test_what_differs_between_two_serial_runs_is_masked(token):
    def run(*, shared=True, status="ok", count=2):
        first = token()
        results = {
            name: {"key": f"{status}: {key}", "took": random.random(), "count": count}
            for name, key in [("A", first), ("B", first if shared else token())]
        }
        return outcome_of(results, {"keys": table({"key": first, "pin": random.randrange(10**7)})})

    serial, repeats = {"A, then B": run()}, {"A, then B": run()}
    assert difference(run(), serial) is not None
    assert difference(run(), serial, repeats) is None
    for wrong in run(shared=False), run(status="failed"), run(count=1):
        assert difference(wrong, serial, repeats) is not None


def test_a_secret_with_punctuation_and_a_link_with_an_id():
    def run(order, password, token, page="pay"):
        link = f"/{page}/orders/{order}?token={token * 16}"
        return outcome_of({"A": (password, link)}, {"orders": table({"id": order})})

    serial, repeats = {"A": run(1, "x!y#zzzzz", "a")}, {"A": run(1, "(qq)*rrrr%", "b")}
    assert difference(run(2, "@@abc&def", "c"), serial, repeats) is None
    assert difference(run(2, "@@abc&def", "c", "refund"), serial, repeats) is not None


def test_calls_are_counted_and_twins_may_swap():
    deploy, mail = ("orchestrator", "deploy"), ("mail", "send")
    assert same(outcome_of({}, {}, [deploy, mail]), outcome_of({}, {}, [mail, deploy]))
    assert not same(outcome_of({}, {}, [deploy, deploy]), outcome_of({}, {}, [deploy]))
    for twins in [], [["A", "B"]]:
        one, other = (
            outcome_of({"A": won, "B": not won}, {}, twins=twins) for won in (True, False)
        )
        assert same(one, other) == bool(twins)


@pytest.mark.parametrize(
    ("one", "other"),
    [(1, "1"), (1, True), (None, "None"), ([1, 2], [2, 1]), (KeyError("x"), ValueError("x"))],
)
def test_different_results_differ(one, other):
    assert not same(outcome_of({"A": one}, {}), outcome_of({"A": other}, {}))


@as_superuser
def test_a_lost_update_on_real_tables(app, take):
    app.execute("""
        CREATE TABLE accounts (id serial PRIMARY KEY, balance int, at timestamptz);
        CREATE TABLE payments (id serial PRIMARY KEY, ref uuid, account int REFERENCES accounts);
        CREATE TABLE events (id uuid PRIMARY KEY, payment int REFERENCES payments, body jsonb);
        INSERT INTO accounts (balance) VALUES (0)""")
    snapshot = take()

    def run(balance, skipped_ids=0):
        app.execute("SELECT nextval('payments_id_seq') FROM generate_series(1, %s)", [skipped_ids])
        app.execute("UPDATE accounts SET balance = %s, at = now()", [balance])
        results = {}
        for name in "AB":
            results[name] = app.execute("""
                WITH p AS (INSERT INTO payments VALUES (DEFAULT, gen_random_uuid(), 1) RETURNING *)
                INSERT INTO events SELECT gen_random_uuid(), id,
                    jsonb_build_object('payment_id', id, 'ref', ref, 'at', now())
                FROM p RETURNING id, payment""").fetchone()
        assert isinstance(results["A"][0], UUID)
        outcome = outcome_of(results, snapshot.changes())
        snapshot.restore()
        return outcome

    serial = {"A, then B": run(2)}
    assert difference(run(2, skipped_ids=5), serial, {"A, then B": run(2)}) is None
    assert difference(run(1), serial).splitlines() == [
        "No serial order of the actors ends this way. The nearest is: A, then B",
        "  Only in that order:",
        "    accounts gained the row (id=1, balance=2, at=<time>)",
        "  Only in this run:",
        "    accounts gained the row (id=1, balance=1, at=<time>)",
    ]
