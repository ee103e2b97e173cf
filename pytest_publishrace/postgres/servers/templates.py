"""Runs a user's migrations into a template, and carries over what a copy of it lacks."""

import asyncio
import inspect
import traceback
from collections.abc import Callable

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import scrub
from pytest_publishrace.postgres.address import Address
from pytest_publishrace.postgres.servers.admin import Admin

Migrate = Callable[[str], object]

# CREATE DATABASE copies neither ALTER DATABASE ... SET nor GRANT ... ON DATABASE. A list such as
# search_path is stored ready quoted, so only FROM CURRENT gives it back unchanged.
_NOT_COPIED = """
WITH template AS (SELECT * FROM pg_database WHERE datname = {0}),
settings AS (
    SELECT split_part(line, '=', 1) AS name, substr(line, strpos(line, '=') + 1) AS value,
        CASE setrole WHEN 0 THEN 'ALTER' ELSE format('ALTER ROLE %s IN', setrole::regrole) END
            || format(' DATABASE %I SET %I', {1}, split_part(line, '=', 1)) AS start
    FROM template JOIN pg_db_role_setting ON setdatabase = oid, unnest(setconfig) line)
SELECT 1, CASE WHEN name ~ '^(search_path|temp_tablespaces|.*_preload_libraries)$'
    THEN format('SELECT set_config(%L, %L, true); %s FROM CURRENT', name, value, start)
    ELSE format('%s = %L', start, value) END FROM settings
UNION ALL SELECT 2, format('REVOKE ALL ON DATABASE %I FROM PUBLIC', {1})
    FROM template WHERE datacl IS NOT NULL
UNION ALL SELECT 3, format('GRANT %s ON DATABASE %I TO %s %s', privilege_type, {1},
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
    FROM template, aclexplode(datacl)
UNION ALL SELECT 4, format('ALTER DATABASE %I OWNER TO %s', {1}, datdba::regrole)
    FROM template WHERE pg_get_userbyid(datdba) <> current_user
ORDER BY 1"""


def run_migrations(migrate: Migrate, address: Address) -> None:
    from pytest_publishrace.postgres.database import RaceDb

    # Through the proxy, as the application goes: not every tool can use a Unix socket.
    with RaceDb(address) as database:
        try:
            if inspect.iscoroutine(outcome := migrate(database.dsn)):
                asyncio.run(outcome)
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and not error.code:
                return  # a command's main() that went well
            # As text, because pytest would print the DSN among the frames' arguments.
            story = scrub("".join(traceback.format_exception(error)))
            raise PublishraceError(f"The migrations failed.\n{story}") from None


def carry_over(admin: Admin, template: str, copy: str) -> None:
    if statements := admin.run(_NOT_COPIED, template, copy):
        admin.run(";".join(statement for _, statement in statements))
