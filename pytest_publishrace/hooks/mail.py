"""Options and fixtures."""
