"""The `publishrace` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from pytest_publishrace.errors import PublishraceError

# Each module has `main(argv) -> int`, and is imported only when its command runs.
COMMANDS = {
    "demo": ("demo", "show the double publish and its fix, side by side"),
    "doctor": (
        "postgres.servers.doctor",
        "name the Postgres to be used, and prove it starts",
    ),
    "init": ("contract.init", "write a commented configuration for your own service"),
    "mail": ("mail.command", "check that a command's mail arrives"),
    "race": ("app.command", "run the races that your service's table declares"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="publishrace",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="\n".join(f"  {name:8}{text}" for name, (_, text) in COMMANDS.items()),
    )
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see COMMAND --help")
    chosen = parser.parse_args(argv)
    module = importlib.import_module(f"pytest_publishrace.{COMMANDS[chosen.command][0]}")
    try:
        return int(module.main(chosen.arguments))
    except PublishraceError as error:
        print(f"publishrace: {error}", file=sys.stderr)
        return 2
