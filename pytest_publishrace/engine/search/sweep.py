"""Orders that are run whatever the model says: one actor is held, the others run, it goes on.

No service can see what actors share in memory. These runs can, and they put the
model to the test. No I/O.
"""

from collections import defaultdict
from collections.abc import Iterator

from pytest_publishrace.engine.search.model import LATE_REPLY, Choice, Event, Model, Plan, Status

OUTER_TURNS = 3


def sweep(model: Model) -> list[Plan]:
    """The serial orders must be in the model."""
    between_steps: list[Plan] = []
    after_starts: list[Plan] = []
    before_replies: list[Plan] = []
    for lane in model.enabled(model.start):
        alone = list(_alone(model, lane))
        for index in _distinct_gaps([event for event, _ in alone]):
            (event, switch), so_far = alone[index], [Choice(lane)] * index
            if switch.lane == lane:
                continue
            if LATE_REPLY in event.effect.faults and model.matters_to_others(lane, event.footprint):
                before_replies.append([*so_far, Choice(lane, LATE_REPLY), switch])
            if event.status is not Status.READY:
                continue
            (between_steps if index else after_starts).append([*so_far, Choice(lane), switch])
    return between_steps + after_starts + before_replies


def _alone(model: Model, lane: int) -> Iterator[tuple[Event, Choice]]:
    """Each step that the lane takes when it goes first, and who is next in line after it."""
    state = model.start
    while event := model.find(state, Choice(lane)):
        state = model.after(state, lane, event)
        others = [other for other in model.enabled(state) if other != lane]
        yield event, Choice(min(others, key=lambda other: other < lane, default=lane))
        if event.status is not Status.READY:
            return


def _distinct_gaps(events: list[Event]) -> list[int]:
    """The code between two statements is the same on each turn of a loop: keep the outer turns."""
    signatures = [event.effect.signature for event in events]
    gaps: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for index in range(len(events)):
        gaps[tuple(signatures[max(index - 1, 0) : index + 2])].append(index)
    outer = (same[:OUTER_TURNS] + same[-OUTER_TURNS:] for same in gaps.values())
    return sorted({index for indexes in outer for index in indexes})
