import pytest
import redis


@pytest.fixture
def kv(race_redis):
    with redis.Redis.from_url(race_redis.url, decode_responses=True) as client:
        yield client
