"""Starts a user's service from a `[tool.publishrace]` table, and talks to it."""
