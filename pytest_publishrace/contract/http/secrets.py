"""Keeps passwords and tokens, and terminal control codes, out of what is shown."""

import json
import re
from collections.abc import Mapping

from pytest_publishrace.postgres.passwords import conceal, scrub

MASK = "***"
_SHORTEST = 6  # Masking "test" or "true" wherever it occurs would ruin the log.
_SECRET_NAME = re.compile(r"secret|token|pass|key|auth|cookie|credential|session|jwt", re.I)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)[^\s/@]+(?=@)")
_JSON_FIELD = re.compile(r'("[\w-]{0,40}(?:secret|token|password|key)"\s*:\s*")[^"]+', re.I)
_JWT = re.compile(r"\beyJ[\w-]+\.[\w.-]+")
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Secrets:
    def __init__(self) -> None:
        self._known: set[str] = set()

    def add(self, value: object) -> None:
        text = str(value)
        if len(text) >= _SHORTEST:
            # `scrub` also serves the timeline, but takes a short one only for a password.
            conceal(text)
            self._known.add(json.dumps(text)[1:-1])

    def add_named(self, values: Mapping[str, object]) -> None:
        """Remember the values whose names say that they are secret."""
        for name, value in values.items():
            if _SECRET_NAME.search(name):
                self.add(value)
                self.add(re.sub(r"(?i)^(bearer|basic|token) +", "", str(value)))

    def hide(self, text: str) -> str:
        text = _JWT.sub(MASK, scrub(_CONTROL.sub("", text)))
        for secret in sorted(self._known.copy(), key=len, reverse=True):
            text = text.replace(secret, MASK)
        return _JSON_FIELD.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}", text))
