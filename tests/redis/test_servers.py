"""Where the server comes from, and what is left of it afterwards."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import closing, contextmanager
from datetime import timedelta

import psutil
import pytest
import redis

from pytest_publishrace import PublishraceError
from pytest_publishrace.engine.services import Services
from pytest_publishrace.redis.handle import RaceRedis
from pytest_publishrace.redis.servers import Servers
from tests.redis.helpers import found
from tests.servers.engine import can_run, output, running_engine
from tests.servers.helpers import short_folder, wait_until


@contextmanager
def opened():
    with (
        closing(Servers()) as servers,
        RaceRedis(servers, Services()) as handle,
        redis.Redis.from_url(handle.url, decode_responses=True) as kv,
    ):
        yield handle, kv


@pytest.fixture
def users(monkeypatch):
    """Somebody's server, with data in all its databases but 5 and 9. Gives a client for each."""
    with closing(Servers()) as servers, servers.keyspace() as keyspace:
        url = f"unix://:{keyspace.address.password}@{keyspace.address.host}"

        def ask(database, *words):
            with redis.Redis.from_url(url, db=database, decode_responses=True) as client:
                return client.execute_command(*words)

        taken = set(range(16)) - {5, 9}
        for database in taken:
            ask(database, "SET", "n", "theirs", "EX", 500)
        monkeypatch.setenv("PUBLISHRACE_REDIS_URL", url)
        yield ask
        assert all(ask(n, "GET", "n") == "theirs" and ask(n, "TTL", "n") > 400 for n in taken)


def test_a_users_data_outlasts_flushes_time_and_races(users, race, request):
    with (
        closing(Servers()) as servers,
        RaceRedis(servers, request.getfixturevalue("_publishrace_services")) as handle,
        redis.Redis.from_url(f"{handle.url}/1") as kv,
    ):
        assert kv.get("n") is None
        kv.register_script("redis.call('set', 'undeclared', 1)")()
        assert kv.flushall()
        assert kv.dbsize() == 0
        kv.set("left", 1)
        handle.advance(timedelta(days=1))
        found(race.explore, [lambda: kv.set("n", int(kv.get("n") or 0) + 1)] * 2)
    assert users(5, "DBSIZE") == users(9, "DBSIZE") == 0


def test_what_could_reach_a_users_data_is_refused(users):
    with opened() as (_, kv):
        for words in [
            ("SWAPDB", 0, 1),
            ("COPY", "a", "n", "DB", 1, "REPLACE"),
            ("CONFIG", "SET", "maxmemory", 1),
            ("EVAL", "redis.call('SELECT', 1) redis.call('del', 'n')", 0),
        ]:
            with pytest.raises(redis.ResponseError, match="not the test's"):
                kv.execute_command(*words)
        with pytest.raises(redis.ResponseError):
            kv.pipeline().flushall().execute()


def test_runs_get_a_database_each_until_none_is_left(users):
    with opened() as (_, one), opened() as (_, other):
        one.set("a", 1)
        assert other.get("a") is None
        with pytest.raises(PublishraceError, match="empty and unused"), opened():
            pass


def test_a_key_that_a_stranger_adds_is_left_alone(users):
    with opened() as (handle, kv):
        kv.set("ours", 1)
        place = 5 if users(5, "DBSIZE") else 9
        users(place, "SET", "late", 1)
        with pytest.raises(PublishraceError, match="wrote 'late'"):
            handle.advance(timedelta(1))
        for change in kv.flushdb, lambda: kv.delete("late"):
            with pytest.raises(redis.ResponseError, match="wrote 'late'"):
                change()
    assert users(place, "KEYS", "*") == ["late"]


@pytest.mark.parametrize("url", ["localhost:6379", "redis://:hunter/2@host", "redis://"])
def test_a_bad_url_is_named_and_not_shown(monkeypatch, url):
    monkeypatch.setenv("PUBLISHRACE_REDIS_URL", url)
    with pytest.raises(PublishraceError, match="redis-url must look like") as caught:
        Servers()
    assert "hunter" not in str(caught.value)


def test_the_next_test_finds_the_server_empty():
    with closing(Servers()) as servers:
        for _ in range(2):
            with RaceRedis(servers, Services()) as handle:
                assert handle.execute("INCR", "n") == 1


def test_a_killed_run_leaves_no_server(monkeypatch):
    code = """if True:
        from pytest_publishrace.redis.servers import Servers
        with (servers := Servers()).keyspace() as keyspace:
            print(keyspace.control.call("INFO", "server").decode(), "ready", flush=True)
            input()
    """
    with short_folder("/tmp") as folder:
        monkeypatch.setenv("PUBLISHRACE_DATADIR", str(folder))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", code], **pipes) as run:
            pid = next(int(line[11:]) for line in run.stdout if line.startswith("process_id:"))
            server = psutil.Process(pid)
            run.send_signal(signal.SIGKILL)
        wait_until(lambda: not os.listdir(folder))
        assert not server.is_running() or server.status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
@pytest.mark.skipif(not can_run(), reason="needs root, podman, runc and slirp4netns")
def test_a_container_serves_on_loopback(monkeypatch, tmp_path):
    from pytest_publishrace.postgres.servers.binaries import find_binaries

    program, image = shutil.which("redis-server"), "localhost/redis-for-tests:1"
    with tarfile.open(tmp_path / "image.tar", "w", dereference=True) as tar:
        for path in {program, *re.findall(r"(/\S+) \(0x", output("ldd", program))}:
            tar.add(path)
    with running_engine(find_binaries("").folder) as engine:
        engine.podman("import", f'--change=ENTRYPOINT ["{program}"]', tmp_path / "image.tar", image)
        for name, text in {**engine.environment, "PUBLISHRACE_REDIS_IMAGE": image}.items():
            monkeypatch.setenv(name, text)
        with opened() as (_, kv):
            assert kv.incr("n") == 1
            (container,) = engine.containers()
            assert " 127.0.0.1:" in container
        assert not engine.containers()
