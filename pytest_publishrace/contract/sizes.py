"""How hard the contract tries."""

from typing import NamedTuple


class Sizes(NamedTuple):
    publishers: int = 3
    rounds: int = 10
    budget: int = 2000
    stories: int = 20
