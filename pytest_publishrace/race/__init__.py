"""Actors, the barrier, the scheduler, the search and their reports."""
