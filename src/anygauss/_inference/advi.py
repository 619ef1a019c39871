"""ADVI (Kucukelbir et al. 2017) over N(μ, BBᵀ + D²) (Ong, Nott and Smith 2018).

The parameters are μ, log D and C = (D⁻¹B)ᵀ, so that a draw is μ + D(ε + Cᵀz). The only
matrix solved is I + CCᵀ, of rank × rank, and nothing cancels as an entry of D nears 0.
They are packed as the rows of one `[..., 2 + rank, d]` array.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.ops import Ops, tree_map
from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._errors import Status
from anygauss._inference import elbo, modes, scouting
from anygauss._inference.finish import Sampling, finish
from anygauss._inference.outcome import Outcome, PathRecord
from anygauss._inference.starts import Spread
from anygauss._optimize.lbfgs import Stopping

STEP_SIZES = (0.01, 0.1, 1.0, 10.0, 100.0)
BLOCK = 50
"""The steps of a trial, and those between entries of the trace."""


class Settings(NamedTuple):
    """The arguments of `anygauss.advi`."""

    spread: Spread | None
    rank: int
    steps: int
    gradient_draws: int
    sampling: Sampling


class _Ascent(NamedTuple):
    """The parameters, and the running mean squares of their gradients.

    Attributes:
        share: What the next gradient will count for in that mean, `[..., 1, 1]`.
    """

    parameters: Array
    squares: Array
    share: Array

    @classmethod
    def starting(cls, xp: Any, parameters: Array) -> _Ascent:
        squares = xp.zeros_like(parameters)
        return cls(parameters, squares, squares[..., :1, :1] + 1)


class _Beginning(NamedTuple):
    """The first parameters, and the units of μ."""

    parameters: Array
    unit: Array


class _Block(NamedTuple):
    """What a block of steps gave: its last state, mean parameters and ELBOs."""

    ascent: _Ascent
    average: Array
    elbo: Array
    best_elbo: Array


class _Run(NamedTuple):
    """A chain between blocks.

    Attributes:
        unit: What μ is measured in: the first sds.
        safe, safe_elbo: The best block's mean parameters, to fall back to.
        late_sum, late_blocks: For the average of the late iterates.
    """

    ascent: _Ascent
    unit: Array
    step_size: Array
    safe: Array
    safe_elbo: Array
    late_sum: Array
    late_blocks: Array


def advi(
    problem: Problem, settings: Settings, starts: Array, given: Factored | None = None
) -> Outcome:
    """Run a chain from each start, or from each Gaussian of `given`."""
    ops, xp, chains = problem.ops, problem.xp, starts.shape[0]
    # As exact as `map_estimate`: a looser climb stops early on the ridge of unscaled data.
    stopping = Stopping(
        max_iterations=1000, tolerance=4 * math.sqrt(ops.eps), nudge=True
    )
    with problem.reserving(settings.sampling.proposals + 5 * chains * elbo.FRESH_DRAWS):
        ends = modes.ends_of(
            ops, modes.ascend(problem, starts, settings.spread, 10, stopping)
        )
        own = tree_map(lambda leaf: leaf[:chains, ...], ends)
        judging = problem.random.normal(
            Stream.SCREEN, (chains, elbo.FRESH_DRAWS, problem.dim), by_row=True
        )
        run, trace = _ascend(
            problem,
            settings,
            _beginnings(ops, settings.rank, starts, own, given),
            judging,
        )

    last = run.ascent.parameters
    average = ops.replace_nonfinite(run.late_sum / run.late_blocks[:, None, None], last)
    finalists = xp.stack([run.safe, average, last])
    elbos = _elbos(problem, finalists, run.unit, judging)
    best, chosen = ops.best((elbos, finalists), elbos)
    gaussian = _gaussian(ops, ops.replace_nonfinite(chosen), run.unit)
    elbos = elbo.fresh(problem, gaussian, best > -math.inf)
    status = ops.int_full((chains,), Status.CONVERGED)
    status = xp.where(elbos > -math.inf, status, int(Status.NO_APPROXIMATION))
    # The climb shows an improper density that a Gaussian only drifts along.
    improper = (own.status == int(Status.DIVERGED)) | (own.status == int(Status.FLAT))
    status = xp.where(improper, own.status, status)
    steps = ops.int_full((chains,), settings.steps)
    record = PathRecord(gaussian, elbos, steps, status, trace)
    # The chains may have crossed to other modes than their starts' own.
    home = scouting.Leads(gaussian.mean[:, None, :], ops.full((chains, 1), 1.0))
    reached = tree_map(
        lambda leaf: leaf[:, 0, ...],
        scouting.follow(problem, gaussian, elbos - math.inf, home),
    )
    return finish(problem, record, settings.sampling, elbos, reached, ends)


def _beginnings(
    ops: Ops, rank: int, starts: Array, climbed: modes.Ends, given: Factored | None
) -> _Beginning:
    """Give each chain's choices of where to begin, `[choices, chains]`.

    A unit Gaussian at the start suits a hierarchy, whose mode is far from its mass. The
    mode, with the scales found on the way there, suits data in any units.
    """
    if given is not None:
        return ops.expand(_from_gaussian(ops, rank, given), 0)
    plain = _diagonal(ops, rank, starts, ops.xp.ones_like(starts))
    scaled = _diagonal(ops, rank, climbed.position, climbed.scale)
    scaled = ops.select(climbed.value > -math.inf, scaled, plain)
    return tree_map(lambda *leaves: ops.xp.stack(leaves), plain, scaled)


def _ascend(
    problem: Problem, settings: Settings, beginnings: _Beginning, judging: Array
) -> tuple[_Run, Array]:
    """Try each beginning with each step size, and run on with the best. Also gives the trace."""
    ops, xp = problem.ops, problem.xp
    choices, chains = beginnings.unit.shape[:2]
    run_block = _block_runner(problem, chains, settings)
    # The trials are one batch, `[trials, chains]`, and share their random numbers.
    first, unit = (xp.concat([leaf] * len(STEP_SIZES)) for leaf in beginnings)
    sizes = ops.array(np.repeat(STEP_SIZES, choices)[:, None] * np.ones(chains))
    trials = run_block(_Ascent.starting(xp, first), unit, sizes, 0).ascent
    elbos = _elbos(problem, trials.parameters, unit, judging)
    # A large step's jitter dies away later, but a small step's slowness does not.
    handicap = xp.minimum(xp.log10(sizes), 0.0) * min(settings.steps / 1000, 2)
    winner, ascent, unit, size = ops.best(
        (elbos, trials, unit, sizes), elbos + handicap
    )
    zeros = xp.zeros_like(ascent.parameters), xp.zeros_like(size)
    run = _Run(ascent, unit, size, ascent.parameters, winner, *zeros)

    blocks, trace = -(-settings.steps // BLOCK), winner[None, :]
    if blocks > 1:

        def advance(run: _Run, index: Any) -> tuple[_Run, Array]:
            block = run_block(run.ascent, run.unit, run.step_size, index + 1)
            return _supervise(
                ops, run, block, 1 * (index + 1 >= blocks * 3 // 4)
            ), block.elbo

        run, later = problem.scan(advance, run, blocks - 1)
        trace = xp.concat([trace, later])
    return run, ops.replace_nonfinite(trace.mT, math.nan)


def gradient_terms(
    ops: Ops, loadings: Array, scale: Array, normals: Array, gradient_at: Any
) -> tuple[Array, Array]:
    """Estimate the ELBO's gradient in μ, log D and C, from `[..., n, d + rank]` normals.

    `gradient_at` takes offsets from μ to the target's values and gradients there. Only
    the draws are differentiated, not q's density, so an exact fit has no noise.
    """
    xp, (rank, dim), draws = ops.xp, loadings.shape[-2:], normals.shape[-2]
    spread = pulled = normals
    if rank:
        own, shared = normals[..., :dim], normals[..., dim:]
        spread = own + shared @ loadings
        # The excess over 1 keeps the matrix regular when CCᵀ dwarfs the identity.
        gram = loadings @ loadings.mT
        gram = gram + ops.eye(rank) * (1 + 4 * ops.eps * gram)
        weights = ops.backend.solve_positive(gram, shared - own @ loadings.mT)
        pulled = own + weights @ loadings  # (I + CᵀC)⁻¹ spread
    values, gradients = gradient_at(scale * spread)
    residual = scale * gradients + pulled
    values = values + ops.dot(spread, pulled) / 2
    if draws == 1:
        value, terms = values[..., 0], [residual / scale, residual * spread]
    else:  # As the ELBO is cut to the support, so is its gradient.
        inside = ops.as_float(values > -math.inf)[..., None]
        residual = residual * inside / xp.sum(inside, axis=-2, keepdims=True)
        value = elbo.cut_mean(ops, values)
        terms = [
            xp.sum(term, axis=-2, keepdims=True)
            for term in (residual / scale, residual * spread)
        ]
    if rank:
        terms.append(shared.mT * residual if draws == 1 else shared.mT @ residual)
    return value, xp.concat([ops.backend.materialize(t) for t in terms], axis=-2)


def _block_runner(
    problem: Problem, chains: int, settings: Settings
) -> Callable[[_Ascent, Array, Array, Any], _Block]:
    ops, xp, dim, rank = problem.ops, problem.xp, problem.dim, settings.rank
    length, identity = min(BLOCK, settings.steps), ops.eye(rank)
    # B's upper triangle is zero.
    free = ops.array(np.triu(np.ones((1 + rank, dim)), -1))

    def run_block(ascent: _Ascent, unit: Array, step_size: Array, block: Any) -> _Block:
        units = unit[..., None, :]  # The chain rule for μ.
        shape = xp.concat(
            [units, xp.broadcast_to(free, (*unit.shape[:-1], 1 + rank, dim))], axis=-2
        )
        normals = problem.random.normal(
            Stream.GRADIENT,
            (chains, length, settings.gradient_draws, dim + rank),
            block,
            by_row=True,
        )
        numbers = ops.as_float(ops.arange(length) + block * length + 1)
        decay = xp.where(numbers <= settings.steps, numbers**-0.5, 0.0)
        rates = step_size[..., None, None, None] * decay[:, None, None]

        usual = xp.full_like(ascent.share, 0.1)

        def step(state: tuple[_Ascent, Array], index: Any) -> tuple[Any, Array]:
            (parameters, squares, share), total = state
            mean = parameters[..., :1, :] * units
            scale = xp.exp(parameters[..., 1:2, :])

            def gradient_at(offsets: Array) -> tuple[Array, Array]:
                found = problem.density.value_and_grad_at_scale(mean + offsets, scale)
                return found.value, found.gradient

            estimate, gradient = gradient_terms(
                ops, parameters[..., 2:, :], scale, normals[:, index, ...], gradient_at
            )
            gradient, next_share = gradient * shape, usual
            if not ops.known_finite(estimate, gradient):  # Then the step is skipped.
                size = estimate + xp.sum(gradient * gradient, axis=(-2, -1))
                taken = xp.isfinite(size)[..., None, None]
                gradient = xp.where(taken, gradient, 0.0)
                next_share = xp.where(taken, usual, share)
                share = xp.where(taken, share, 0.0)
            squares = squares + share * (gradient * gradient - squares)
            stride = rates[..., index, :, :] / (1 + xp.sqrt(squares))
            moved = parameters + stride * gradient
            return (_Ascent(moved, squares, next_share), total + moved), estimate

        start = ascent, xp.zeros_like(ascent.parameters)
        (ascent, total), elbos = problem.scan(step, start, length)
        elbos = ops.replace_nonfinite(xp.moveaxis(elbos, 0, -1), -math.inf)
        average = total / length
        rest = dim * factored.HALF_LOG_2PI + xp.sum(average[..., 1, :], axis=-1)
        if rank:
            loadings = ascent.parameters[..., 2:, :]
            gram = loadings @ loadings.mT + identity
            rest = rest + xp.linalg.slogdet(gram)[1] / 2
        mean, best = elbo.cut_mean(ops, elbos), xp.max(elbos, axis=-1)
        return _Block(ascent, average, mean + rest, best + rest)

    return run_block


def _supervise(ops: Ops, run: _Run, block: _Block, late: Any) -> _Run:
    """Carry a block's result forward; or, if it diverged, fall back to smaller steps."""
    xp = ops.xp
    better = block.elbo > run.safe_elbo
    safe, safe_elbo = ops.select(
        better, (block.average, block.elbo), (run.safe, run.safe_elbo)
    )
    weight = xp.ones_like(block.elbo) * late
    onward = _Run(
        block.ascent,
        run.unit,
        run.step_size,
        safe,
        safe_elbo,
        run.late_sum + weight[:, None, None] * block.average,
        run.late_blocks + weight,
    )
    back = run._replace(
        ascent=_Ascent.starting(xp, run.safe), step_size=run.step_size / 10
    )
    # Single estimates are noisy, but in a sound block some are near the best ELBO.
    sound = block.best_elbo > run.safe_elbo - 10 - math.sqrt(run.safe.shape[-1])
    return ops.select(sound, onward, back)


