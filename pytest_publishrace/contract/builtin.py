"""The reference publishers as targets. Also the model for writing one's own."""

from pytest_publishrace.contract.target import (
    ACCEPTED,
    FAILED,
    IN_PROGRESS,
    SLUG_TAKEN,
    WAIT,
    Answer,
    Settings,
    Status,
)
from pytest_publishrace.reference import (
    Config,
    LegacyPublisher,
    Publisher,
    PublishFailed,
    PublishInProgress,
    SlugTaken,
    publish_from_agent,
    publish_from_workspace,
)
from pytest_publishrace.reference.deployments import Deployment
from pytest_publishrace.reference.publisher import FAILURE_SUBJECT


class Reference:
    publisher_class = Publisher
    publisher: Publisher
    uses_timeout = True
    failure_subject = FAILURE_SUBJECT

    def start(self, settings: Settings) -> None:
        wanted = {name: value for name, value in vars(settings).items() if name != "redis_url"}
        self.publisher = self.publisher_class(Config(**wanted))
        self.publisher.migrate()

    def stop(self) -> None:
        if hasattr(self, "publisher"):
            self.publisher.close()

    def create_project(self, name: str, owner_email: str) -> int:
        return self.publisher.deployments.create_project(name, owner_email)

    def publish(self, project: int, slug: str) -> Answer:
        try:
            return Answer(ACCEPTED, self.publisher.publish(project, slug))
        except PublishInProgress as running:
            return Answer(IN_PROGRESS, running.deployment_id)
        except SlugTaken as taken:
            return Answer(SLUG_TAKEN, detail=str(taken))
        except PublishFailed as failure:
            return Answer(FAILED, failure.deployment_id, str(failure))

    def status(self, project: int) -> Status:
        return _shown(self.publisher.deployments.get(project))

    def clean_up(self) -> None:
        self.publisher.deployments.clean_up()

    def publish_as_workspace(self, project: int, slug: str) -> Status:
        return _shown(publish_from_workspace(self.publisher, project, slug, poll_interval=0.02))

    def publish_as_agent(self, project: int, slug: str) -> Answer:
        result = publish_from_agent(self.publisher, project, slug)
        outcomes = {"published": ACCEPTED, "wait": WAIT, "error": FAILED}
        return Answer(outcomes[result.status], detail=result.text)


class Legacy(Reference):
    publisher_class = LegacyPublisher


def _shown(row: Deployment | None) -> Status:
    return Status(row.status == "building", row.live, row.error, row.id) if row else Status()
