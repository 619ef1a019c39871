"""Multi-path Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022).

Each L-BFGS iterate θ gives the Gaussian N(θ + H∇log p, H). A few draws screen these a
block at a time, and only the best few are kept, so memory does not grow with the path.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygauss._backend.ops import tree_map
from anygauss._backend.protocol import Array, State
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._density.quiet import quietly
from anygauss._distributions import factored
from anygauss._errors import Status
from anygauss._inference import elbo, modes
from anygauss._inference.finish import Sampling, finish
from anygauss._inference.outcome import Outcome, PathRecord
from anygauss._inference.starts import Spread, begin
from anygauss._optimize import inverse_hessian, lbfgs
from anygauss._optimize.convergence import supervise
from anygauss._optimize.inverse_hessian import InverseHessian

_BLOCK = 8
_FINALISTS = 3
_FINAL_DRAWS = 30
_TRACED_BLOCKS = 160
_TEMPERATURE = 3
"""Flattens the paths' shares of the proposals. ELBOs understate the mass of a poorly
fitted mode, and variety lightens the weights' tail."""


class Settings(NamedTuple):
    """The arguments of `anygauss.pathfinder`."""

    spread: Spread | None
    history: int
    elbo_draws: int
    stopping: lbfgs.Stopping
    sampling: Sampling


class _Candidates(NamedTuple):
    """Iterates' Gaussians, `[candidates, paths]`, with their screening ELBOs."""

    mean: Array
    hessian: InverseHessian
    elbo: Array


def pathfinder(problem: Problem, settings: Settings, starts: Array) -> Outcome:
    """Fit a Gaussian along each path, and sample from their mixture."""
    ops, xp = problem.ops, problem.xp
    path = begin(problem, starts, settings.spread, settings.history)
    count = starts.shape[0] if settings.spread is None else settings.spread.paths
    origins = path.position[:count, :]
    # One set of normals serves a whole path, so that its errors cancel in comparisons.
    few, many, dim = -(-settings.elbo_draws // 2), _FINAL_DRAWS // 2, problem.dim
    shape = (count, few + many, dim + settings.history + 1)
    normals = problem.random.normal(Stream.SCREEN, shape, by_row=True)
    screening = elbo.antithetic(ops, normals[:, :few, :])[:, : settings.elbo_draws, :]
    later = settings.sampling.proposals + count * (
        _FINALISTS * _FINAL_DRAWS + elbo.FRESH_DRAWS
    )
    with problem.reserving(later), quietly():
        path, finalists, trace = _walk(problem, path, screening, settings)
    ends = modes.ends_of(ops, path)
    own = _first(ends, count)

    present = finalists.elbo > -math.inf
    unit = inverse_hessian.identity(ops, tuple(finalists.mean.shape), settings.history)
    stand_ins = xp.broadcast_to(origins, finalists.mean.shape), unit
    gaussians = inverse_hessian.to_gaussian(
        ops, *ops.select(present, (finalists.mean, finalists.hessian), stand_ins)
    )
    deciding = elbo.antithetic(ops, normals[:, few:, :dim])
    elbos = elbo.estimate(problem, gaussians, deciding, present)
    gaussian = ops.best(gaussians, elbos)
    found = xp.max(elbos, axis=0) > -math.inf
    elbos = elbo.fresh(problem, gaussian, found)
    failed = (elbos == -math.inf) & (own.status != int(Status.INVALID_START))
    failed = failed & (own.status != int(Status.DIVERGED))
    status = xp.where(failed, int(Status.NO_APPROXIMATION), own.status)
    record = PathRecord(gaussian, elbos, own.iterations, status, trace)
    # Paths whose ELBOs differ by more than their noise have not fitted well, and are
    # then mostly too narrow.
    gap = xp.max(elbos) - xp.min(ops.replace_nonfinite(elbos, math.inf))
    defence = ops.as_float(gap > 0.1) if count > 1 else None
    own = own._replace(value=xp.where(elbos > -math.inf, own.value, -math.inf))
    return finish(
        problem, record, settings.sampling, elbos / _TEMPERATURE, own, ends, defence
    )


def _first(tree: State, count: int) -> State:
    """Keep the method's own paths, and drop the scouts that follow them."""
    return tree_map(lambda leaf: leaf[:count, ...], tree)


def _walk(
    problem: Problem, path: lbfgs.Path, normals: Array, settings: Settings
) -> tuple[lbfgs.Path, _Candidates, Array]:
    """Run the paths to their ends. Also gives the finalists, and the trace."""
    ops, xp, count = problem.ops, problem.xp, normals.shape[0]
    step = lbfgs.stepper(
        problem, problem.density.value_and_grad, settings.stopping, path
    )

    def record(path: lbfgs.Path, _: Any) -> tuple[lbfgs.Path, _Candidates]:
        if ops.known_all_true(path.status != lbfgs.RUNNING):
            path = path._replace(moved=xp.zeros_like(path.moved))
        else:
            path = step(path)
        ceiling = xp.where(path.moved, path.value + path.gain, -math.inf)
        iterate = _Candidates(path.position + path.direction, path.hessian, ceiling)
        return path, _first(iterate, count)

    def advance(path: lbfgs.Path, state: Any) -> tuple[lbfgs.Path, Any]:
        finalists, trace, blocks = state
        path, block = problem.scan(record, path, _BLOCK)
        # An iterate far below where its path has got to cannot be the best.
        active = block.elbo > path.value[:count] - 2 * problem.dim - 20
        elbos = _elbos(problem, block, normals, active)
        both = ops.join([finalists, block._replace(elbo=elbos)], axis=0)
        trace = ops.backend.put_row(
            trace, blocks, ops.replace_nonfinite(elbos.mT, math.nan)
        )
        blocks = xp.minimum(blocks + 1, _TRACED_BLOCKS - 1)
        return path, (_choose(problem, both), trace, blocks)

    nobody = tree_map(
        lambda leaf: xp.stack([leaf] * _FINALISTS),
        _first(_Candidates(path.position, path.hessian, path.value), count),
    )
    trace = ops.full((count, _TRACED_BLOCKS, _BLOCK), math.nan)
    state = nobody, trace, ops.int_full((count,))
    path, (finalists, trace, _) = supervise(
        problem, advance, path, state, settings.stopping
    )
    return path, finalists, xp.reshape(trace, (count, -1))


def _elbos(
    problem: Problem, candidates: _Candidates, normals: Array, active: Array
) -> Array:
    ops = problem.ops
    if ops.known_all_true(~active):
        return problem.xp.full_like(candidates.elbo, -math.inf)
    offsets, log_q = inverse_hessian.draw(ops, candidates.hessian, normals)
    values = problem.density(candidates.mean[..., None, :] + offsets, active[..., None])
    return elbo.cut_mean(ops, values - log_q) + problem.dim * factored.HALF_LOG_2PI


def _choose(problem: Problem, candidates: _Candidates) -> _Candidates:
    """Keep each path's best candidates."""
    ops, xp = problem.ops, problem.xp
    total, count = candidates.elbo.shape
    best = xp.argsort(-candidates.elbo, axis=0)[:_FINALISTS, :]
    chosen = xp.reshape(best * count + ops.arange(count), (-1,))

    def gather(leaf: Array) -> Array:
        rows = xp.take(
            xp.reshape(leaf, (total * count, *leaf.shape[2:])), chosen, axis=0
        )
        return xp.reshape(rows, (_FINALISTS, *leaf.shape[1:]))

    return tree_map(gather, candidates)
