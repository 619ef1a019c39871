"""ArviZ's Pareto smoothing."""

from __future__ import annotations

import arviz

from benchmarks.common.timing import Task
from benchmarks.speed.problems import ParetoWeights


def psis(problem: ParetoWeights) -> Task:
    if hasattr(arviz, "psislw"):
        smooth, log_weights = arviz.psislw, problem.log_weights
    else:
        from arviz_stats.base import array_stats

        # From ArviZ 1.0 the argument is a log likelihood, which it negates.
        smooth, log_weights = array_stats.psislw, -problem.log_weights
    return Task(lambda _: smooth(log_weights)[1])
