"""Refining a Gaussian in time and memory linear in d: a diagonal and a few directions.

Rounds alternate between the diagonal, from Stein's lemma, and the directions, from
Lanczos's method on the average Hessian. Each also moves the mean. A round's step is
kept only as far as the ELBO, on fresh draws, agrees.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._inference import elbo

_MOST_ROUNDS = 12
_SCORE_DRAWS = 64
_JUDGING_DRAWS = 16
_DAMPINGS = (0.1, 0.4, 1.0)


class _State(NamedTuple):
    """The Gaussian so far.

    Attributes:
        failures: For how many rounds in a row it has hardly improved.
        turn: Whether the next round is for the directions.
    """

    gaussian: Factored
    failures: Array
    turn: Array
    rounds: Any


def refine(
    problem: Problem,
    mean: Array,
    scale: Array,
    best_elbo: Array,
    patient: bool,
    rank: int,
) -> Factored:
    """Improve a diagonal Gaussian, until the ELBO stops rising or cannot reach `best_elbo`.

    Unless `patient`, a gain that is small beside the dimension is left to the chains.
    """
    ops, xp, batch_shape = problem.ops, problem.xp, problem.batch_shape
    axis = len(problem.batch_shape)

    def improving(state: _State) -> Array:
        return (state.failures < 2) & (state.rounds < _MOST_ROUNDS)

    def one_round(state: _State) -> _State:
        g, needed = state.gaussian, improving(state)
        shape = (*batch_shape, (_SCORE_DRAWS + _JUDGING_DRAWS) // 2, problem.dim)
        normals = problem.random.normal(Stream.REFINE, shape, state.rounds)
        z, judging = (
            elbo.antithetic(ops, elbo.standardised(ops, part))
            for part in (
                normals[..., : _SCORE_DRAWS // 2, :],
                normals[..., _SCORE_DRAWS // 2 :, :],
            )
        )
        gradient, stretch = _stein(problem, g, z, needed)
        # Directions wait for the diagonal, lest they be spent on its errors.
        changes = xp.log(stretch)
        turn = ~state.turn & (ops.dot(changes, changes) < 4 * problem.dim)
        aim = g
        if rank:
            turning = needed & state.turn
            aim = problem.when(turning, lambda: _lanczos(problem, g, z, turning), g)
            stretch = xp.where(turning[..., None], 1.0, stretch)
        steps = [g, *(_damped(aim, stretch, gradient, share) for share in _DAMPINGS)]
        options = ops.join([ops.expand(step, axis) for step in steps], axis)
        elbos = elbo.estimate(
            problem, options, judging[..., None, :, :], needed[..., None]
        )
        best = xp.max(elbos, axis=-1)
        rise = best - elbos[..., 0]
        failures = xp.where(
            rise > (0.05 if patient else 0.05 + 0.002 * problem.dim),
            0,
            state.failures + 1,
        )
        hopeless = (best + 10 * rise < best_elbo - 10) & (state.rounds > 0)
        chosen = ops.pick(options, xp.argmax(elbos, axis=-1))
        return _State(chosen, xp.where(hopeless, 2, failures), turn, state.rounds + 1)

    first = factored.diagonal(ops, mean, scale, rank)
    start = _State(first, ops.int_full(batch_shape), ops.flags(batch_shape, False), 0)
    return problem.loop(improving, one_round, start).gaussian


def _damped(aim: Factored, stretch: Array, gradient: Array, share: float) -> Factored:
    """Go a share of the way to the stretched scale and to Newton's mean."""
    new = aim._replace(scale=aim.scale * stretch**share)
    score = factored.whiten_gradient(new, gradient[..., None, :])
    return new._replace(mean=factored.color(new, share * score)[..., 0, :])


def _gradients(problem: Problem, g: Factored, theta: Array, active: Array) -> Array:
    scale = g.scale[..., None, :]
    return problem.density.value_and_grad_at_scale(
        theta, scale, active[..., None]
    ).gradient


def _stein(
    problem: Problem, g: Factored, z: Array, active: Array
) -> tuple[Array, Array]:
    """Give the mean gradient, and the factors by which the scale should change."""
    ops, xp, draws = problem.ops, problem.xp, z.shape[-2]
    gradients = _gradients(problem, g, factored.color(g, z), active)
    gradient = xp.sum(gradients, axis=-2) / draws
    # The Gaussian's own score is subtracted, and with it most of the noise.
    excess = (gradient[..., None, :] - gradients) * g.scale[..., None, :]
    excess = excess - factored.stretch(g, z, -0.5)
    offsets = factored.stretch(g, z, 0.5)
    curvature = 1 + xp.sum(excess * offsets, axis=-2) / draws
    spread = xp.sqrt(xp.sum((excess + offsets) ** 2, axis=-2) / draws)
    floor = xp.maximum(xp.minimum(spread / 2, 0.5), math.sqrt(ops.eps))
    return gradient, xp.maximum(curvature, floor) ** -0.5


def _lanczos(problem: Problem, g: Factored, z: Array, active: Array) -> Factored:
    """Give `g` the directions in which the average Hessian is least like its diagonal."""
    ops, xp, (*batch_shape, rank, dim) = problem.ops, problem.xp, g.directions.shape
    size, scale = min(3 * rank + 6, dim), g.scale[..., None, :]
    sites = factored.color(g, elbo.antithetic(ops, z[..., :2, :]))

    def extend(state: tuple[Array, Array], index: Any) -> tuple[Any, Array]:
        basis, vector = state
        # The trace of noise restarts the search when it has exhausted a subspace.
        noise = problem.random.normal(Stream.LANCZOS, (*batch_shape, dim), index)
        vector = vector + 1e-3 / math.sqrt(dim) * noise
        for _ in range(2):
            vector = vector - ops.vecmat(ops.matvec(basis, vector), basis)
        vector = vector / xp.sqrt(ops.dot(vector, vector))[..., None]
        step = 0.5 * scale * vector[..., None, :]
        ends = xp.concat([sites - step, sites + step], axis=-2)
        gradients = _gradients(problem, g, ends, active) * scale
        product = xp.sum(gradients[..., :4, :] - gradients[..., 4:, :], axis=-2) / 4
        basis = ops.backend.put_row(
            basis, ops.int_full(tuple(batch_shape)) + index, vector
        )
        return (basis, product), ops.matvec(basis, product)

    start = ops.full((*batch_shape, size, dim), 0.0), xp.zeros_like(g.mean)
    (basis, _), rows = problem.scan(extend, start, size)
    lower = ops.replace_nonfinite(xp.moveaxis(rows, 0, -2))
    curvatures, axes = xp.linalg.eigh(lower + lower.mT - lower * ops.eye(size))
    curvatures = xp.where(curvatures > ops.eps, curvatures, 1.0)
    chosen = xp.argsort(-xp.abs(xp.log(curvatures)), axis=-1)[..., :rank]
    axes, curvatures = ops.take((axes.mT, curvatures), chosen)
    return g._replace(directions=axes @ basis, variances=1 / curvatures)
