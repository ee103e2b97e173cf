import asyncio
from datetime import date, timedelta
from decimal import Decimal

import asyncpg


def test_binary_parameters_read_as_sql(bench):
    sql = "SELECT $1::int, $2::text[], $3::interval, $4::bool, $5::bytea, $6::date, $7::numeric, "
    sql += "$8::jsonb, $9::text, $10::text"
    values = [7, ["a"], timedelta(hours=1), True, b"\0", date(2020, 1, 2), Decimal("1.5")]
    values += ['{"a": 1}', "it's", None]

    async def send():
        connection = await asyncpg.connect(bench.db.dsn)
        await connection.fetch(sql, *values)
        await connection.close()

    def check(run):
        [step] = [step for step in run.steps if step.sql == sql]
        assert step.params == [
            *("7", "'{a}'", "'1:00:00'", "true", "'\\x00'", "'2020-01-02'", "1.5"),
            *("'{\"a\": 1}'", "'it''s'", "NULL"),
        ]

    bench.race.explore([lambda: asyncio.run(send()), bench.look], check)
