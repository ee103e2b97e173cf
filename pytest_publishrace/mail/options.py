"""The command line of `publishrace mail check`, and the lease that it describes."""

import argparse
import re
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NoReturn
from urllib.parse import unquote, urlsplit

from pytest_publishrace import mail
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.mail import credentials, hooks
from pytest_publishrace.mail.lease import REST, WINDOW, checked_address
from pytest_publishrace.mail.source import CLOCK_SKEW, Source

_EPILOG = f"""\
COMMAND gets PUBLISHRACE_MAIL_ADDRESS, PUBLISHRACE_MAIL_LABEL and PUBLISHRACE_MAIL_LEASE_ID.
--then gets those too, and on standard input the mail as JSON, with its links and codes.
Secrets: {credentials.PASSWORD} or {credentials.TOKEN}; {credentials.POOL_DSN}.
Exit status: 0 arrived, 1 missed, 2 could not run."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise PublishraceError(f"{message}; see publishrace mail check --help")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="publishrace mail",
        usage="%(prog)s check SOURCE MODE [options] -- COMMAND [ARGUMENT ...]",
        description="Take a lease, run a command that sends mail, and wait for that mail.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("verb", choices=["check"], metavar="check", help=argparse.SUPPRESS)
    source = parser.add_argument_group("source").add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--imap", metavar="URL", help="imaps://HOST[:PORT][/FOLDER]; imap:// for STARTTLS"
    )
    source.add_argument("--mailpit", metavar="URL", help="such as http://localhost:8025")
    mode = parser.add_argument_group("mode").add_mutually_exclusive_group(required=True)
    mode.add_argument("--alias", metavar="INBOX", help="a fresh alias of this address")
    mode.add_argument("--pool", metavar="INBOX,...", action="append", help="a free one of these")
    mode.add_argument("--shared", metavar="INBOX", help="this address, with the label as a token")
    add("--subject", metavar="TEXT", help="the subject must contain this")
    add("--sender", metavar="ADDRESS", help="it must be from this address, domain or name")
    add("--body", metavar="TEXT", help="the body or a link must contain this")
    add("--exactly-one", action="store_true", help="watch the whole window, and fail on a second")
    add("--then", type=words, metavar="'COMMAND'", help="must succeed on the mail, as on its link")
    add("--then-timeout", type=seconds, default=60, metavar="TIME", help="for that command (1m)")
    add("--delete", action="store_true", help="delete this run's mail once the check has passed")
    add("--no-label", action="store_true", help="with --pool and --subject: the mail has no label")
    add(
        "--rest",
        type=seconds,
        default=REST,
        metavar="TIME",
        help="after a miss with --no-label (1h)",
    )
    add("--window", type=seconds, default=WINDOW, metavar="TIME", help="90, 90s, 5m (default), 1h")
    add("--pool-wait", type=seconds, default=60, metavar="TIME", help="for a free inbox (1m)")
    add("--separator", default="+", help="between the name and the label in an alias (+)")
    add("--user", help="the login (for IMAP, the inbox's address by default)")
    add("--token-command", type=words, metavar="'COMMAND'", help="prints an OAuth token for IMAP")
    add("--ca-file", metavar="FILE", help="trust these certificates instead of the system's")
    add("--no-tls", action="store_true", help="with imap://, log in without encryption")
    add("--clock-skew", type=seconds, default=CLOCK_SKEW, metavar="TIME", help="of the server (5s)")

    split = list(argv).index("--") if "--" in argv else len(argv)
    options, unknown = parser.parse_known_args(argv[:split])
    if unknown:  # name no values: one may be a password
        names = [word.partition("=")[0] for word in unknown[:1] if word.startswith("--")]
        parser.error(f"unknown option {names[0]}" if names else "put -- before the command")
    options.command = argv[split + 1 :]
    if not options.command:
        parser.error("give the command that sends the mail, after --")
    if options.no_label and not (options.pool and (options.subject or "").strip()):
        parser.error("--no-label needs --pool, for an inbox that no other run has, and --subject")
    if options.token_command and not options.imap:
        parser.error("--token-command is for --imap")
    return options


def words(text: str) -> list[str]:
    """Split as a shell would, and expand nothing. No error quotes it: it may hold a secret."""
    try:
        command, unquoted = shlex.split(text), shlex.split(text, posix=False)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).lower()) from None
    if not command:
        raise argparse.ArgumentTypeError("the command is empty")
    # Passed on as arguments, these would let a check pass with half of it never run.
    if {"|", "||", "&&", ";", "<", ">", ">>"} & set(unquoted):
        raise argparse.ArgumentTypeError("it runs without a shell: use a script, or sh -c '...'")
    return command


def seconds(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?(s|m|min|h|)", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90, 90s, 5m or 1h")
    return float(match[1]) * {"m": 60, "min": 60, "h": 3600}.get(match[2], 1)


def take_lease(options: argparse.Namespace, stack: ExitStack) -> mail.Lease:
    """The stack closes the sources."""
    sources: dict[str | None, Source] = {}

    def source_of(inbox: str) -> Source:
        user = options.user or (checked_address(inbox) if options.imap else None)
        if user not in sources:
            sources[user] = stack.enter_context(_source(options, user))
        return sources[user]

    if options.pool:
        inboxes = ",".join(options.pool).replace(",", " ").split()
        pool = mail.Pool({inbox: source_of(inbox) for inbox in inboxes})
        return pool.lease(
            options.window, options.pool_wait, label=not options.no_label, rest=options.rest
        )
    if options.alias is not None:
        source = source_of(options.alias)
        return mail.lease_alias(source, options.alias, options.window, options.separator)
    return mail.lease_shared(source_of(options.shared), options.shared, options.window)


def _source(options: argparse.Namespace, user: str | None) -> Source:
    common = {"ca_file": options.ca_file, "clock_skew": options.clock_skew}
    if options.mailpit is not None:
        return mail.Mailpit(options.mailpit, user, **common)
    # The URL is never quoted, in case it holds a password.
    if "@" in options.imap:
        raise PublishraceError(f"--imap takes no login: use --user and {credentials.PASSWORD}")
    try:
        url = urlsplit(options.imap)
        host, port = url.hostname, url.port
    except ValueError:
        host = None
    if not host or not user or url.scheme not in ("imap", "imaps"):
        raise PublishraceError("--imap must be imaps://HOST[:PORT][/FOLDER], or imap://...")
    if options.no_tls and url.scheme == "imaps":
        raise PublishraceError("--no-tls contradicts imaps://")
    return mail.Imap(
        host,
        user,
        token=options.token_command and partial(hooks.token, options.token_command, user),
        port=port,
        folder=unquote(url.path.strip("/")) or "INBOX",
        security="tls" if url.scheme == "imaps" else "none" if options.no_tls else "starttls",
        **common,
    )
