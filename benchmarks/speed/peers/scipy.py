"""SciPy's L-BFGS-B with exact gradients."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize

from benchmarks.common.arrays import Floats
from benchmarks.common.problems import Problem
from benchmarks.common.timing import Task
from benchmarks.speed import settings
from benchmarks.speed.stopping import optimiser_task


def map_estimate(problem: Problem) -> Task:
    def objective(theta: Floats) -> tuple[Floats, Floats]:
        value, gradient = problem.value_and_grad(theta)
        return -value, -gradient

    def optimise(tolerance: float) -> Floats:
        options = {
            "maxcor": settings.MODE_HISTORY,
            "maxiter": settings.MODE_ITERATIONS,
            "gtol": tolerance,
            "ftol": 0.0,
        }
        start = np.zeros(problem.dim)
        return minimize(
            objective, start, jac=True, method="L-BFGS-B", options=options
        ).x

    return optimiser_task(problem, optimise)
