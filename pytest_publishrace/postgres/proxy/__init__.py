"""The wire protocol, and the proxy that can hold a statement, its commit or its reply."""
