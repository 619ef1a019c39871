"""Our side of each comparison, called as a user would call it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

import anygauss as ag
from benchmarks.common.arrays import Array, load_backend, to_numpy
from benchmarks.common.timing import Task
from benchmarks.speed import settings
from benchmarks.speed.problems import Logistic, ManyLogistics, ParetoWeights, Problem

LOOPED_FITS = 20  # A loop over all the data sets would take minutes.


def make_target(problem: Problem, backend: str) -> tuple[ag.Target, Array]:
    """Give a batched target and its start; NumPy gets the exact gradient."""
    log_density, init = problem.bind(load_backend(backend))
    gradient = problem.value_and_grad if backend == "numpy" else None
    return ag.Target(log_density, batched=True, value_and_grad=gradient), init


def _sampler(
    method: Callable[..., ag.Approximation], problem: Problem, backend: str
) -> Task:
    call = partial(method, *make_target(problem, backend), draws=settings.DRAWS)
    return Task(lambda seed: call(rng=seed).draws)


def pathfinder(problem: Problem, backend: str) -> Task:
    method = partial(
        ag.pathfinder,
        paths=settings.PATHS,
        jitter=settings.JITTER,
        history=settings.HISTORY,
        elbo_draws=settings.ELBO_DRAWS,
        max_iterations=settings.ITERATIONS,
        proposals=settings.PROPOSALS,
    )
    return _sampler(method, problem, backend)


def fit(problem: Problem, backend: str) -> Task:
    return _sampler(ag.fit, problem, backend)


def advi(problem: Problem, backend: str, rank: int, steps: int) -> Task:
    """Fit and draw plainly: the peers do no importance sampling."""
    target, init = make_target(problem, backend)

    def run(seed: int) -> Array:
        result = ag.advi(target, init, rank=rank, steps=steps, draws=0, rng=seed)
        return result.sample(settings.DRAWS, rng=seed + 1)

    return Task(run)


def map_estimate(problem: Problem, backend: str, starts: int = 1) -> Task:
    target, init = make_target(problem, backend)
    call = partial(
        ag.map_estimate,
        target,
        history=settings.MODE_HISTORY,
        max_iterations=settings.MODE_ITERATIONS,
        tolerance=settings.MODE_TOLERANCE,
    )
    if starts == 1:
        return Task(lambda _: call(init).position)
    rows = load_backend(backend).array(settings.mode_starts(problem.dim, starts))
    return Task(lambda _: call(starts=rows).position)


def psis(problem: ParetoWeights) -> Task:
    return Task(lambda _: ag.psis(problem.log_weights).pareto_k)


def _many(
    problem: ManyLogistics, name: str
) -> tuple[Callable[..., Array], Array, tuple[Array, ...]]:
    backend = load_backend(name)
    init = backend.array(np.zeros(problem.dim))
    data = tuple(backend.array(values) for values in problem.data)
    return partial(Logistic.log_density, backend.xp), init, data


def fit_many(problem: ManyLogistics, backend: str) -> Task:
    log_density, init, data = _many(problem, backend)
    target = ag.Target(log_density, batched=True)
    return Task(
        lambda seed: ag.fit_many(target, init, data, rng=seed).draws,
        read=lambda draws: to_numpy(draws[: problem.SCORED]),
    )


def fit_loop(problem: ManyLogistics, backend: str) -> Task:
    log_density, init, (x, y) = _many(problem, backend)

    def fit_one(row: int, seed: int) -> Array:
        target = ag.Target(log_density, args=(x[row], y[row]), batched=True)
        return ag.fit(target, init, rng=seed * LOOPED_FITS + row).draws

    return Task(
        lambda seed: [fit_one(row, seed) for row in range(LOOPED_FITS)],
        read=lambda fits: np.stack([to_numpy(d) for d in fits[: problem.SCORED]]),
        share=LOOPED_FITS / len(x),
    )
