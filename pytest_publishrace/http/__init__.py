"""A fake of any HTTP API, and the server that the fake orchestrator shares with it."""

from pytest_publishrace.http.api import FakeApi
from pytest_publishrace.http.webhooks import Webhook

__all__ = ["FakeApi", "Webhook"]
