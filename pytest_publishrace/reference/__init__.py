"""A publisher that keeps the contract, and the one from before the fix."""

from pytest_publishrace.reference.callers import publish_from_agent, publish_from_workspace
from pytest_publishrace.reference.errors import PublishFailed, PublishInProgress, SlugTaken
from pytest_publishrace.reference.legacy import LegacyPublisher
from pytest_publishrace.reference.publisher import Config, Publisher

__all__ = [
    "Config",
    "LegacyPublisher",
    "PublishFailed",
    "PublishInProgress",
    "Publisher",
    "SlugTaken",
    "publish_from_agent",
    "publish_from_workspace",
]
