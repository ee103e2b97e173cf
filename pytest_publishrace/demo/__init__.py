"""`publishrace demo`."""

import argparse
from collections.abc import Sequence


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="publishrace demo", description="Show the double publish and its fix, side by side."
    )
    parser.add_argument("part", nargs="?", choices=["publish", "mail"], help="default: both")
    part = parser.parse_args(argv).part
    if part != "mail":
        from pytest_publishrace.demo import publish

        publish.show()
    if part != "publish":
        from pytest_publishrace.demo import mail

        mail.show()
    return 0
