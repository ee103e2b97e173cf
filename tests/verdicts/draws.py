"""Actors that draw numbers. Each order gives other numbers, so none can be lost unnoticed."""

from functools import partial
from itertools import permutations

from fixtures.corpus.case import Case


class Two(Case):
    schema = "CREATE SEQUENCE numbers"
    autocommit = True
    counts = (2, 2)

    def draw(self, count):
        numbers = []
        for _ in range(count):
            with self.pool.connection() as conn:
                numbers += conn.execute("SELECT nextval('numbers')").fetchone()
        return numbers

    def actors(self):
        return {f"actor {n}": partial(lambda n: self.draw(self.counts[n]), n) for n in self.names}

    @property
    def names(self):
        return range(len(self.counts))

    def outcomes(self):
        """Worked out on paper: every way to deal the numbers."""
        turns = [n for n in self.names for _ in range(self.counts[n])]
        return {
            tuple(tuple(at for at, who in enumerate(order, 1) if who == n) for n in self.names)
            for order in permutations(turns)
        }


class Three(Two):
    counts = (2, 1, 1)


class Four(Two):
    counts = (1, 1, 1, 1)
