"""Servers, databases, snapshots, the wire protocol and the proxy."""
