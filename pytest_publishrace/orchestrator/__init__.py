"""A fake of the service that builds and releases apps."""

from pytest_publishrace.orchestrator.deploy import Deploy
from pytest_publishrace.orchestrator.fake import Orchestrator
from pytest_publishrace.orchestrator.routes import Reply, Routes

__all__ = ["Deploy", "Orchestrator", "Reply", "Routes"]
