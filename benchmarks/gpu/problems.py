"""Three jobs that are large enough for a GPU, each with a known answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.common import accuracy
from benchmarks.common.arrays import Array, Floats
from benchmarks.common.hierarchy import Hierarchy
from benchmarks.common.problems import Logistic, ManyLogistics

SCORED_GROUPS = 198


class Problem(NamedTuple):
    """A density, whose two functions take `(xp, position, *data)`.

    Attributes:
        scored: The index of the part of the draws that `error` takes.
        error: Gives the worst coordinate's error, in sds.
        many: Whether the data have a leading axis of data sets.
    """

    dim: int
    data: tuple[Floats, ...]
    log_density: Callable[..., Array]
    value_and_grad: Callable[..., tuple[Array, Array]]
    scored: tuple[slice, ...]
    error: Callable[[Floats], float]
    many: bool = False


def _logistic_with_gradient(*arguments: Array) -> tuple[Array, Array]:
    return Logistic.log_density(*arguments), Logistic.gradient(*arguments)


def glm(scale: float) -> Problem:
    """A logistic regression of a million rows and 25 predictors."""
    model = Logistic(25, rows=round(1_000_000 * scale))

    def error(draws: Floats) -> float:
        # With this many rows the posterior is its Laplace approximation.
        return accuracy.judge(draws, accuracy.normal_quantiles(*model.peak())).error

    functions = Logistic.log_density, _logistic_with_gradient
    return Problem(model.dim, model.data, *functions, np.s_[:, :], error)


def hierarchy(scale: float) -> Problem:
    """10,000 centred normal groups. μ, log τ and the first groups are scored."""
    groups = max(round(10_000 * scale), 3)
    model = Hierarchy.simulated(np.random.default_rng(0), groups, tau=1.0)
    scored = min(groups, SCORED_GROUPS)

    def error(draws: Floats) -> float:
        exact = model.draws(np.random.default_rng(1), 20_000, scored)
        return accuracy.judge(draws, accuracy.quantiles(exact)).error

    functions = model.log_density, model.value_and_grad
    return Problem(model.dim, model.data, *functions, np.s_[:, : scored + 2], error)


def many(scale: float) -> Problem:
    """10,000 logistic regressions of 50 rows and 3 predictors. The first 8 are scored."""
    scored = ManyLogistics.SCORED_SETS
    model = ManyLogistics(max(round(10_000 * scale), scored))
    functions = Logistic.log_density, _logistic_with_gradient
    return Problem(
        model.dim,
        model.data,
        *functions,
        np.s_[:scored, :],
        model.draws_error,
        many=True,
    )


PROBLEMS = {build.__name__: build for build in (glm, hierarchy, many)}
