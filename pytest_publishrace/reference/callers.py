"""The two callers. Losing a race is no failure, and neither may show it as one."""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from pytest_publishrace.reference.deployments import Deployment
from pytest_publishrace.reference.errors import PublishFailed, PublishInProgress, SlugTaken
from pytest_publishrace.reference.publisher import Publisher


@dataclass(frozen=True)
class ToolResult:
    status: Literal["published", "wait", "error"]
    text: str


def publish_from_workspace(
    publisher: Publisher, project_id: int, slug: str, poll_interval: float = 1.0
) -> Deployment | None:
    """Return the deployment when its build has ended, whoever ran it."""
    with suppress(PublishInProgress, PublishFailed):
        publisher.publish(project_id, slug)
    deployments = publisher.deployments
    while (deployment := deployments.get(project_id)) and deployment.status == "building":
        time.sleep(poll_interval)
        deployments.clean_up()  # so that a dead owner ends the wait
    return deployment


def publish_from_agent(publisher: Publisher, project_id: int, slug: str) -> ToolResult:
    """An agent acts on an error, by retrying or renaming, so a loser is told to do nothing."""
    try:
        publisher.publish(project_id, slug)
    except PublishInProgress as running:
        return ToolResult(
            "wait",
            f"Deployment {running.deployment_id} is already being published. "
            "Wait for it to end. Do not publish again or rename the app.",
        )
    except (SlugTaken, PublishFailed) as error:
        return ToolResult("error", str(error))
    return ToolResult("published", f"{slug} is live.")
