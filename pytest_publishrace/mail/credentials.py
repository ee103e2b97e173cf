"""Secrets come from the environment, and go to no log and no child process."""

import os
import re

PASSWORD = "PUBLISHRACE_MAIL_PASSWORD"
TOKEN = "PUBLISHRACE_MAIL_TOKEN"
POOL_DSN = "PUBLISHRACE_MAIL_POOL_DSN"


def secret(name: str) -> str | None:
    # An environment file saved on Windows leaves a carriage return behind.
    return os.environ.get(name, "").strip("\r\n") or None


def login_of(user: str) -> tuple[str | None, str | None]:
    """The password and the token. A user's own variables come before the common ones."""
    suffix = "_" + re.sub(r"[^A-Z0-9]", "_", user.upper())
    own = secret(PASSWORD + suffix), secret(TOKEN + suffix)
    return own if any(own) else (secret(PASSWORD), secret(TOKEN))


def environment_without_secrets() -> dict[str, str]:
    hidden = PASSWORD, TOKEN, POOL_DSN
    return {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
