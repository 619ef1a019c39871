"""The data of the four models, which each library's module then writes in its own way.

- `glm`: a logistic regression, with 20 correlated predictors and 1000 rows.
- `hierarchy`: 40 groups' intercepts, centred, and one slope, with 320 rows.
- `robust`: a regression with Student's t noise of unknown scale and degrees of freedom.
- `scan`: an ARMA(1, 1) series of 200 steps, written as a recurrence.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common.arrays import Floats, to_numpy

DRAWS = 1000
WARM_UP = 500
GROUPS = 40


class Problem(NamedTuple):
    """A model's arguments, and the names of its parameters in every library."""

    data: tuple[Any, ...]
    sites: tuple[str, ...]

    def columns(self, draws: Mapping[str, Any]) -> Floats:
        """Lay named draws out as `[draws, parameters]`."""
        return np.column_stack([to_numpy(draws[site]) for site in self.sites])


class Answer(NamedTuple):
    """One side's draws, and its verdict if it gives one."""

    draws: Floats
    reliable: bool | None = None


def _predictors(rng: np.random.Generator, rows: int, columns: int) -> Floats:
    return rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))


def glm() -> Problem:
    rng = np.random.default_rng(0)
    x = _predictors(rng, 1000, 20)
    y = rng.logistic(size=len(x)) < 0.5 + x @ rng.normal(0, 0.4, 20)
    return Problem((x, y.astype(float)), ("intercept", "beta"))


def hierarchy() -> Problem:
    rng = np.random.default_rng(1)
    group = rng.integers(GROUPS, size=8 * GROUPS)
    x = rng.normal(size=len(group))
    y = rng.normal(rng.normal(1, 0.7, GROUPS)[group] + 0.5 * x)
    return Problem((group, x, y), ("mu", "tau", "alpha", "slope", "sigma"))


def robust() -> Problem:
    rng = np.random.default_rng(2)
    x = _predictors(rng, 300, 5)
    y = 1 + x @ rng.normal(size=5) + 0.7 * rng.standard_t(3, len(x))
    return Problem((x, y), ("intercept", "beta", "sigma", "nu"))


def scan() -> Problem:
    shocks = np.random.default_rng(3).normal(0, 0.5, 200)
    y = np.zeros(len(shocks))
    for t in range(1, len(y)):
        y[t] = 0.3 + 0.6 * y[t - 1] + 0.3 * shocks[t - 1] + shocks[t]
    return Problem((y,), ("mu", "phi", "theta", "sigma"))


PROBLEMS = {build.__name__: build for build in (glm, hierarchy, robust, scan)}
