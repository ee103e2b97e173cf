"""A fake of the service that builds and releases apps."""

from pytest_publishrace.orchestrator.routes import Reply, Routes

__all__ = ["Reply", "Routes"]