def _elbos(problem: Problem, parameters: Array, unit: Array, normals: Array) -> Array:
    ops, xp = problem.ops, problem.xp
    finite = xp.all(xp.isfinite(parameters), axis=(-2, -1))
    gaussians = _gaussian(ops, ops.replace_nonfinite(parameters), unit)
    return elbo.estimate(problem, gaussians, normals, finite)


def _gaussian(ops: Ops, parameters: Array, unit: Array) -> Factored:
    mean, scale = parameters[..., 0, :] * unit, ops.xp.exp(parameters[..., 1, :])
    return factored.from_loadings(ops, mean, scale, parameters[..., 2:, :], 1)


def _diagonal(ops: Ops, rank: int, mean: Array, sd: Array) -> _Beginning:
    """Begin with independent coordinates, half of whose variance is B's where it can be.

    B = 0 is a saddle.
    """
    xp, (chains, dim) = ops.xp, mean.shape
    loadings = ops.full((chains, rank, dim), 0.0) + ops.array(np.eye(rank, dim))
    return _pack(ops, mean, sd, sd / xp.sqrt(1 + xp.sum(loadings, axis=-2)), loadings)


def _from_gaussian(ops: Ops, rank: int, given: Factored) -> _Beginning:
    """Begin as near to a stack of Gaussians as the family allows."""
    xp, (chains, dim) = ops.xp, given.mean.shape
    loadings = ops.full((chains, rank, dim), 0.0)
    kept = min(rank, given.variances.shape[-1])
    unit = xp.sqrt(factored.variance(ops, given))
    if kept == 0:  # The mean-field Gaussian nearest to it.
        return _pack(
            ops, given.mean, unit, factored.conditional_scale(ops, given), loadings
        )
    # The family only widens, so start from a diagonal that fits inside.
    order = xp.argsort(-given.variances, axis=-1)
    directions, variances = ops.take((given.directions, given.variances), order)
    floor = xp.ones_like(variances[:, :1])
    if variances.shape[-1] == dim:
        floor = variances[:, min(kept, dim - 1), None]
    excess = xp.maximum(variances[:, :kept] / floor - 1, 0.0)
    triangular = xp.linalg.qr(xp.sqrt(excess)[..., None] * directions[:, :kept, :])[1]
    loadings = xp.concat([triangular, loadings[:, kept:, :]], axis=-2)
    return _pack(ops, given.mean, unit, given.scale * xp.sqrt(floor), loadings)


def _pack(
    ops: Ops, mean: Array, unit: Array, scale: Array, loadings: Array
) -> _Beginning:
    head = ops.xp.stack([mean / unit, ops.xp.log(scale)], axis=-2)
    return _Beginning(ops.xp.concat([head, loadings], axis=-2), unit)
