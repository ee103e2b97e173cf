"""What a user can set about the server."""

from typing import TYPE_CHECKING, NamedTuple

from pytest_publishrace import options
from pytest_publishrace.errors import PublishraceError

if TYPE_CHECKING:
    import pytest

SOURCES = ("auto", "local", "container")


class Settings(NamedTuple):
    """Each field is an option."""

    dsn: str = ""
    postgres: str = "auto"
    bindir: str = ""
    datadir: str = ""
    image: str = "postgres:17-alpine"
    conf: str = ""

    def __repr__(self) -> str:
        return f"Settings{tuple(self._replace(dsn=self.dsn and '***'))}"

    @classmethod
    def read(cls, config: "pytest.Config | None" = None) -> "Settings":
        found = {}
        for name in cls._fields:
            if (option := options.read(name, config)).text:
                found[name] = str(option.path) if name.endswith("dir") else option.text
        return cls(**found).checked()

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
