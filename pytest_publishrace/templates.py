"""Fills `{placeholders}`. `{{name}}` is the text `{name}`, and `${NAME}` is left to a shell."""

import re
from collections.abc import Callable, Mapping
from datetime import date, time
from typing import Any
from urllib.parse import quote

Values = Mapping[str, Any]

_NAME = r"[A-Za-z_][\w.-]*"
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|(?<!\$)\{{({_NAME})\}}")


def names(template: str) -> list[str]:
    return [name for _, name in _PLACEHOLDER.findall(template) if name]


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def fill(template: object, values: Values, escape: Callable[[str], str] = str) -> str:
    """A name that has no value stays as it stands, like all other braces."""

    def one(found: re.Match[str]) -> str:
        return escape(as_text(values[found[2]])) if found[2] in values else found[1] or found[0]

    return _PLACEHOLDER.sub(one, as_text(template))


def fill_url(template: str, values: Values) -> str:
    def escape(text: str) -> str:
        return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")

    return fill(template, values, escape)


def fill_json(template: Any, values: Values) -> Any:
    if isinstance(template, dict):
        return {key: fill_json(part, values) for key, part in template.items()}
    if isinstance(template, list):
        return [fill_json(part, values) for part in template]
    if not isinstance(template, str | date | time):
        return template
    # A placeholder on its own keeps its type, so a numeric id goes back as a number.
    whole = _PLACEHOLDER.fullmatch(as_text(template))
    return values[whole[2]] if whole and whole[2] in values else fill(template, values)


def as_pattern(template: str, value: str) -> str:
    """A regular expression with a group for each placeholder, which matches `value`."""
    pieces = enumerate(_PLACEHOLDER.split(template))  # text, an escape, a name, text, ...
    return "".join(f"(?P<{p}>{value})" if at % 3 == 2 else re.escape(p) for at, p in pieces if p)
