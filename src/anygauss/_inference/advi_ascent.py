"""ADVI's stochastic gradient ascent: trials of the step size, then supervised blocks of steps.

Step i adds η i^(−1/2) g/(1 + √s), where s is a running mean of g² (Kucukelbir et al. 2017).
One more row often adds little to the cost of a call of the density, so several steps are
pooled into one update: their draws are evaluated together, and their lengths add up.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._inference import advi_family, elbo

STEP_SIZES = (0.01, 0.1, 1.0, 10.0, 100.0)
BLOCK = 50
"""The steps of a trial, and those between entries of the trace."""

POOLED_DRAWS = 10
"""Steps are pooled until an update has so many draws. Past that its noise is small, so
it is the number of updates that limits accuracy."""

_LEAST_UPDATES = 50
"""Steps are not pooled into fewer. Each update can only correct so much."""

_TRIAL_DRAWS = 20
"""The draws that rank the trials. Few will do, since all trials share them, and their
step sizes differ tenfold."""


class Schedule(NamedTuple):
    """How many steps are taken, and how many draws each has."""

    steps: int
    gradient_draws: int

    @property
    def pooled(self) -> int:
        """The steps in one update. It divides `BLOCK`."""
        most = min(POOLED_DRAWS // self.gradient_draws, self.steps // _LEAST_UPDATES)
        return max((n for n in range(1, most + 1) if BLOCK % n == 0), default=1)

    @property
    def momentum(self) -> float:
        """The β that keeps an update as stable as its single steps would be.

        Momentum raises the longest stable step by a factor of (1 + β)/(1 − β).
        """
        return (self.pooled - 1) / (self.pooled + 1)


class Ascended(NamedTuple):
    """Where `[chains]` ended.

    Attributes:
        found: Whether the parameters have a finite ELBO.
        trace: The ELBO of each block, `[chains, blocks]`; NaN where there is none.
    """

    parameters: Array
    found: Array
    trace: Array


class _State(NamedTuple):
    """What an update hands to the next.

    Attributes:
        squares: The running mean squares of the gradients.
        velocity: The sum of past directions, each discounted by the momentum.
    """

    parameters: Array
    squares: Array
    velocity: Array

    @classmethod
    def at_rest(cls, xp: Any, parameters: Array) -> _State:
        zeros = xp.zeros_like(parameters)
        return cls(parameters, zeros, zeros)


class _Chain(NamedTuple):
    """A state, with the sds that it began with, and its η."""

    state: _State
    first_sd: Array
    step_size: Array


class _Block(NamedTuple):
    """What a block of steps gave.

    Attributes:
        average: The mean of the parameters that made its draws.
        elbo, best_ratio: The mean and the greatest of its draws' log p − log q.
    """

    chain: _Chain
    average: Array
    elbo: Array
    best_ratio: Array


class _Run(NamedTuple):
    """A chain between blocks.

    Attributes:
        safe, safe_elbo: The best block's mean parameters, to fall back to.
        late_sum, late_blocks: For the average of the run's second half.
    """

    chain: _Chain
    safe: Array
    safe_elbo: Array
    late_sum: Array
    late_blocks: Array


class _Scores(NamedTuple):
    """How good the Gaussians of a stack are.

    Attributes:
        assured: The ELBO less two standard errors. The rougher a fit, the noisier its
            ELBO, so by that alone it would often beat a nearly exact one.
    """

    elbo: Array
    assured: Array


def ascend(problem: Problem, schedule: Schedule, beginnings: Array) -> Ascended:
    """Run each chain from all its `[choices, chains]` beginnings, and then from the best."""
    ops, xp, blocks = problem.ops, problem.xp, -(-schedule.steps // BLOCK)
    shape = (beginnings.shape[1], elbo.FRESH_DRAWS, problem.dim)
    judging = problem.random.normal(Stream.SCREEN, shape, by_row=True)
    chain, scores = _best_trial(
        problem, schedule, beginnings, judging[:, :_TRIAL_DRAWS, :]
    )
    first = chain.state.parameters
    run = _Run(chain, first, scores.assured, *map(xp.zeros_like, (first, scores.elbo)))

    def run_until(end: int, run: _Run, trace: Array) -> tuple[_Run, Array]:
        done = trace.shape[-1]
        if end <= done:
            return run, trace

        def advance(run: _Run, index: Any) -> tuple[_Run, Array]:
            block = _run_block(problem, schedule, run.chain, done + index)
            late = 1 * (done + index >= blocks // 2)
            return _supervise(ops, run, block, late), block.elbo

        run, elbos = problem.scan(advance, run, end - done)
        return run, xp.concat([trace, xp.moveaxis(elbos, 0, -1)], axis=-1)

    # A hierarchy's mode takes an early lead, though it may lead to a far worse optimum.
    # So all the beginnings have the first tenth of the run.
    run, trace = run_until(blocks // 10, run, scores.elbo[..., None])
    run, trace = run_until(blocks, *ops.best((run, trace), run.safe_elbo))

    last = run.chain.state.parameters
    average = ops.replace_nonfinite(run.late_sum / run.late_blocks[:, None, None], last)
    finalists = xp.stack([run.safe, average, last])
    scores = _score(problem, finalists, judging)
    best, chosen = ops.best((scores.elbo, finalists), scores.assured)
    return Ascended(
        ops.replace_nonfinite(chosen),
        best > -math.inf,
        ops.replace_nonfinite(trace, math.nan),
    )


def _best_trial(
    problem: Problem, schedule: Schedule, beginnings: Array, judging: Array
) -> tuple[_Chain, _Scores]:
    """Run the first block with each η, and keep the best for each of `[choices, chains]`."""
    ops, xp = problem.ops, problem.xp
    # The trials are one batch, `[sizes, choices, chains]`, and share their random numbers.
    parameters = xp.stack([beginnings] * len(STEP_SIZES))
    sd = advi_family.marginal_sd(ops, parameters)
    sizes = xp.broadcast_to(ops.array(STEP_SIZES)[:, None, None], sd.shape[:-1])
    trials = _Chain(_State.at_rest(xp, parameters), sd, sizes)
    trials = _run_block(problem, schedule, trials, 0).chain
    scores = _score(problem, trials.state.parameters, judging)
    # A large step's jitter dies away later, but a small step's slowness does not.
    handicap = xp.minimum(xp.log10(sizes), 0.0) * min(schedule.steps / 1000, 2)
    winner = xp.argmax(scores.assured + handicap, axis=0)
    return ops.pick(ops.moved((trials, scores), 0, 2), winner)


def _run_block(
    problem: Problem, schedule: Schedule, chain: _Chain, block: Any
) -> _Block:
    """Take the steps of the block of this number, for `[..., chains]`."""
    ops, xp, dim = problem.ops, problem.xp, problem.dim
    chains, rank = chain.first_sd.shape[-2], chain.state.parameters.shape[-2] - 2
    pooled, momentum = schedule.pooled, schedule.momentum
    updates = min(BLOCK, schedule.steps) // pooled
    estimate = advi_family.estimator(
        ops, rank, dim, problem.density.value_and_grad_at_scale
    )

    shape = (chains, updates, pooled * schedule.gradient_draws, dim + rank)
    normals = problem.random.normal(Stream.GRADIENT, shape, block, by_row=True)
    normals = elbo.centred(ops, normals)
    # The numbers of each update's steps, of which the last block may not need all.
    numbers = ops.as_float(ops.arange(updates * pooled) + (block * BLOCK + 1))
    numbers = xp.reshape(numbers, (updates, pooled))
    lengths = xp.sum(xp.where(numbers <= schedule.steps, numbers**-0.5, 0.0), axis=-1)
    lengths = (1 - momentum) * lengths
    # s is a plain mean of the first ten updates, and then forgets at that pace.
    shares = xp.maximum(pooled / numbers[:, -1], 0.1)
    units = _units(ops, chain)
    # μ may have far to go, but an η over 1 would only throw log D and C about.
    sizes = chain.step_size[..., None, None]
    is_mean = ops.arange(2 + rank)[:, None] == 0
    strides = units * xp.where(is_mean, sizes, xp.minimum(sizes, 1.0))

    def update(carried: tuple[_State, Array], index: Any) -> tuple[Any, Array]:
        state, total = carried
        log_ratios, gradient = estimate(state.parameters, normals[:, index, ...])
        gradient = gradient * units
        if not ops.known_finite(gradient):  # What cannot be squared is left out.
            gradient = xp.where(xp.abs(gradient) < ops.huge**0.5, gradient, 0.0)
        squares = state.squares + shares[index] * (gradient * gradient - state.squares)
        velocity = gradient / (1 + xp.sqrt(squares))
        if momentum:
            velocity = velocity + momentum * state.velocity
        moved = state.parameters + lengths[index] * strides * velocity
        return (_State(moved, squares, velocity), total + state.parameters), log_ratios

    start = chain.state, xp.zeros_like(chain.state.parameters)
    (state, total), log_ratios = problem.scan(update, start, updates)
    average = total / updates
    log_ratios = xp.reshape(
        xp.moveaxis(log_ratios, 0, -2), (*chain.step_size.shape, updates * shape[2])
    )
    log_ratios = log_ratios + advi_family.log_normaliser(ops, average)[..., None]
    best = xp.max(ops.replace_nonfinite(log_ratios, -math.inf), axis=-1)
    return _Block(
        chain._replace(state=state), average, elbo.cut_mean(ops, log_ratios), best
    )


def _units(ops: Ops, chain: _Chain) -> Array:
    """Give what each parameter's steps are measured in: sds for μ, and 1 for the rest.

    Far from a hierarchy's mass the density is wide and flat, so μ's steps must grow with
    the Gaussian. They do not shrink with it, or a passing collapse would trap μ.
    """
    xp, parameters = ops.xp, chain.state.parameters
    sd = xp.maximum(advi_family.marginal_sd(ops, parameters), chain.first_sd)
    return xp.concat([sd[..., None, :], xp.ones_like(parameters[..., 1:, :])], axis=-2)


def _supervise(ops: Ops, run: _Run, block: _Block, late: Any) -> _Run:
    """Carry a block's result forward; or, if it diverged, fall back to smaller steps."""
    xp, chain = ops.xp, run.chain
    better = block.elbo > run.safe_elbo
    safe, safe_elbo = ops.select(
        better, (block.average, block.elbo), (run.safe, run.safe_elbo)
    )
    onward = _Run(
        block.chain,
        safe,
        safe_elbo,
        run.late_sum + late * block.average,
        run.late_blocks + late,
    )
    # Single estimates are noisy, but in a sound block some are near the best ELBO.
    sound = block.best_ratio > run.safe_elbo - (10 + math.sqrt(run.safe.shape[-1]))
    if ops.known_all_true(sound):
        return onward
    again = _Chain(_State.at_rest(xp, run.safe), chain.first_sd, chain.step_size / 10)
    return ops.select(sound, onward, run._replace(chain=again))


def _score(problem: Problem, parameters: Array, normals: Array) -> _Scores:
    """Score a stack on shared normals. Parameters that are not finite get -inf."""
    ops, xp = problem.ops, problem.xp
    finite = xp.all(xp.isfinite(parameters), axis=(-2, -1))
    gaussians = advi_family.as_gaussian(ops, ops.replace_nonfinite(parameters))
    log_ratios = elbo.log_ratios(problem, gaussians, elbo.centred(ops, normals), finite)
    elbos = elbo.cut_mean(ops, log_ratios)
    return _Scores(elbos, elbos - 2 * elbo.standard_error(ops, log_ratios))
