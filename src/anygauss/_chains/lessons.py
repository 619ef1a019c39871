"""The draws and scores from which chains learn their coordinates."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from anygauss._backend.protocol import Array

_MOST_ELEMENTS = 2**24
_ROWS = 2000
"""So many are kept, or twice the dimension if that is more, as far as memory allows."""

_GOLDEN = 0.6180339887


class Lessons(NamedTuple):
    """`[n, d]` draws with their scores, oldest first."""

    draws: Array
    scores: Array

    @classmethod
    def joined(cls, parts: Iterable[Lessons]) -> Lessons:
        """Put several one after another."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Notebook(NamedTuple):
    """Lessons in pages of one transition each, so that adding some copies no others.

    Attributes:
        dropped: How many pages have been thinned away.
    """

    pages: tuple[Lessons, ...] = ()
    dropped: int = 0

    def extended(self, draws: Array, scores: Array) -> Notebook:
        """Add a page for each `[n, d]` part. Past a bound on the memory, older ones are thinned."""
        pairs = zip(draws, scores, strict=True)
        pages = [*self.pages, *(Lessons(x.copy(), g.copy()) for x, g in pairs)]
        (rows, dim), dropped = draws[0].shape, self.dropped
        most = min(max(_ROWS, 2 * dim), max(_MOST_ELEMENTS // dim, 64))
        while len(pages) > most // rows:
            dropped += 1  # An irrational stride takes from all ages but the latest.
            del pages[int(dropped * _GOLDEN % 1 * 0.75 * len(pages))]
        return Notebook(tuple(pages), dropped)

    def latest(self, rows: int) -> Notebook:
        """Keep the newest pages that hold so many rows."""
        return self._replace(pages=self.pages[-rows // len(self.pages[-1].draws) :])

    def read(self) -> Lessons:
        """Give all the pages together."""
        return Lessons.joined(self.pages)
