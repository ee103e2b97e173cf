"""How the replies of the publish and status endpoints are read. No I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

from pytest_publishrace.app.replies import (
    Condition,
    Place,
    Reply,
    read_condition,
    read_place,
    text_of,
)
from pytest_publishrace.app.steps import REQUEST_KEYS, Request, read_request
from pytest_publishrace.app.table import Entry
from pytest_publishrace.contract.target import (
    ACCEPTED,
    FAILED,
    IN_PROGRESS,
    SLUG_TAKEN,
    WAIT,
    Answer,
    Status,
)
from pytest_publishrace.errors import PublishraceError

Told_co = TypeVar("Told_co", covariant=True)


class Endpoint(Protocol[Told_co]):
    @property
    def request(self) -> Request: ...

    def read(self, reply: Reply) -> Told_co: ...


@dataclass(frozen=True)
class Outcome:
    name: str
    condition: Condition
    deployment_id: Place | None


@dataclass(frozen=True)
class PublishEndpoint:
    key: str
    request: Request
    outcomes: list[Outcome]

    def read(self, reply: Reply) -> Answer:
        matched = [outcome for outcome in self.outcomes if outcome.condition.holds(reply)]
        names = list(dict.fromkeys(outcome.name for outcome in matched))
        if not names:
            # A server error is the service's failure; any other reply may be the table's.
            raise (AssertionError if reply.parts["status"] >= 500 else reply.refusal)(
                f"{reply.summary}\nThis matches no outcome in [{self.key}]. "
                "If the service is right to answer so, add the reply to one of them."
            )
        if len(names) > 1:
            raise PublishraceError(
                f"{reply.summary}\nThis matches {' and '.join(names)} in [{self.key}]. "
                "Add a condition that tells them apart."
            )
        place = matched[0].deployment_id
        return Answer(names[0], place and place.read(reply), reply.summary)


@dataclass(frozen=True)
class StatusEndpoint:
    key: str
    request: Request
    unpublished: Condition
    building: Condition
    live: Condition
    error: Place
    deployment_id: Place | None

    @property
    def places(self) -> list[Place]:
        places = [*self.building.places, *self.live.places, self.error, self.deployment_id]
        return [place for place in places if place]

    def read(self, reply: Reply) -> Status:
        if self.unpublished.holds(reply):
            return Status()

        if reply.parts["status"] not in range(200, 300):
            raise reply.refusal(
                f"{reply.summary}\n[{self.key}] needs a 2xx reply. If this one means "
                f'"not published yet", add unpublished = {{ status = {reply.parts["status"]} }}'
            )
        error = self.error.read(reply)
        shown = None if error is None or error is False else text_of(error)
        building, live = self.building.holds(reply), self.live.holds(reply)
        return Status(building, live, shown, self.deployment_id and self.deployment_id.read(reply))


PUBLISH_OUTCOMES = {
    ACCEPTED: '{ status = 202, deployment_id = "body.id" }',
    IN_PROGRESS: '{ status = 409, body.code = "busy", deployment_id = "body.id" }',
    SLUG_TAKEN: '{ status = 409, body.code = "taken" }',
    FAILED: "{ status = 502 }",
}
AGENT_OUTCOMES = {**PUBLISH_OUTCOMES, WAIT: '{ body.next = "wait" }'}


def read_publish(
    entry: Entry, known: Collection[str], headers: Entry, examples: Mapping[str, str]
) -> PublishEndpoint:
    request = read_request(entry.only({*REQUEST_KEYS, *examples}), known, headers)
    entry[ACCEPTED].required(dict, list, example=examples[ACCEPTED])
    outcomes = []
    for name, example in examples.items():
        for one in entry[name].each():
            one.required(dict, example=example)
            outcomes.append(Outcome(name, read_condition(one, ["deployment_id"]), _id_in(one)))
    return PublishEndpoint(entry.key, request, outcomes)


def read_status(entry: Entry, known: Collection[str], headers: Entry) -> StatusEndpoint:
    entry.only({*REQUEST_KEYS, "unpublished", "building", "live", "error", "deployment_id"})
    request = read_request(entry, known, headers)
    entry["building"].required(dict, list, example='{ body.state = ["queued", "building"] }')
    entry["live"].required(dict, list, example="{ body.url = { present = true } }")
    entry["error"].required(str, dict, example='"body.error"')
    return StatusEndpoint(
        entry.key,
        request,
        unpublished=read_condition(entry["unpublished"]),
        building=read_condition(entry["building"]),
        live=read_condition(entry["live"]),
        error=read_place(entry["error"]),
        deployment_id=_id_in(entry),
    )


def _id_in(entry: Entry) -> Place | None:
    return read_place(entry["deployment_id"]) if entry["deployment_id"].given else None
