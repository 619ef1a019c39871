"""BlackJAX's Pathfinder, from the jitter to the resampling, under one `jit`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from blackjax.diagnostics import psis_weights
from blackjax.vi.pathfinder import approximate, sample

from benchmarks.common.arrays import load_backend, to_numpy
from benchmarks.common.problems import Logistic, ManyLogistics, Problem
from benchmarks.common.timing import Task
from benchmarks.speed import settings


def _draws(
    log_density: Callable[[jax.Array], jax.Array], dim: int, key: jax.Array
) -> jax.Array:
    # Its own multi-path call would spend a path's 1000 draws on every ELBO too.
    def one_path(key: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        path_key, draw_key = jax.random.split(key)
        state, _ = approximate(
            path_key,
            log_density,
            start,
            settings.ELBO_DRAWS,
            maxiter=settings.ITERATIONS,
            maxcor=settings.HISTORY,
        )
        return sample(draw_key, state, settings.PROPOSALS // settings.PATHS)

    start_key, paths_key, choice_key = jax.random.split(key, 3)
    jitter = jax.random.uniform(start_key, (settings.PATHS * dim,), minval=-1)
    starts = settings.JITTER * jitter.reshape(settings.PATHS, dim).at[0].set(0)
    keys = jax.random.split(paths_key, settings.PATHS)
    points, log_q = jax.vmap(one_path)(keys, starts)
    points = points.reshape(-1, dim)
    log_weights, _ = psis_weights(jax.vmap(log_density)(points) - log_q.ravel())
    weights = jnp.exp(log_weights)
    return jax.random.choice(choice_key, points, (settings.DRAWS,), p=weights)


def pathfinder(problem: Problem) -> Task:
    log_density, _ = problem.bind(load_backend("jax"))

    @jax.jit
    def run(seed: int) -> jax.Array:
        return _draws(log_density, problem.dim, jax.random.key(seed))

    return Task(run)


def pathfinder_many(problem: ManyLogistics) -> Task:
    backend = load_backend("jax")
    x, y = (backend.array(values) for values in problem.data)

    def fit_one(row: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        key, x, y = row
        return _draws(partial(Logistic.log_density, jnp, x=x, y=y), problem.dim, key)

    @jax.jit
    def fit_all(x: jax.Array, y: jax.Array, seed: int) -> jax.Array:
        keys = jax.random.split(jax.random.key(seed), len(x))
        return jax.lax.map(fit_one, (keys, x, y))

    return Task(partial(fit_all, x, y), lambda d: to_numpy(d[: problem.SCORED_SETS]))
