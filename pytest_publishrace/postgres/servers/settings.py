"""What a user can set about the server."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from pytest_publishrace.errors import PublishraceError

if TYPE_CHECKING:
    import pytest

SOURCES = ("auto", "local", "container")


class Settings(NamedTuple):
    """Each field is also --publishrace-NAME, PUBLISHRACE_NAME and the ini key publishrace_NAME."""

    dsn: str = ""
    postgres: str = "auto"
    bindir: str = ""
    datadir: str = ""
    image: str = "postgres:17-alpine"
    conf: str = ""

    def __repr__(self) -> str:
        return f"Settings{tuple(self._replace(dsn=self.dsn and '***'))}"

    @classmethod
    def read(
        cls,
        option: Callable[[str], str | None] = lambda name: None,
        ini: Callable[[str], str | None] = lambda name: None,
    ) -> "Settings":
        """An option beats the environment, which beats the ini file."""
        found = {}
        for name in cls._fields:
            values = (option(name), os.environ.get(f"PUBLISHRACE_{name.upper()}"), ini(name))
            if given := [value.strip() for value in values if value and value.strip()]:
                found[name] = given[0]
        return cls(**found).checked()

    @classmethod
    def from_pytest(cls, config: "pytest.Config") -> "Settings":
        def ini(name: str) -> str:
            value: str = config.getini(f"publishrace_{name}")
            if name.endswith("dir") and value and not value.startswith("~") and config.inipath:
                return str(config.inipath.parent / value)
            return value

        return cls.read(lambda name: config.getoption(f"publishrace_{name}"), ini)

    def checked(self) -> "Settings":
        __tracebackhide__ = True
        if self.postgres not in SOURCES:
            raise PublishraceError(
                f"--publishrace-postgres must be one of {', '.join(SOURCES)}. "
                "A server's URL goes in --publishrace-dsn."
            )
        self.parameters()
        return self

    def parameters(self) -> dict[str, str]:
        """`conf` as server parameters."""
        parameters = {}
        for line in map(str.strip, self.conf.splitlines()):
            if not line or line.startswith("#"):
                continue
            name, equals, value = map(str.strip, line.partition("="))
            if not equals or not name.replace(".", "_").isidentifier():
                raise PublishraceError(f"--publishrace-conf needs name = value lines, not {line!r}")
            if value.startswith("'"):
                value = value[1:].rpartition("'")[0].replace("''", "'")
            else:
                value = value.partition("#")[0].strip()
            parameters[name.lower()] = value
        return parameters
