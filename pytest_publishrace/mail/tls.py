"""Certificates and host names are always verified."""

import ssl
from os import PathLike

from pytest_publishrace.errors import PublishraceError

CaFile = str | PathLike[str] | None


def verifying_context(ca_file: CaFile) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise PublishraceError(f"cannot read certificates from {ca_file}: {error}") from None
