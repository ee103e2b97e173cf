"""One row for each project's deployment. The database decides who owns it."""

from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any, NoReturn

from psycopg.errors import UniqueViolation
from psycopg_pool import ConnectionPool

from pytest_publishrace.reference.errors import PublishInProgress, SlugTaken

SCHEMA = """
CREATE TABLE IF NOT EXISTS projects (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name        text NOT NULL,
    owner_email text NOT NULL
);
CREATE TABLE IF NOT EXISTS deployments (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project_id   bigint NOT NULL UNIQUE REFERENCES projects,
    slug         text NOT NULL UNIQUE,
    -- The status is the latest attempt's. An earlier release may be live whatever it says.
    status       text NOT NULL DEFAULT 'building' CHECK (status IN ('building', 'done', 'failed')),
    live         boolean NOT NULL DEFAULT false,
    error        text,
    token        bigint NOT NULL DEFAULT 1,
    heartbeat_at timestamptz NOT NULL DEFAULT now()
)
"""


@dataclass(frozen=True)
class Claim:
    """The right to build. `token` grows with each attempt, which fences off earlier owners."""

    id: int
    slug: str
    token: int


@dataclass(frozen=True)
class Deployment:
    id: int
    status: str
    live: bool
    error: str | None


class Deployments:
    """Each statement stands alone, so the pool's connections must be in autocommit."""

    # Of simultaneous callers, one changes the row. The others wait for its lock, test the WHERE
    # clause again on what it wrote, and get no row.
    CLAIM = """
        INSERT INTO deployments AS d (project_id, slug) VALUES (%(project_id)s, %(slug)s)
        ON CONFLICT (project_id) DO UPDATE
        SET status = 'building', slug = excluded.slug, error = NULL,
            token = d.token + 1, heartbeat_at = now()
        WHERE d.status <> 'building' OR d.heartbeat_at < now() - %(stale_after)s
        RETURNING id, slug, token
    """
    HOLDER = """
        SELECT id, project_id FROM deployments WHERE project_id = %(project_id)s OR slug = %(slug)s
        ORDER BY slug = %(slug)s DESC LIMIT 1
    """
    BEAT = """
        UPDATE deployments SET heartbeat_at = now()
        WHERE id = %(id)s AND token = %(token)s AND status = 'building' RETURNING id
    """
    SUCCEED = """
        UPDATE deployments SET status = 'done', live = true
        WHERE id = %(id)s AND token = %(token)s AND status = 'building' RETURNING id
    """
    FAIL = """
        UPDATE deployments SET status = 'failed', error = %(error)s
        WHERE id = %(id)s AND token = %(token)s AND status = 'building'
        RETURNING (SELECT owner_email FROM projects WHERE projects.id = project_id)
    """
    CLEAN_UP = """
        UPDATE deployments SET status = 'failed', error = 'the build was interrupted'
        WHERE status = 'building' AND heartbeat_at < now() - %(stale_after)s
    """

    def __init__(self, pool: ConnectionPool[Any], stale_after: timedelta) -> None:
        self.pool = pool
        self.stale_after = stale_after

    def create_project(self, name: str, owner_email: str) -> int:
        insert = "INSERT INTO projects (name, owner_email) VALUES (%(name)s, %(to)s) RETURNING id"
        return int(self.run(insert, name=name, to=owner_email)[0])

    def get(self, project_id: int) -> Deployment | None:
        select = "SELECT id, status, live, error FROM deployments WHERE project_id = %(id)s"
        row = self.run(select, id=project_id)
        return Deployment(*row) if row else None

    def claim(self, project_id: int, slug: str) -> Claim:
        try:
            row = self.run(self.CLAIM, project_id=project_id, slug=slug)
        except UniqueViolation:
            row = None  # of the slug's index, which a twin of this first publish can also cause
        return Claim(*row) if row else self.explain_loss(project_id, slug)

    def explain_loss(self, project_id: int, slug: str) -> NoReturn:
        holder = self.run(self.HOLDER, project_id=project_id, slug=slug)
        if holder and holder[1] == project_id:
            raise PublishInProgress(holder[0])
        raise SlugTaken(slug)

    def beat(self, claim: Claim) -> bool:
        """False if the claim has been lost."""
        return bool(self.run(self.BEAT, **asdict(claim)))

    def succeed(self, claim: Claim) -> bool:
        """False if the claim has been lost."""
        return bool(self.run(self.SUCCEED, **asdict(claim)))

    def fail(self, claim: Claim, error: str) -> str | None:
        """Return the address to tell, or None if the claim has been lost."""
        row = self.run(self.FAIL, **asdict(claim), error=error.replace("\0", ""))
        return str(row[0]) if row else None

    def clean_up(self) -> None:
        """Show dead builds as failed. A claim needs no such help: it takes over a dead row."""
        self.run(self.CLEAN_UP)

    def run(self, statement: str, **values: object) -> Any:
        """Return the first row, if any."""
        with self.pool.connection() as connection:
            cursor = connection.execute(statement, {"stale_after": self.stale_after, **values})
            return cursor.fetchone() if cursor.description else None
