"""Outside a race, a client cannot tell the proxy from the server."""

import socket
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import redis

from pytest_publishrace import PublishraceError
from pytest_publishrace.redis.servers import Servers

SCRIPT = [
    *("SET a 1", "GET a", "LPUSH a 1", "NOSUCH x", "GET", "HSET h f 1", "HGETALL h"),
    *("ZADD z 1.5 m", "BZPOPMIN z 0", "BLPOP none 0.01", "BLPOP a 0", "BLPOP l soon"),
    *("RPUSH l 1 2", "BLMOVE l m LEFT RIGHT 0", "BLMPOP 0 2 none l LEFT"),
    *("XADD s 1-1 f 1", "XREAD BLOCK 0 STREAMS s 0", "XREAD BLOCK 5 STREAMS s $"),
    *("WATCH a", "INCR a", "MULTI", "GET a", "EXEC", "MULTI", "BLPOP none 0", "INCR a", "EXEC"),
    *("MULTI", "GET", "EXEC", "EXEC", "SELECT 2", "GET a", "SELECT 99", "EVAL return{1,'a'} 0"),
    *("SUBSCRIBE x y", "PING", "PSUBSCRIBE p*", "UNSUBSCRIBE x", "RESET", "GET a"),
]


def packed(line):
    words = line.encode().split()
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


def transcript(sock, password, protocol):
    lines = [f"AUTH {password}", f"HELLO {protocol}", "ECHO begin", *SCRIPT, "QUIT"]
    with sock:
        sock.settimeout(5)
        sock.sendall(b"".join(map(packed, lines)))
        return b"".join(iter(lambda: sock.recv(4096), b"")).partition(b"begin")[2]


def connect(race_redis):
    return socket.create_connection(("127.0.0.1", urlsplit(race_redis.url).port), 5)


@pytest.mark.parametrize("protocol", [2, 3])
def test_the_bytes_are_the_servers(race_redis, protocol):
    with closing(Servers()) as servers, servers.keyspace() as direct:
        sock = socket.socket(socket.AF_UNIX)
        sock.connect(direct.address.host)
        expected = transcript(sock, direct.address.password, protocol)
    assert b"psubscribe" in expected
    password = urlsplit(race_redis.url).password
    assert transcript(connect(race_redis), password, protocol) == expected


def test_a_client_needs_the_password(race_redis):
    port = urlsplit(race_redis.url).port
    for password in None, "wrong":
        with redis.Redis("127.0.0.1", port, password=password, retry=None) as kv:  # noqa: SIM117
            with pytest.raises(redis.AuthenticationError):
                kv.set("a", 1)
    assert race_redis.execute("DBSIZE") == 0
    assert urlsplit(race_redis.url).password not in repr(race_redis.url)


@pytest.mark.parametrize("garbage", [b"GET a\r\n", b"*1\r\n:1\r\n", b"*0\r\n", b"*1\r\n*0\r\n"])
def test_garbage_ends_only_its_own_connection(race_redis, kv, garbage):
    with connect(race_redis) as sock:
        sock.sendall(garbage)
        assert sock.recv(200).startswith(b"-ERR Protocol error")
    assert kv.ping()


def test_large_values_and_long_pipelines_pass(kv):
    kv.set("big", "x" * 5_000_000)
    assert len(kv.get("big")) == 5_000_000
    pipe = kv.pipeline(transaction=False)
    for _ in range(1000):
        pipe.incr("n")
    assert pipe.execute() == list(range(1, 1001))


def test_a_waiter_that_has_left_takes_no_job(race_redis, kv):
    with connect(race_redis) as sock:
        sock.sendall(packed(f"AUTH {urlsplit(race_redis.url).password}") + packed("BLPOP jobs 0"))
        assert sock.recv(5) == b"+OK\r\n"
    kv.ping()
    kv.rpush("jobs", 1)
    assert kv.llen("jobs") == 1


def test_a_subscriber_hears_that_a_key_has_expired(kv):
    kv.config_set("notify-keyspace-events", "Ex")
    with kv.pubsub() as subscriber:
        subscriber.subscribe("__keyevent@0__:expired")
        subscriber.get_message(timeout=5)
        kv.set("a", 1, px=1)
        assert subscriber.get_message(timeout=5)["data"] == "a"
    kv.config_set("notify-keyspace-events", "")


@pytest.mark.parametrize("words", [("BLPOP", "a", 0), ("SELECT", 1), ("NOSUCH",)])
def test_the_side_door_says_what_it_cannot_do(race_redis, words):
    with pytest.raises(PublishraceError, match=words[0]):
        race_redis.execute(*words)
