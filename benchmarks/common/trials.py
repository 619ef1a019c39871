"""One run of a method on a target with a known answer, and whether it was honest."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import anygauss
from benchmarks.common import distance
from benchmarks.common.arrays import Array, Floats, to_numpy

METHODS = ("fit", "pathfinder", "advi", "laplace")
WRONG = 0.25  # A run with a larger error must not call itself reliable.
WORST = 10.0  # Errors are capped here, failed runs too, before they are averaged.
OUTCOMES = ("right", "right, flagged", "wrong, flagged", "silently wrong", "failed")


@dataclass(frozen=True)
class Trial:
    error: float
    reliable: bool = False
    pareto_k: float = math.nan
    evaluations: float = math.nan
    seconds: float = math.nan
    failure: str = ""

    @property
    def outcome(self) -> str:
        if self.failure:
            return "failed"
        if self.error <= WRONG:
            return "right" if self.reliable else "right, flagged"
        return "silently wrong" if self.reliable else "wrong, flagged"


def run_trial(
    method: str,
    target: Any,
    init: Array,
    seed: int,
    reference: Floats,
    report: Callable[[Floats], Floats] = lambda draws: draws,
) -> Trial:
    """Run a method at its defaults; `report` maps draws to the reference's columns."""
    start = time.perf_counter()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", anygauss.UnreliableWarning)
            warnings.simplefilter("ignore", anygauss.ConvergenceWarning)
            result = getattr(anygauss, method)(target, init, rng=seed, progress=False)
    except anygauss.AnyGaussError as error:
        return Trial(math.inf, failure=f"{type(error).__name__}: {error}")
    draws = to_numpy(result.draws)
    seconds = time.perf_counter() - start
    return Trial(
        distance.error(report(draws), reference),
        bool(result.reliable),
        float(result.pareto_k),
        int(result.evaluations.density) + int(result.evaluations.gradient),
        seconds,
    )


def count_outcomes(trials: Sequence[Trial]) -> list[int]:
    """Count the trials under each of `OUTCOMES`."""
    outcomes = [trial.outcome for trial in trials]
    return [outcomes.count(outcome) for outcome in OUTCOMES]


def median_error(trials: Sequence[Trial]) -> float:
    return min(median(trial.error for trial in trials), WORST)


def median_cost(trials: Sequence[Trial], cost: str) -> float | None:
    """Take the median `evaluations` or `seconds` of the trials that finished."""
    costs = [getattr(trial, cost) for trial in trials if not trial.failure]
    return median(costs) if costs else None
