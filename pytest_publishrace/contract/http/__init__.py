"""A target made from a `[tool.publishrace]` table: any service that speaks HTTP."""

from pytest_publishrace.contract.http.target import load_target

__all__ = ["load_target"]
