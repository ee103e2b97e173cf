"""Migrations that load their kept result."""

import time
from contextlib import contextmanager
from dataclasses import replace

import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.postgres.servers import binaries as finding
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.reuse import Reuse
from tests.servers.helpers import query, value
from tests.servers.test_databases import migration

SCHEMA = "CREATE TABLE t (id serial, note text); INSERT INTO t (note) VALUES (E'é\\n\\\\.')"


class Project:
    def __init__(self, folder):
        self.schema, self.kept = folder / "schema.sql", folder / "kept"
        self.schema.write_text(SCHEMA)
        self.calls, self.notes = [], []

    def facts(self):
        return "the same"

    @contextmanager
    def reading(self):
        yield {self.schema}

    def reuse(self, server, **changes):
        migrate, now = migration(self.schema.read_text(), self.calls), time.time()
        plain = Reuse(
            migrate, server.client, self.kept, str(now), now, self, False, self.notes.append
        )
        return replace(plain, **changes)

    def migrates(self, server, **changes):
        """Whether a new pytest run has to. The database is right either way."""
        calls = len(self.calls)
        with server.database(self.reuse(server, **changes)) as address:
            query(address, "INSERT INTO t DEFAULT VALUES")
            assert query(address, "TABLE t") == [(1, "é\n\\."), (2, None)]
        return len(self.calls) > calls


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("size", [0, 30, -200])
def test_a_file_that_was_cut_short_is_made_again(size, project, server):
    assert project.migrates(server)
    project.kept.write_bytes(project.kept.read_bytes()[:size])
    assert [project.migrates(server), project.migrates(server)] == [True, False]


def test_a_file_that_was_edited_during_the_run_is_not_trusted(project, server):
    assert project.migrates(server, began=time.time() - 60, run="one")
    assert not project.migrates(server, run="one")
    assert project.migrates(server)
    assert "schema.sql changed in this run" in project.notes[0]


def test_afresh_is_once_for_all_workers(project, server):
    assert project.migrates(server)
    assert [project.migrates(server, afresh=True, run="one") for _ in "ab"] == [True, False]


def test_failed_migrations_leave_no_older_result_behind(project, server):
    assert project.migrates(server)
    with pytest.raises(PublishraceError, match="division by zero"):
        project.migrates(server, afresh=True, migrate=migration("SELECT 1/0"))
    assert project.migrates(server)


@pytest.mark.parametrize(
    "more",
    [
        "'ALTER DATABASE %I SET work_mem = 99'",
        "'GRANT TEMP ON DATABASE %I TO pg_monitor'",
        "'CREATE ROLE %I'",
    ],
)
def test_what_a_dump_would_lose_is_not_kept(more, project, server):
    project.schema.write_text(
        f"{SCHEMA}; DO $$BEGIN EXECUTE format({more}, current_database()); END$$"
    )
    assert [project.migrates(server, run="one") for _ in "ab"] == [True, True]
    assert "not kept: the migrations change roles" in project.notes[0]


def test_nothing_stays_on_a_given_server(project, given, binaries):
    query(given.address, "CREATE TABLE t AS SELECT 42 AS precious")
    template = replace(given.address, dbname="template1")
    query(template, "CREATE EXTENSION citext")
    try:
        for expected in True, False:
            with open_server(given.settings._replace(bindir=str(binaries.folder))) as server:
                assert project.migrates(server) == expected, project.notes
            assert not given.databases()
    finally:
        query(template, "DROP EXTENSION citext")
    assert value(given.address, "TABLE t") == 42


def test_without_pg_dump_the_migrations_run_and_the_cause_is_told(project, given, monkeypatch):
    monkeypatch.setattr(finding, "_candidates", list)
    monkeypatch.setenv("PATH", "")
    with open_server(given.settings) as server:
        assert [project.migrates(server), project.migrates(server)] == [True, True]
    assert "found no pg_dump" in project.notes[0]
