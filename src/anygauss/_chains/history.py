"""What chains remember: the states that they may return, and those that they learn from."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._chains.hmc import Record

_LESSON_ELEMENTS = 2**24
_LESSON_ROWS = 2000


class Kept(NamedTuple):
    """States, `[transitions, chains]`.

    Attributes:
        divergences: Each chain's count so far.
    """

    theta: Array
    log_ratio: Array
    divergences: Array


class History:
    """The states since adaptation last ended, thinned so as to stay within `capacity`."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.transitions = capacity, 0
        self._stride, self._divergences = 1, np.zeros(1, int)
        self._states: list[Kept] = []

    def __len__(self) -> int:
        return len(self._states)

    @property
    def divergent_share(self) -> float:
        """Of all the transitions, kept or not."""
        return float(self._divergences.mean()) / max(self.transitions, 1)

    def add(self, record: Record) -> None:
        """Take a block's transitions in."""
        for theta, ratio, diverging in zip(
            record.theta, record.log_ratio, record.diverging, strict=True
        ):
            self.transitions = self.transitions + 1
            self._divergences = self._divergences + diverging
            if self.transitions % self._stride == 0:
                self._states.append(Kept(theta.copy(), ratio, self._divergences))
            if len(self._states) >= 2 * (self.capacity // 2 + 1):
                self._states, self._stride = self._states[1::2], 2 * self._stride

    def spaced(self, count: int) -> Kept:
        """Give `count` evenly spaced states, `[chains, count]`, repeating some if need be."""
        places = np.ceil(np.arange(1, count + 1) * len(self) / count).astype(int) - 1
        columns = zip(*(self._states[place] for place in places), strict=True)
        return Kept(*(np.stack(column, axis=1) for column in columns))

    def ratios(self) -> Array:
        """Give all the log ratios, `[chains, states]`."""
        return np.stack([state.log_ratio for state in self._states], axis=1)

    def copy(self) -> History:
        """Give a history that can grow by itself."""
        other = History(self.capacity)
        other.transitions, other._stride = self.transitions, self._stride
        other._divergences, other._states = self._divergences, list(self._states)
        return other


class Lessons(NamedTuple):
    """`[n, d]` draws with their scores, oldest first."""

    draws: Array
    scores: Array

    def extended(self, draws: Array, scores: Array) -> Lessons:
        """Add `[..., d]` rows. Past a bound on the memory, the older half is thinned."""
        dim = draws.shape[-1]
        most = min(max(_LESSON_ROWS, 2 * dim), max(_LESSON_ELEMENTS // dim, 64))
        both = [
            np.concatenate([old, new.reshape(-1, dim)])
            for old, new in zip(self, (draws, scores), strict=True)
        ]
        total = len(both[0])
        if total <= most:
            return Lessons(*both)
        # An irrational stride takes from every chain.
        dropped = np.arange(total - most) * 0.6180339887 % 1 * (total - most // 4)
        kept = np.setdiff1d(np.arange(total), dropped.astype(int))[-most:]
        return Lessons(both[0][kept], both[1][kept])

    def latest(self, rows: int) -> Lessons:
        """Keep the newest rows."""
        return Lessons(self.draws[-rows:], self.scores[-rows:])
