import secrets
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest
from psycopg.conninfo import make_conninfo

from pytest_publishrace.mail import Mailpit
from tests.mail import programs
from tests.mail.letters import post


def started(program):
    with ExitStack() as stack:
        try:
            yield stack.enter_context(program)
        except programs.Missing as missing:
            pytest.skip(str(missing))


@pytest.fixture(scope="session")
def dovecot():
    yield from started(programs.dovecot())


@pytest.fixture(scope="session")
def mailpit():
    yield from started(programs.mailpit())


@pytest.fixture
def inbox():
    return f"checks{secrets.token_hex(4)}@example.test"


@pytest.fixture(params=["smtp", "imap", "mailpit"])
def place(request, inbox):
    """Each kind of source, with `deliver(raw, recipient)` to get mail into it."""
    if request.param == "smtp":
        source = request.getfixturevalue("mail_server")
        deliver = partial(post, source)
    elif request.param == "mailpit":
        program = request.getfixturevalue("mailpit")
        source, deliver = Mailpit(program.url), partial(post, program)
    else:
        program = request.getfixturevalue("dovecot")
        source = program.source(inbox)

        def deliver(raw, recipient):
            program.put(inbox, f"Delivered-To: {recipient}\r\n".encode() + raw)

    with source:
        yield SimpleNamespace(source=source, deliver=deliver)


@pytest.fixture
def pool_dsn(_publishrace_address):
    return make_conninfo(**_publishrace_address.keywords())
