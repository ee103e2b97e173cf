"""The publisher from before the fix. Do not copy it."""

from contextlib import AbstractContextManager, nullcontext

from psycopg.errors import UniqueViolation

from pytest_publishrace.reference.deployments import Claim, Deployments
from pytest_publishrace.reference.errors import SlugTaken
from pytest_publishrace.reference.publisher import Publisher


class LegacyDeployments(Deployments):
    # Meant for builds left by a crashed process. It cannot tell them from running ones.
    SUPERSEDE = """
        UPDATE deployments SET status = 'failed', error = 'superseded'
        WHERE project_id = %(project_id)s AND status = 'building'
    """
    INSERT = """
        INSERT INTO deployments (project_id, slug) VALUES (%(project_id)s, %(slug)s) RETURNING id
    """
    # Neither of the next two clears the last attempt's error.
    RESTART = "UPDATE deployments SET status = 'building', slug = %(slug)s WHERE id = %(id)s"
    SUCCEED = "UPDATE deployments SET status = 'done', live = true WHERE id = %(id)s RETURNING id"
    FAIL = """
        UPDATE deployments SET status = 'failed', error = %(error)s WHERE id = %(id)s
        RETURNING (SELECT owner_email FROM projects WHERE projects.id = project_id)
    """

    def claim(self, project_id: int, slug: str) -> Claim:
        self.run(self.SUPERSEDE, project_id=project_id)
        try:
            if existing := self.get(project_id):
                self.run(self.RESTART, id=existing.id, slug=slug)
                return Claim(existing.id, slug, token=0)
            return Claim(self.run(self.INSERT, project_id=project_id, slug=slug)[0], slug, token=0)
        except UniqueViolation:
            raise SlugTaken(slug) from None  # even if it was this project that took it

    def clean_up(self) -> None:
        """Without heartbeats there is no telling which builds are dead."""


class LegacyPublisher(Publisher):
    store = LegacyDeployments

    def heartbeat(self, claim: Claim) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()
