"""The limit: a method's random numbers and density evaluations, and nothing else.

These are plain float64 programs. Cheaper normals can come in under them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np

from anygauss_backends._shared import warm_the_allocator
from benchmarks.common.arrays import Array, load_backend
from benchmarks.common.timing import Task
from benchmarks.speed import settings
from benchmarks.speed.peers.scipy import solve
from benchmarks.speed.problems import Logistic, ManyLogistics, Problem
from benchmarks.speed.stopping import loosest_tolerance

# Blocks that stay in the processor's cache are much quicker than one large array.
BLOCK_ROWS, BLOCK_VALUES = 500, 40_000


def _block_rows(problem: Problem) -> int:
    return min(BLOCK_ROWS, BLOCK_VALUES // problem.dim)


def _jax_normals(key: Array, rows: int, dim: int) -> Array:
    return import_module("jax").random.normal(key, (rows * dim,)).reshape(rows, dim)


def _gradient(problem: Problem, backend: str) -> Callable[[Array], Array]:
    if backend == "numpy":
        return lambda theta: problem.value_and_grad(theta)[1]
    log_density, _ = problem.bind(load_backend(backend))
    library = import_module(backend)
    if backend == "jax":
        return library.grad(log_density)

    def gradient(theta: Array) -> Array:
        theta = theta.detach().requires_grad_()
        return library.autograd.grad(log_density(theta), theta)[0]

    return gradient


def proposals(problem: Problem, backend: str) -> Task:
    """Draw the proposals and evaluate them."""
    log_density, _ = problem.bind(load_backend(backend))
    rows = _block_rows(problem)
    blocks = settings.PROPOSALS // rows

    def on_numpy(seed: int) -> list[Array]:
        draw = partial(np.random.default_rng(seed).standard_normal, (rows, problem.dim))
        return [log_density(draw()) for _ in range(blocks)]

    if backend == "numpy":
        warm_the_allocator()
        return Task(on_numpy)
    jax = import_module("jax")

    @jax.jit
    def on_jax(seed: int) -> Array:
        keys = jax.random.split(jax.random.key(seed), blocks)
        return jax.lax.map(
            lambda key: log_density(_jax_normals(key, rows, problem.dim)), keys
        )

    return Task(on_jax)


def many_proposals(problem: ManyLogistics) -> Task:
    """Draw and evaluate the proposals of every data set, on JAX."""
    backend, jax = load_backend("jax"), import_module("jax")
    x, y = (backend.array(values) for values in problem.data)

    def evaluate(row: tuple[Array, Array, Array]) -> Array:
        key, x, y = row
        points = _jax_normals(key, settings.PROPOSALS, problem.dim)
        return Logistic.log_density(backend.xp, points, x, y).sum()

    @jax.jit
    def run(x: Array, y: Array, seed: int) -> Array:
        keys = jax.random.split(jax.random.key(seed), len(x))
        return jax.lax.map(evaluate, (keys, x, y))

    return Task(partial(run, x, y))


def advi(problem: Problem, backend: str, steps: int) -> Task:
    """Take one noisy gradient after another."""
    gradient, library = _gradient(problem, backend), import_module(backend)
    rows = _block_rows(problem)

    def step(theta: Array, noise: Array) -> tuple[Array, None]:
        # Each step depends on the last, so that none is batched or dropped.
        return 1e-6 * gradient(theta + noise), None

    def on_torch(_: int) -> Array:
        theta = library.zeros(problem.dim, dtype=library.float64)
        for noise in library.randn(steps, problem.dim, dtype=library.float64):
            theta, _ = step(theta, noise)
        return theta

    def block(theta: Array, key: Array) -> tuple[Array, None]:
        return library.lax.scan(step, theta, _jax_normals(key, rows, problem.dim))

    def on_jax(seed: int) -> Array:
        keys = library.random.split(library.random.key(seed), steps // rows)
        return library.lax.scan(block, np.zeros(problem.dim), keys)[0]

    return Task(library.jit(on_jax) if backend == "jax" else on_torch)


def map_estimate(problem: Problem, backend: str, starts: int = 1) -> Task:
    """Take as many gradients as SciPy needs, each for all the starts at once."""
    gradient, count = _gradient(problem, backend), 1
    rows = settings.mode_starts(problem.dim, starts)
    init = load_backend(backend).array(rows if starts > 1 else rows[0])

    def tune(goal: float) -> None:
        nonlocal count
        solver = partial(solve, problem, rows[0])
        count = solver(loosest_tolerance(problem, lambda t: solver(t).x, goal)).nfev

    if backend != "jax":
        return Task(lambda _: [gradient(init) for _ in range(count)], tune=tune)
    jax = import_module("jax")

    @jax.jit
    def repeat(theta: Array, count: int) -> Array:
        return jax.lax.fori_loop(0, count, lambda _, x: 1e-6 * gradient(x), theta)

    return Task(lambda _: repeat(init, count), tune=tune)
