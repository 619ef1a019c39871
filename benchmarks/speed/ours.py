"""Our side of each race, called as a user would call it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import anygauss as ag
from benchmarks.common.arrays import Array, load_backend, to_numpy
from benchmarks.common.problems import SCORED, Logistic, ManyLogistics, Problem
from benchmarks.common.timing import Task
from benchmarks.speed import settings

LOOPED_FITS = 20  # A loop over all the data sets would take minutes.
JIT = "jax.jit"  # In a backend's place: JAX, with the whole call under `jax.jit`.


def _task(
    problem: Problem, backend: str, call: Callable[[ag.Target, Array, Any], Array]
) -> Task:
    """Time `call(target, init, rng)`. NumPy gets the exact gradient."""
    arrays = load_backend("jax" if backend == JIT else backend)
    log_density, init = problem.bind(arrays)
    gradient = problem.value_and_grad if backend == "numpy" else None
    target = ag.Target(log_density, batched=True, value_and_grad=gradient)
    if backend != JIT:
        return Task(partial(call, target, init))
    jax = import_module("jax")
    compiled = jax.jit(lambda init, seed: call(target, init, jax.random.key(seed)))
    return Task(partial(compiled, init))


def pathfinder(problem: Problem, backend: str) -> Task:
    method = partial(
        ag.pathfinder,
        paths=settings.PATHS,
        jitter=settings.JITTER,
        history=settings.HISTORY,
        elbo_draws=settings.ELBO_DRAWS,
        max_iterations=settings.ITERATIONS,
        proposals=settings.PROPOSALS,
        draws=settings.DRAWS,
    )
    return _task(problem, backend, lambda t, init, rng: method(t, init, rng=rng).draws)


def fit(problem: Problem, backend: str) -> Task:
    task = _task(problem, backend, lambda t, init, rng: ag.fit(t, init, rng=rng).draws)
    return Task(task.run, read=lambda draws: to_numpy(draws[:, :SCORED]))


def advi(problem: Problem, backend: str) -> Task:
    """Fit and draw plainly: the peers do no importance sampling."""
    torch = backend == "torch"
    steps = settings.TORCH_ADVI_STEPS if torch else settings.JAX_ADVI_STEPS

    def call(target: ag.Target, init: Array, rng: Any) -> Array:
        result = ag.advi(target, init, steps=steps, draws=0, rng=rng)
        return result.sample(settings.DRAWS, rng=rng)

    return _task(problem, backend, call)


def map_estimate(problem: Problem, backend: str) -> Task:
    method = partial(
        ag.map_estimate,
        history=settings.MODE_HISTORY,
        max_iterations=settings.MODE_ITERATIONS,
        tolerance=settings.MODE_TOLERANCE,
    )
    return _task(
        problem, backend, lambda target, init, _: method(target, init).position
    )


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
        read=lambda draws: to_numpy(draws[: problem.SCORED_SETS]),
    )


def fit_loop(problem: ManyLogistics, backend: str) -> Task:
    log_density, init, (x, y) = _many(problem, backend)

    def fit_one(row: int, seed: int) -> Array:
        target = ag.Target(log_density, args=(x[row], y[row]), batched=True)
        return ag.fit(target, init, rng=seed * LOOPED_FITS + row).draws

    return Task(
        lambda seed: [fit_one(row, seed) for row in range(LOOPED_FITS)],
        read=lambda fits: np.stack([to_numpy(d) for d in fits[: problem.SCORED_SETS]]),
        share=LOOPED_FITS / len(x),
    )
