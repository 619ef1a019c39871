"""The states that chains may return."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._chains.diagnostics import Diagnostics, diagnose
from anygauss._chains.hmc import Record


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
        self._diagnosed: tuple[int, Diagnostics] | None = None

    def __len__(self) -> int:
        return len(self._states)

    @property
    def divergent_share(self) -> float:
        """Of all the transitions, kept or not."""
        return float(self._divergences.mean()) / max(self.transitions, 1)

    def add(self, record: Record) -> None:
        """Take a block's transitions in."""
        self._diagnosed = None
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

    def diagnostics(self, count: int) -> Diagnostics:
        """Diagnose `spaced(count)`. The last answer is kept until more states come."""
        if self._diagnosed is None or self._diagnosed[0] != count:
            self._diagnosed = count, diagnose(self.spaced(count).theta)
        return self._diagnosed[1]

    def slowest(self, most: int) -> Array:
        """Give the `most` autocorrelated coordinates of all the states, `[chains, n, most]`."""
        states = [state.theta for state in self._states]
        columns: Any = slice(None)
        if states[0].shape[-1] > most:
            # State by state, since a copy of them all may not fit in memory.
            mean = sum(np.mean(x, axis=0) for x in states) / len(states)
            spread = sum(np.sum((x - mean) ** 2, axis=0) for x in states)
            steps = sum(np.sum((x - y) ** 2, axis=0) for x, y in pairwise(states))
            columns = np.argsort(steps / spread)[:most]
        return np.stack([x[:, columns] for x in states], axis=1)

    def ratios(self) -> Array:
        """Give all the log ratios, `[chains, states]`."""
        return np.stack([state.log_ratio for state in self._states], axis=1)

    def copy(self) -> History:
        """Give a history that can grow by itself."""
        other = History(self.capacity)
        other.transitions, other._stride = self.transitions, self._stride
        other._divergences, other._states = self._divergences, list(self._states)
        return other
