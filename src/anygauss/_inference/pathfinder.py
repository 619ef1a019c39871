"""Multi-path Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022).

Each L-BFGS iterate θ gives the Gaussian N(θ + H∇log p, H). A few draws screen these a
block at a time, and only the best few are kept, so memory does not grow with the path.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygauss._backend.ops import tree_map
from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import factored
from anygauss._errors import Status
from anygauss._inference import elbo
from anygauss._inference.finish import Sampling, finish
from anygauss._inference.outcome import Outcome, PathRecord
from anygauss._inference.starts import Spread, begin
from anygauss._optimize import inverse_hessian, lbfgs
from anygauss._optimize.inverse_hessian import InverseHessian
from anygauss._optimize.review import supervise

_BLOCK = 8
_FINALISTS = 3
_FINAL_DRAWS = 30
_TRACED_BLOCKS = 160
_TEMPERATURE = 3
"""Flattens the paths' shares of the proposals. Bounds understate the mass of a poorly
fitted mode, and variety lightens the weights' tail."""


class Settings(NamedTuple):
    """The arguments of `anygauss.pathfinder`."""

    spread: Spread | None
    history: int
    elbo_draws: int
    stopping: lbfgs.Stopping
    sampling: Sampling


class _Candidates(NamedTuple):
    """Iterates' Gaussians, `[candidates, paths]`, with their screening bounds."""

    mean: Array
    hessian: InverseHessian
    bound: Array


def pathfinder(problem: Problem, starts: Array, settings: Settings) -> Outcome:
    """Fit a Gaussian along each path, and sample from their mixture."""
    ops, xp = problem.ops, problem.xp
    path = begin(problem, starts, settings.spread, settings.history)
    origins, count = path.position, path.value.shape[0]
    # One set of normals serves a whole path, so that its errors cancel in comparisons.
    few, many, dim = -(-settings.elbo_draws // 2), _FINAL_DRAWS // 2, problem.dim
    shape = (count, few + many, dim + settings.history + 1)
    normals = problem.random.normal(Stream.SCREEN, shape, by_row=True)
    screening = elbo.antithetic(ops, normals[:, :few, :])[:, : settings.elbo_draws, :]
    path, finalists, trace = _walk(problem, path, screening, settings)

    present = finalists.bound > -math.inf
    unit = inverse_hessian.identity(ops, tuple(finalists.mean.shape), settings.history)
    stand_ins = xp.broadcast_to(origins, finalists.mean.shape), unit
    gaussians = inverse_hessian.to_gaussian(
        ops, *ops.select(present, finalists[:2], stand_ins)
    )
    deciding = elbo.antithetic(ops, normals[:, few:, :dim])
    bounds = elbo.estimate(problem, gaussians, deciding, present)
    gaussian = ops.pick(ops.moved(gaussians, 0, 1), xp.argmax(bounds, axis=0))
    found = xp.max(bounds, axis=0) > -math.inf
    bounds = elbo.fresh(problem, gaussian, found)
    failed = (bounds == -math.inf) & (path.status != int(Status.INVALID_START))
    status = xp.where(failed, int(Status.NO_APPROXIMATION), path.status)
    record = PathRecord(gaussian, bounds, path.iterations, status, trace)
    # Paths whose bounds disagree have not fitted well, and are then mostly too narrow.
    gap = xp.max(bounds) - xp.min(ops.finite(bounds, math.inf))
    defensive = count > 1 and gap > 0.1
    return finish(problem, record, settings.sampling, bounds / _TEMPERATURE, defensive)


def _walk(
    problem: Problem, path: lbfgs.Path, normals: Array, settings: Settings
) -> tuple[lbfgs.Path, _Candidates, Array]:
    """Run the paths to their ends. Also gives the finalists, and the trace."""
    ops, xp, count = problem.ops, problem.xp, path.value.shape[0]
    step = lbfgs.stepper(problem, problem.density.slope, settings.stopping, path)

    def record(path: lbfgs.Path, _: Any) -> tuple[lbfgs.Path, _Candidates]:
        path = step(path)
        hope = xp.where(path.moved, path.value + path.gain, -math.inf)
        return path, _Candidates(path.position + path.direction, path.hessian, hope)

    def advance(path: lbfgs.Path, state: Any) -> tuple[lbfgs.Path, Any]:
        finalists, trace, blocks = state
        path, block = problem.scan(record, path, _BLOCK)
        # An iterate far below where its path has got to cannot be the best.
        wanted = block.bound > path.value - 2 * problem.dim - 20
        bounds = _bounds(problem, block, normals, wanted)
        both = ops.join([finalists, block._replace(bound=bounds)], axis=0)
        trace = ops.backend.put_row(trace, blocks, ops.finite(bounds.mT, math.nan))
        blocks = xp.minimum(blocks + 1, _TRACED_BLOCKS - 1)
        return path, (_choose(problem, both), trace, blocks)

    nobody = tree_map(
        lambda leaf: xp.stack([leaf] * _FINALISTS),
        _Candidates(path.position, path.hessian, path.value),
    )
    trace = ops.full((count, _TRACED_BLOCKS, _BLOCK), math.nan)
    state = nobody, trace, ops.counter((count,))
    path, (finalists, trace, _) = supervise(
        problem, advance, path, state, settings.stopping
    )
    return path, finalists, xp.reshape(trace, (count, -1))


def _bounds(
    problem: Problem, candidates: _Candidates, normals: Array, wanted: Array
) -> Array:
    ops = problem.ops
    if ops.surely(~wanted):
        return problem.xp.full_like(candidates.bound, -math.inf)
    offsets, log_q = inverse_hessian.draw(ops, candidates.hessian, normals)
    values = problem.density(candidates.mean[..., None, :] + offsets, wanted[..., None])
    return elbo.cut_mean(ops, values - log_q) + problem.dim * factored.HALF_LOG_2PI


def _choose(problem: Problem, candidates: _Candidates) -> _Candidates:
    """Keep each path's best candidates."""
    ops, xp = problem.ops, problem.xp
    total, count = candidates.bound.shape
    best = xp.argsort(-candidates.bound, axis=0)[:_FINALISTS, :]
    chosen = xp.reshape(best * count + ops.arange(count), (-1,))

    def gather(leaf: Array) -> Array:
        rows = xp.take(
            xp.reshape(leaf, (total * count, *leaf.shape[2:])), chosen, axis=0
        )
        return xp.reshape(rows, (_FINALISTS, *leaf.shape[1:]))

    return tree_map(gather, candidates)
