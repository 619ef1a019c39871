"""SciPy's L-BFGS-B with exact gradients, looped over the starts."""

from __future__ import annotations

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from benchmarks.common.arrays import Floats
from benchmarks.common.timing import Task
from benchmarks.speed import settings
from benchmarks.speed.problems import Problem
from benchmarks.speed.stopping import optimiser_task


def solve(problem: Problem, start: Floats, tolerance: float) -> OptimizeResult:
    def objective(theta: Floats) -> tuple[Floats, Floats]:
        value, gradient = problem.value_and_grad(theta)
        return -value, -gradient

    options = {
        "maxcor": settings.MODE_HISTORY,
        "maxiter": settings.MODE_ITERATIONS,
        "gtol": tolerance,
        "ftol": 0.0,
    }
    return minimize(objective, start, jac=True, method="L-BFGS-B", options=options)


def map_estimate(problem: Problem, starts: int) -> Task:
    rows = settings.mode_starts(problem.dim, starts)

    def optimise(tolerance: float) -> Floats:
        return np.stack([solve(problem, row, tolerance).x for row in rows])

    return optimiser_task(problem, optimise)
