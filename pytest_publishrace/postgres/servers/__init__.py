"""Finding, starting and removing a server, and the databases on it."""
