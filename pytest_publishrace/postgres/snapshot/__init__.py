"""Puts a database back as it was, in place, while the application stays connected."""

from pytest_publishrace.postgres.snapshot.restore import Snapshot

__all__ = ["Snapshot"]
