"""The keys of a `[tool.publishrace]` table that only the contract needs."""

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_publishrace.app.config import ServiceConfig
from pytest_publishrace.app.placeholders import names_in
from pytest_publishrace.app.programs import is_given_to_all
from pytest_publishrace.app.steps import Step, read_steps
from pytest_publishrace.app.table import Entry
from pytest_publishrace.app.variables import durations
from pytest_publishrace.contract.http.endpoints import (
    AGENT_OUTCOMES,
    PUBLISH_OUTCOMES,
    PublishEndpoint,
    StatusEndpoint,
    read_publish,
    read_status,
)
from pytest_publishrace.contract.rules import RULES


@dataclass(frozen=True, repr=False)
class Config:
    service: ServiceConfig
    clean_up: list[Step]
    create_project: list[Step]
    publish: PublishEndpoint
    status: StatusEndpoint
    agent: PublishEndpoint | None
    workspace: StatusEndpoint | None
    failure_subject: str | None
    skip: Mapping[int, str]


def read_config(table: Entry, service: ServiceConfig) -> Config:
    headers, known = table["headers"], set(service.known)
    # The order matters: each part may use what the ones before it have saved.
    clean_up = read_steps(table["clean_up"], set(known), headers, service.folder)
    known |= {"project", "owner_email"}
    create_project = read_steps(table["create_project"], known, headers, service.folder)
    known.add("slug")
    agent, workspace = table["publish_as_agent"], table["publish_as_workspace"]
    config = Config(
        service=service,
        clean_up=clean_up,
        create_project=create_project,
        publish=read_publish(table["publish"], known, headers, PUBLISH_OUTCOMES),
        status=read_status(table["status"], known, headers),
        agent=read_publish(agent, known, headers, AGENT_OUTCOMES) if agent.given else None,
        workspace=read_status(workspace, known, headers) if workspace.given else None,
        failure_subject=table["failure_subject"].optional(str),
        skip=_read_skips(table),
    )
    _check_wiring(table)
    return config


def _read_skips(table: Entry) -> dict[int, str]:
    skips = {}
    if "slug" not in names_in(table["publish"]):
        skips[5] = "`publish` does not send {slug}, so two projects cannot ask for the same one"
    if names_in(table).isdisjoint(durations("heartbeat", 0)):
        skips[8] = "the service is not given {heartbeat_s} or {heartbeat_ms}"
    for rule, reason in table["skip"].only([str(number) for number in RULES]).items():
        skips[int(rule)] = reason.required(str, example='"the reason"')
    return skips


def _check_wiring(table: Entry) -> None:
    """Left to its own settings, the service would deploy for real."""
    stored = names_in(table["migrate"], table["setup"])

    def is_told(*placeholders: str) -> bool:
        return not stored.isdisjoint(placeholders) or is_given_to_all(table, {*placeholders})

    if not is_told("orchestrator_url", "orchestrator_port"):
        raise table["env"].error(
            "does not give the service the fake orchestrator; "
            'add ORCHESTRATOR_URL = "{orchestrator_url}" under the name that it reads'
        )
    if table["failure_subject"].given and not is_told("smtp_port"):
        raise table["failure_subject"].error(
            "needs the service to send its mail to the test's server; "
            "give it {smtp_host} and {smtp_port} in env"
        )
