"""Keeps passwords and tokens out of what is shown."""

import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus

MASK = "***"
_UNMISTAKABLE = 12
_SHORTEST_TOKEN = 6  # Masking "test" or "true" wherever it occurs would ruin a log.
_SECRET_NAME = re.compile(r"secret|token|pass|key|auth|cookie|credential|session|jwt", re.I)
_SHAPES = [
    re.compile(r"()\beyJ[\w-]+\.[\w.-]+"),
    re.compile(r"(://[^\s:/@]*:)[^\s/@]+(?=@)"),
    re.compile(r'("[\w-]{0,40}(?:secret|token|password|key)"\s*:\s*")[^"]+', re.I),
]
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_patterns: dict[str, re.Pattern[str]] = {}
_tokens: set[str] = set()


class SecretUrl(str):
    """pytest prints the arguments of every frame in a traceback."""

    def __repr__(self) -> str:
        login, _, place = self.rpartition("@")
        return repr(f"{login.rpartition(':')[0]}:***@{place}")


def conceal(password: str) -> None:
    """From now on `scrub` removes this password."""
    if not password or password in _patterns:
        return
    spelled = "|".join(map(re.escape, _spellings([password])))
    if len(password) >= _UNMISTAKABLE:
        pattern = f"()(?:{spelled})"
    else:
        # Blanking every "postgres" would garble the report and give the password away.
        pattern = rf"""((?i:password)\W{{1,24}}?|:(?=(?:{spelled})@))(?:{spelled})(?!\w)"""
    _patterns[password] = re.compile(pattern)


def conceal_token(value: object) -> None:
    """A secret of the application's. `scrub_output` removes even a short one anywhere."""
    if len(text := str(value)) >= _SHORTEST_TOKEN:
        conceal(text)
        _tokens.update([text] * (len(text) < _UNMISTAKABLE))


def conceal_named(values: Mapping[str, object]) -> None:
    """Conceal the values whose names say that they are secret."""
    for name, value in values.items():
        if _SECRET_NAME.search(name):
            conceal_token(value)
            conceal_token(re.sub(r"(?i)^(bearer|basic|token) +", "", str(value)))


def scrub(text: str) -> str:
    for _, pattern in sorted(_patterns.copy().items(), key=lambda known: -len(known[0])):
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def scrub_output(text: str) -> str:
    """For what an application wrote. Also drops control codes, and what looks like a secret."""
    text = hide(scrub(_CONTROL.sub("", text)), _tokens.copy())
    for shape in _SHAPES:
        text = shape.sub(rf"\1{MASK}", text)
    return text


def hide(text: str, secrets: Iterable[str]) -> str:
    """Remove these secrets wherever they stand."""
    for spelling in _spellings(secrets):
        text = text.replace(spelling, MASK)
    return text


def _spellings(secrets: Iterable[str]) -> list[str]:
    """As URLs, connection strings, JSON and Python write them, the longest first."""
    forms = set()
    for secret in filter(None, secrets):
        raw = secret.encode(errors="replace")
        forms |= {secret, quote(raw, safe=""), quote(raw), quote_plus(raw)}
        forms |= {re.sub(r"([\\'])", r"\\\1", secret), json.dumps(secret)[1:-1]}
    return sorted(forms | {repr(form)[1:-1] for form in forms}, key=len, reverse=True)
