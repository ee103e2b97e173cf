"""The places where an application's work can run. `python -m` serves one in another process."""

import asyncio
import json
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psycopg
from psycopg_pool import ConnectionPool

from fixtures.corpus import RACES
from pytest_publishrace.engine.activity import Activity
from tests.verdicts import draws

HOMES = ["threads", "coroutines", "pool", "process"]
PAUSE = 0.01


def build(name, variant, dsn, execute, pause, reads, wait):
    """A case of the corpus, with a pause and added reads before each use of a connection."""

    class Pool(ConnectionPool):
        @contextmanager
        def connection(self):
            if pause:
                wait(PAUSE)
            with super().connection() as conn:
                for _ in range(reads):
                    conn.execute("SELECT count(*) FROM settings")
                yield conn

    class Varied(getattr(RACES.get(name, draws), variant)):
        @contextmanager
        def open_pool(self):
            with Pool(dsn, kwargs={"autocommit": self.autocommit}) as pool:
                pool.wait()
                yield pool

    return Varied(dsn, execute)


@contextmanager
def housed(home, race_db, name, variant, pause, reads):
    """Yields the case, its actors and its reset."""
    race_db.execute("CREATE TABLE settings ()")
    waits = {
        "coroutines": lambda seconds: asyncio.run(asyncio.sleep(seconds)),
        "threads": time.sleep,
    }
    wait = waits.get(home, threading.Event().wait)
    with ExitStack() as stack:
        enter = stack.enter_context
        case = enter(build(name, variant, race_db.dsn, race_db.execute, pause, reads, wait))
        works, reset = case.actors(), case.reset
        if home == "coroutines":
            works = {who: lambda w=work: asyncio.to_thread(w) for who, work in works.items()}
        elif home == "pool":
            pool = enter(ThreadPoolExecutor(4))
            works = {who: lambda w=work: pool.submit(w).result() for who, work in works.items()}
        elif home == "process":
            ask = enter(_served(race_db.dsn, name, variant, pause, reads))
            works, reset = {who: lambda who=who: ask(who) for who in works}, lambda: ask(None)
        yield case, works, reset


def slow_down(monkeypatch):
    """The engine loses the processor now and then, for longer than any pause."""
    draw = random.Random(1).random

    def late(look):
        return lambda *arguments: time.sleep(3 * PAUSE * (draw() < 0.05)) or look(*arguments)

    for name in "is_idle", "timers", "sender":
        monkeypatch.setattr(Activity, name, late(getattr(Activity, name)))


@contextmanager
def _served(*arguments):
    command = [sys.executable, "-m", __name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as server:
        try:
            print(json.dumps(arguments), file=server.stdin, flush=True)
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            with httpx.Client(trust_env=False, timeout=None) as client:
                yield lambda who: client.post(url, content=json.dumps(who)).json()
        finally:
            server.kill()


def _serve():
    dsn, name, variant, pause, reads = json.loads(input())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            who = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                answer = json.dumps(case.actors().get(who, case.reset)())
            except psycopg.Error as error:
                answer = f"not JSON: {error}"
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{answer}".encode())

    with build(name, variant, dsn, bool, pause, reads, threading.Event().wait) as case:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        print(server.server_port, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    _serve()
