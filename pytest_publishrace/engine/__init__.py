"""Runs actors in every order. It knows services only through `service.py`."""
