"""The operations that no peer covers. Each builder prepares one call to time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import anygauss as ag
from benchmarks.common.arrays import Array, Backend, Floats, load_backend
from benchmarks.common.timing import Task
from benchmarks.speed.ours import make_target
from benchmarks.speed.problems import PROBLEMS, Chain

Call: TypeAlias = Callable[[int], Any]

DIM, RANK, ROWS = 1000, 10, 1000
LEAVES = 200


def _normals(backend: Backend, *shape: int) -> Array:
    return backend.array(np.random.default_rng(0).standard_normal(shape))


def _method(name: str, size: str, backend: Backend, batched: bool = True) -> Call:
    log_density, init = PROBLEMS[size]().bind(backend)
    target = ag.Target(log_density, batched=batched)
    return lambda seed: getattr(ag, name)(target, init, rng=seed).draws


def _many_leaves(count: int, backend: Backend) -> Call:
    """Fit one density, whose 400 coordinates are split among `count` leaves."""
    log_density, flat = Chain(2 * LEAVES).bind(backend)
    parts = np.split(np.zeros(flat.shape), count)
    init = {f"leaf{index:03}": backend.array(part) for index, part in enumerate(parts)}

    def joined(position: dict[str, Array]) -> Array:
        leaves = [position[name] for name in init]
        return log_density(backend.xp.concat(leaves, axis=-1))

    target = ag.Target(joined, batched=True)
    return lambda seed: ag.pathfinder(target, init, rng=seed).draws


def _gaussian(use: Callable[[ag.Gaussian, Array], Any], backend: Backend) -> Call:
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((DIM, RANK))).Q
    gaussian = ag.Gaussian.low_rank(
        _normals(backend, DIM),
        backend.array(np.linspace(0.5, 2, DIM)),
        backend.array(basis.T),
        backend.array(np.linspace(0.1, 10, RANK)),
    )
    points = _normals(backend, ROWS, DIM)
    return lambda _: use(gaussian, points)


def _from_covariance(backend: Backend) -> Call:
    mean, matrix = _normals(backend, 100), backend.array(np.eye(100) + 0.5)
    return lambda _: ag.Gaussian.from_covariance(mean, matrix).variances


def _round_trip(constraint: Any, value: Floats, backend: Backend) -> Call:
    """Unconstrain a position, and constrain it again."""
    target = ag.Target(backend.xp.sum, constraints=constraint)
    position = backend.array(value)
    return lambda _: target.constrain(target.unconstrain(position))


def _after_fit(use: Callable[[ag.Approximation], Any], backend: Backend) -> Call:
    log_density, init = PROBLEMS["medium"]().bind(backend)
    result = ag.pathfinder(ag.Target(log_density, batched=True), init, rng=0)
    return lambda _: use(result)


def _psis(backend: Backend) -> Call:
    log_weights = _normals(backend, 4000)
    return lambda _: ag.psis(log_weights).log_weights


_GAUSSIAN_USES: dict[str, Callable[[ag.Gaussian, Array], Any]] = {
    "sample": lambda gaussian, _: gaussian.sample(ROWS, rng=0),
    "log_density": lambda gaussian, points: gaussian.log_density(points),
    "color": lambda gaussian, points: gaussian.color(points),
    "whiten": lambda gaussian, points: gaussian.whiten(points),
    "variance": lambda gaussian, _: gaussian.variance,
    "covariance": lambda gaussian, _: gaussian.covariance(),
}
_RESULT_USES: dict[str, Callable[[ag.Approximation], Any]] = {
    "summary": lambda result: str(result.summary()),
    "sample": lambda result: result.sample(ROWS, rng=0),
    "inits": lambda result: result.inits(4, rng=0),
    "weighted.resample": lambda result: result.weighted.resample(ROWS, rng=0),
}
_RISING = np.linspace(0.1, 0.9, DIM)
_CORRELATION = 0.5 * np.eye(math.isqrt(DIM)) + 0.5
_CONSTRAINED = {
    "positive": (ag.constraints.positive, _RISING),
    "interval": (ag.constraints.interval(0.0, 1.0), _RISING),
    "ordered": (ag.constraints.ordered, _RISING),
    "simplex": (ag.constraints.simplex, _RISING / _RISING.sum()),
    "zero_sum": (ag.constraints.zero_sum, _RISING - _RISING.mean()),
    "correlation_cholesky": (
        ag.constraints.correlation_cholesky,
        np.linalg.cholesky(_CORRELATION),
    ),
    "positive_definite": (ag.constraints.positive_definite, _CORRELATION),
}

OPERATIONS: dict[str, Callable[[Backend], Call]] = {
    "laplace, d = 10": partial(_method, "laplace", "small"),
    "laplace, d = 100": partial(_method, "laplace", "medium"),
    "fit, d = 10": partial(_method, "fit", "small"),
    "fit, d = 10, unbatched": partial(_method, "fit", "small", batched=False),
    "pathfinder, d = 10": partial(_method, "pathfinder", "small"),
    "pathfinder, d = 10, unbatched": partial(
        _method, "pathfinder", "small", batched=False
    ),
    "pathfinder, d = 400 in 1 leaf": partial(_many_leaves, 1),
    f"pathfinder, d = 400 in {LEAVES} leaves": partial(_many_leaves, LEAVES),
    **{f"Gaussian.{k}": partial(_gaussian, use) for k, use in _GAUSSIAN_USES.items()},
    "Gaussian.from_covariance, d = 100": _from_covariance,
    **{f"constraints.{k}": partial(_round_trip, *c) for k, c in _CONSTRAINED.items()},
    **{f"result.{k}, d = 100": partial(_after_fit, u) for k, u in _RESULT_USES.items()},
    "psis, 4000 weights": _psis,
}


def operation(name: str, backend: str) -> Task:
    return Task(OPERATIONS[name](load_backend(backend)))


def scaled(method: str, backend: str, dim: int, draws: int, paths: int) -> Task:
    """Run a method on a density whose cost, and gradient's, is linear in `dim`."""
    target, init = make_target(Chain(dim), backend)
    call = partial(getattr(ag, method), target, init, draws=draws, paths=paths)
    return Task(lambda seed: call(rng=seed).draws)
