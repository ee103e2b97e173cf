"""Options, fixtures and hooks, one module for each layer."""
