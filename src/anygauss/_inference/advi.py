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

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._errors import Status
from anygauss._inference import elbo
from anygauss._inference.finish import Sampling, doubt_where, finish
from anygauss._inference.outcome import Concern, Outcome, PathRecord, Sample

STEP_SIZES = (0.01, 0.1, 1.0, 10.0, 100.0)
BLOCK = 50
"""The steps of a trial, and those between entries of the trace."""


class Settings(NamedTuple):
    """The arguments of `anygauss.advi`."""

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


class _Block(NamedTuple):
    """What a block of steps gave: its last state, mean parameters and bounds."""

    ascent: _Ascent
    average: Array
    bound: Array
    best_bound: Array


class _Run(NamedTuple):
    """A chain between blocks.

    Attributes:
        safe, safe_bound: The best block's mean parameters, to fall back to.
        late_sum, late_blocks: For the average of the late iterates.
    """

    ascent: _Ascent
    step_size: Array
    safe: Array
    safe_bound: Array
    late_sum: Array
    late_blocks: Array


def advi(
    problem: Problem, starts: Array, settings: Settings, given: Factored | None = None
) -> Outcome:
    """Run a chain from each start, with unit covariance or else that of `given`."""
    ops, xp, chains = problem.ops, problem.xp, starts.shape[0]
    first, unit = _initial(ops, starts, settings.rank, given)
    run_block = _block_runner(problem, unit, settings)
    fresh = _Ascent.starting(xp, first)

    # The trials are one batch, `[sizes, chains]`, and share their random numbers.
    sizes = xp.broadcast_to(ops.array(STEP_SIZES)[:, None], (len(STEP_SIZES), chains))
    trials = run_block(
        _Ascent(*(xp.stack([x] * len(STEP_SIZES)) for x in fresh)), sizes, 0
    )
    judging = problem.random.normal(
        Stream.SCREEN, (chains, elbo.FRESH_DRAWS, problem.dim), by_row=True
    )
    bounds = _bounds(problem, trials.ascent.parameters, unit, judging)
    # A large step's jitter dies away later, but a small step's slowness does not.
    handicap = xp.minimum(xp.log10(sizes), 0.0) * min(settings.steps / 1000, 2)
    winner, ascent, size = _best(ops, bounds + handicap, (bounds, trials.ascent, sizes))
    zero = xp.zeros_like(size)
    run = _Run(ascent, size, ascent.parameters, winner, xp.zeros_like(first), zero)

    blocks, trace = -(-settings.steps // BLOCK), winner[None, :]
    if blocks > 1:

        def advance(run: _Run, index: Any) -> tuple[_Run, Array]:
            block = run_block(run.ascent, run.step_size, index + 1)
            return _supervise(
                ops, run, block, 1 * (index + 1 >= blocks * 3 // 4)
            ), block.bound

        run, later = problem.scan(advance, run, blocks - 1)
        trace = xp.concat([trace, later])

    last = run.ascent.parameters
    average = ops.finite(run.late_sum / run.late_blocks[:, None, None], last)
    finalists = xp.stack([average, last, run.safe])
    bounds = _bounds(problem, finalists, unit, judging)
    bound, chosen = _best(ops, bounds, (bounds, finalists))
    gaussian = _gaussian(ops, ops.select(bound > -math.inf, chosen, first), unit)
    bounds = elbo.fresh(problem, gaussian, bound > -math.inf)
    status = ops.counter((chains,), Status.CONVERGED)
    record = PathRecord(
        gaussian,
        bounds,
        ops.counter((chains,), settings.steps),
        xp.where(bounds > -math.inf, status, int(Status.NO_APPROXIMATION)),
        ops.finite(trace.mT, math.nan),
    )
    outcome = finish(problem, record, settings.sampling, bounds)
    if outcome.sample is None:
        return outcome
    return doubt_where(
        problem, outcome, _too_narrow(ops, outcome.sample), Concern.NARROW
    )


def _too_narrow(ops: Ops, sample: Sample) -> Array:
    """Say whether weighting doubles a variance, which k̂ is apt to overlook."""
    xp, rows = ops.xp, sample.proposals.shape[0]
    squares = (sample.proposals - xp.sum(sample.proposals, axis=0) / rows) ** 2
    weights = xp.exp(sample.log_weights - ops.logsumexp(sample.log_weights))
    return xp.any(weights @ squares > 2.2 * xp.sum(squares, axis=0) / rows)


def gradient_terms(
    ops: Ops, loadings: Array, scale: Array, normals: Array, gradient_at: Any
) -> tuple[Array, Array]:
    """Estimate the bound's gradient in μ, log D and C, from `[..., n, d + rank]` normals.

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
    else:  # As the bound is cut to the support, so is its gradient.
        inside = ops.real(values > -math.inf)[..., None]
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
    problem: Problem, unit: Array, settings: Settings
) -> Callable[[_Ascent, Array, Any], _Block]:
    ops, xp, dim, rank = problem.ops, problem.xp, problem.dim, settings.rank
    chains, length = unit.shape[0], min(BLOCK, settings.steps)
    # The chain rule for μ's units, and the zeros of B's upper triangle.
    shape = xp.broadcast_to(
        ops.array(np.triu(np.ones((1 + rank, dim)), -1)), (chains, 1 + rank, dim)
    )
    units = unit[:, None, :]
    shape = xp.concat([units, shape], axis=-2)

    def run_block(ascent: _Ascent, step_size: Array, block: Any) -> _Block:
        normals = problem.random.normal(
            Stream.GRADIENT,
            (chains, length, settings.gradient_draws, dim + rank),
            block,
            by_row=True,
        )
        numbers = ops.real(ops.arange(length) + block * length + 1)
        decay = xp.where(numbers <= settings.steps, numbers ** (-0.5 + 1e-16), 0.0)
        rates = step_size[..., None, None, None] * decay[:, None, None]

        usual = xp.full_like(ascent.share, 0.1)

        def step(state: tuple[_Ascent, Array], index: Any) -> tuple[Any, Array]:
            (parameters, squares, share), total = state
            mean, scale = (
                parameters[..., :1, :] * units,
                xp.exp(parameters[..., 1:2, :]),
            )

            def gradient_at(offsets: Array) -> tuple[Array, Array]:
                return problem.density.slope_at_scale(mean + offsets, scale)

            bound, gradient = gradient_terms(
                ops, parameters[..., 2:, :], scale, normals[:, index, ...], gradient_at
            )
            gradient, next_share = gradient * shape, usual
            if not ops.surely_finite(bound, gradient):  # Then the step is skipped.
                size = bound + xp.sum(gradient * gradient, axis=(-2, -1))
                taken = xp.isfinite(size)[..., None, None]
                gradient = xp.where(taken, gradient, 0.0)
                next_share = xp.where(taken, usual, share)
                share = xp.where(taken, share, 0.0)
            squares = squares + share * (gradient * gradient - squares)
            stride = rates[..., index, :, :] / (1 + xp.sqrt(squares))
            moved = parameters + stride * gradient
            return (_Ascent(moved, squares, next_share), total + moved), bound

        start = ascent, xp.zeros_like(ascent.parameters)
        (ascent, total), bounds = problem.scan(step, start, length)
        bounds, average = (
            ops.finite(xp.moveaxis(bounds, 0, -1), -math.inf),
            total / length,
        )
        rest = dim * factored.HALF_LOG_2PI + xp.sum(average[..., 1, :], axis=-1)
        if rank:
            loadings = ascent.parameters[..., 2:, :]
            gram = loadings @ loadings.mT + ops.eye(rank)
            rest = rest + xp.linalg.slogdet(gram)[1] / 2
        mean, best = elbo.cut_mean(ops, bounds), xp.max(bounds, axis=-1)
        return _Block(ascent, average, mean + rest, best + rest)

    return run_block


def _supervise(ops: Ops, run: _Run, block: _Block, late: Any) -> _Run:
    """Carry a block's result forward; or, if it diverged, fall back to smaller steps."""
    xp = ops.xp
    better = block.bound > run.safe_bound
    safe, safe_bound = ops.select(
        better, (block.average, block.bound), (run.safe, run.safe_bound)
    )
    weight = xp.ones_like(block.bound) * late
    onward = _Run(
        block.ascent,
        run.step_size,
        safe,
        safe_bound,
        run.late_sum + weight[:, None, None] * block.average,
        run.late_blocks + weight,
    )
    back = run._replace(
        ascent=_Ascent.starting(xp, run.safe),
        step_size=run.step_size / 10,
    )
    # Single estimates are noisy, but in a sound block some are near the best bound.
    sound = block.best_bound > run.safe_bound - 10 - math.sqrt(run.safe.shape[-1])
    return ops.select(sound, onward, back)


def _bounds(problem: Problem, parameters: Array, unit: Array, normals: Array) -> Array:
    ops, xp = problem.ops, problem.xp
    finite = xp.all(xp.isfinite(parameters), axis=(-2, -1))
    gaussians = _gaussian(ops, ops.finite(parameters), unit)
    return elbo.estimate(problem, gaussians, normals, finite)


def _best(ops: Ops, scores: Array, options: Any) -> Any:
    """Give each chain its best option, among `[options, chains]`."""
    return ops.pick(ops.moved(options, 0, 1), ops.xp.argmax(scores, axis=0))


def _gaussian(ops: Ops, parameters: Array, unit: Array) -> Factored:
    mean, scale = parameters[..., 0, :] * unit, ops.xp.exp(parameters[..., 1, :])
    return factored.from_loadings(ops, mean, scale, parameters[..., 2:, :], 1)


def _initial(
    ops: Ops, starts: Array, rank: int, given: Factored | None
) -> tuple[Array, Array]:
    """Give the first parameters, and the units of μ: the first sds."""
    xp, (chains, dim) = ops.xp, starts.shape
    unit = scale = xp.ones_like(starts)
    loadings = ops.full((chains, rank, dim), 0.0)
    if given is None:
        # Unit covariance, half of it in B where it can be: B = 0 is a saddle.
        loadings = loadings + ops.array(np.eye(rank, dim))
        scale = scale / xp.sqrt(1 + xp.sum(loadings, axis=-2))
    else:
        unit, scale = xp.sqrt(factored.variance(ops, given)), given.scale
        kept = min(rank, given.variances.shape[-1])
        if kept == 0:  # The mean-field Gaussian nearest to it.
            scale = factored.conditional_scale(ops, given)
        else:
            # The family only widens, so start from a diagonal that fits inside.
            order = xp.argsort(-given.variances, axis=-1)
            directions, variances = ops.take(given[2:], order)
            floor = xp.ones_like(variances[:, :1])
            if variances.shape[-1] == dim:
                floor = variances[:, min(kept, dim - 1), None]
            excess = xp.maximum(variances[:, :kept] / floor - 1, 0.0)
            wide = xp.sqrt(excess)[..., None] * directions[:, :kept, :]
            triangular = xp.linalg.qr(wide)[1]
            loadings = xp.concat([triangular, loadings[:, kept:, :]], axis=-2)
            scale = scale * xp.sqrt(floor)
    head = xp.stack([starts / unit, xp.log(scale)], axis=-2)
    return xp.concat([head, loadings], axis=-2), unit
