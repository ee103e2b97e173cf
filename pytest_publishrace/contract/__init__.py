"""The publish contract: ready-made checks for a publish or deploy endpoint."""

from pytest_publishrace.contract.target import Answer, Settings, Status, Target

__all__ = ["Answer", "Settings", "Status", "Target"]
