"""The Pathfinder of pymc-extras, with its compilation left out of later calls.

Its public function compiles on every call, so this keeps the compiled path and
repeats only what follows it: the paths and the importance resampling.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cache
from unittest.mock import patch

import numpy as np
import pymc
import pytensor.tensor as pt
from pymc_extras.inference.pathfinder.pathfinder import (
    MultiPathfinderResult,
    PathfinderResult,
    make_single_pathfinder_fn,
)
from pytensor.compile import Function

from benchmarks.common.arrays import Floats
from benchmarks.common.problems import Problem
from benchmarks.common.timing import Task
from benchmarks.speed import settings


def pathfinder(problem: Problem) -> Task:
    logging.disable(logging.WARNING)

    @cache
    def compiled_path() -> Callable[[int], PathfinderResult]:
        with pymc.Model() as model:
            theta = pymc.Flat("theta", shape=problem.dim)
            pymc.Potential("density", problem.log_density(pt, theta, *problem.data))
        return make_single_pathfinder_fn(
            model,
            num_draws=settings.PROPOSALS // settings.PATHS,
            maxcor=settings.HISTORY,
            maxiter=settings.ITERATIONS,
            num_elbo_draws=settings.ELBO_DRAWS,
            jitter=settings.JITTER,
            # Two to four times as fast as its default, which loops in C.
            pathfinder_kwargs={"vectorize": True},
            compile_kwargs={"mode": "NUMBA"},
            # The rest are the defaults of its public function.
            ftol=1e-5,
            gtol=1e-8,
            maxls=1000,
            epsilon=1e-12,
        )

    def run(seed: int) -> Floats:
        seeds = np.random.default_rng(seed).integers(2**30, size=settings.PATHS)
        path = compiled_path()
        # Each path links its own copies of the compiled functions, which is most of
        # a small fit's time. That is compilation too, and paths in series can share.
        with patch.object(Function, "copy", lambda function, **_: function):
            paths = [path(int(path_seed)) for path_seed in seeds]
        merged = MultiPathfinderResult.from_path_results(paths)
        return merged.with_importance_sampling(settings.DRAWS, "psis", seed).samples

    return Task(run)
