"""The timeline's layout, on runs that are made up."""

import re
import struct
from unittest.mock import Mock

import pytest

from pytest_publishrace.engine.table import cell_of, table
from pytest_publishrace.engine.timeline import Run, Step
from pytest_publishrace.postgres.operations import Statement
from pytest_publishrace.postgres.passwords import new_password
from pytest_publishrace.postgres.proxy import wire
from pytest_publishrace.postgres.proxy.requests import Prepared, Request


def step(actor, sql, tag=b"SELECT 0", **more):
    request = Request(statement=Prepared(sql.encode()), tags=[tag], **more)
    statement = Statement(Mock(), Mock(), request)
    statement.wrote = request.changed_rows
    return Step(actor, statement)


def text_of(*steps, names="AB", **more):
    return table(Run(list(names), steps=list(steps)), **more)


@pytest.mark.parametrize("width", [68, 108, 150])
@pytest.mark.parametrize("count", [2, 3, 4, 8])
def test_each_actor_has_its_own_column_within_the_width(count, width):
    names = [f"a worker with a rather long name, number {n}" for n in range(count)]
    steps = [step(name, f"SELECT {n} " + "FROM somewhere " * 9) for n, name in enumerate(names)]
    text = text_of(*steps, names=names, width=width)
    starts = [line.index("SELECT") for line in text.splitlines() if "SELECT" in line]
    assert starts == sorted(set(starts))
    assert len(starts) == count
    assert all(f"number {n}" in text for n in range(count))
    assert max(map(len, text.splitlines())) <= width


@pytest.mark.parametrize("column", ['"shop_order"."field_{}"', "coalesce(field_{}, 0)"])
def test_a_long_statement_keeps_its_end(column):
    columns = ", ".join(map(column.format, range(80)))
    text = text_of(step("A", f"SELECT {columns} FROM shop_order WHERE id = 7 FOR UPDATE"))
    assert "FROM shop_order WHERE id = 7 FOR UPDATE" in " ".join(text.replace("|", "").split())
    assert len(text.splitlines()) <= 12


@pytest.mark.parametrize(
    ("rest", "shown"),
    [
        ("""WHERE "orders"."a" = '"x"."y"'""", """"f0", ... FROM "orders" WHERE "a" = '"x"."y"'"""),
        ('JOIN "users" ON "users"."id" = "orders"."a"', '"users"."id" = "orders"."a"'),
    ],
)
def test_the_name_of_the_only_table_is_dropped(rest, shown):
    columns = ", ".join(f'"orders"."f{n}"' for n in range(20))
    text = text_of(step("A", f'SELECT {columns} FROM "orders" {rest}'))
    assert shown in " ".join(text.replace("|", "").split())


def test_a_fold_counts_its_steps_and_writes():
    steps = [step("A", "UPDATE t SET n = 1", b"UPDATE 1")] * 200 + [step("B", "SELECT 1")]
    text = text_of(*steps)
    assert re.findall(r"^ *(\d+) \|", text, re.M) == ["1", "199", "200", "201"]
    assert "... 197 steps with 197 writes ..." in text


def test_wide_characters_keep_the_bars_in_line():
    for line in text_of(step("A", f"SELECT '{'界' * 70}'")).splitlines():
        if "|" in line:
            assert line.rindex("|") + line.count("界") == 56


def test_a_password_is_hidden_before_it_is_wrapped():
    assert "***" in text_of(step("A", f"SELECT '{'x' * 30}{new_password()}'"))


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([b"7", None, b"a\x1bb"], r"1 row: (7, NULL, a\x1bb)"),
        ([b"7", b"x" * 300, b"8"], "1 row: (7, ...)"),
        ([b"\0\0\0\7"], "1 row"),
        ([b""], "1 row"),
    ],
)
def test_the_first_row_is_shown_as_far_as_it_is_known(values, shown):
    fields = (struct.pack("!i", -1 if v is None else len(v)) + (v or b"") for v in values)
    row = wire.message(b"D", struct.pack("!H", len(values)) + b"".join(fields))
    read = step("A", "SELECT", b"SELECT 1", simple=True, rows=1, first_row=row[:200])
    assert cell_of(read).outcome == shown
