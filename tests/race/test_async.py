import asyncio
from contextlib import closing

import asyncpg
import pytest

from pytest_publishrace import RaceFound


@pytest.mark.asyncio
async def test_actors_and_check_run_on_the_tests_loop(race, race_db, counter):
    loop = asyncio.get_running_loop()
    async with asyncpg.create_pool(race_db.dsn, min_size=3, max_size=3) as pool:

        async def add():
            assert asyncio.get_running_loop() is loop
            n = await pool.fetchval("TABLE counter")
            await pool.execute("UPDATE counter SET n = $1", n + 1)

        async def check(run):
            assert await pool.fetchval("TABLE counter") == 2

        with pytest.raises(RaceFound, match=r"test_async\.py"):
            await race.explore([add] * 2, check=check)
        with pytest.raises(RaceFound):
            await race.burst([add] * 2, check=check, rounds=4)


@pytest.mark.asyncio
async def test_a_race_handed_to_a_thread_still_uses_the_tests_loop(race, race_db, counter):
    async with asyncpg.create_pool(race_db.dsn, min_size=2) as pool:
        actors = [lambda: pool.execute("UPDATE counter SET n = n + 1")] * 2
        assert (await asyncio.to_thread(race.explore, actors, counter.check)).complete


def test_a_pool_on_another_loop_gets_advice(race, race_db, counter):
    async def open_pool():
        return await asyncpg.create_pool(race_db.dsn, min_size=2)

    with closing(asyncio.new_event_loop()) as loop:

        async def wait_on_the_other_loop():
            counter.run("TABLE counter")
            await loop.create_future()

        with pytest.raises(RaceFound, match=r"set `race\.loop`"):
            race.explore([wait_on_the_other_loop] * 2, check=counter.check)

        race.loop, pool = loop, loop.run_until_complete(open_pool())
        actors = [lambda: pool.execute("UPDATE counter SET n = n + 1")] * 2
        assert race.explore(actors, check=counter.check).complete
        loop.run_until_complete(pool.close())


def test_a_race_that_is_not_awaited_fails_the_test(pytester):
    pytester.makepyfile("""
        import asyncio

        def test_it(race):
            async def forget():
                race.explore([print, print])
            asyncio.run(forget())
    """)
    result = pytester.runpytest_subprocess("-p", "no:django")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*await race.explore*"])
