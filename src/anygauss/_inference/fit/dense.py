"""Stage 2, where a dense covariance is affordable: Newton's method on the bound.

In the whitened frame, Stein's lemma turns the scores at draws z into the average
Hessian, E[−score zᵀ]. The draws are antithetic with a covariance of exactly I, so one
round is exact for a Gaussian. They are held fixed, so the bound can judge each step.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._inference import elbo

_GRADIENT_BUDGET = 4000


class _Frame(NamedTuple):
    """The Gaussian of `mean + z @ root`."""

    mean: Array
    root: Array
    log_det: Array


class _Step(NamedTuple):
    """A frame with its bound, and Newton's step from it along the Hessian's `axes`."""

    frame: _Frame
    bound: Array
    axes: Array
    curvatures: Array
    score: Array


class _State(NamedTuple):
    best: _Step
    damping: Array
    active: Array
    rounds: Any


def refine(
    problem: Problem, mean: Array, scale: Array, rival: Array, wanted: Array
) -> Factored:
    """Improve a diagonal Gaussian, until the bound stops rising or cannot reach `rival`."""
    ops, xp, lead, dim = problem.ops, problem.xp, problem.lead, problem.dim
    half = max(2 * dim, 32)
    normals = problem.random.normal(Stream.REFINE, (*lead, half, dim))
    z = elbo.antithetic(ops, xp.linalg.qr(normals)[0] * math.sqrt(half))
    most_rounds = min(max(_GRADIENT_BUDGET // (2 * half), 4), 25)
    negligible = 0.01 + 0.001 * dim

    def arrived(step: _Step) -> Array:
        terms = step.score**2 / step.curvatures + xp.log(step.curvatures) ** 2 / 2
        return xp.sum(terms, axis=-1) < 2 * negligible

    def one_round(state: _State) -> _State:
        best, trial = state.best, _advance(problem, state.best, state.damping)
        step = _measure(problem, trial, z, scale, state.active)
        rise = step.bound - best.bound
        noise = 4 * problem.density.noise(step.bound)
        accepted = state.active & (rise > -noise)
        hopeless = step.bound + 3 * rise < rival - 10
        slow = (rise < negligible) & (rise > noise)
        stuck = (state.damping < 0.03) & (best.bound > -math.inf)
        done = xp.where(accepted, arrived(step) | slow | hopeless, stuck)
        # With no frame accepted yet, the step in hand is a shrinkage: go further.
        retreat = xp.where(best.bound > -math.inf, state.damping / 3, state.damping + 1)
        bolder = xp.where(best.bound > -math.inf, 2 * state.damping, 1.0)
        return _State(
            ops.select(accepted, step, best),
            xp.where(accepted, xp.minimum(bolder, 1.0), retreat),
            state.active & ~done,
            state.rounds + 1,
        )

    eye = xp.broadcast_to(ops.eye(dim), (*lead, dim, dim))
    frame = _Frame(mean, eye * scale[..., None], xp.sum(xp.log(scale), axis=-1))
    nowhere, zeros = ops.full(lead, -math.inf), xp.zeros_like(mean)
    first = _Step(frame, nowhere, eye, zeros + 100, zeros)
    state = problem.loop(
        lambda state: state.active & (state.rounds < most_rounds),
        one_round,
        _State(first, ops.full(lead, 0.0), wanted, 0),
    )
    # A last step that promises so little is safe to take unjudged.
    frame = _advance(problem, state.best, ops.real(arrived(state.best)))
    usable = xp.all(xp.isfinite(xp.log(ops.dot(frame.root.mT, frame.root.mT))), axis=-1)
    return factored.from_square_root(
        ops, frame.mean, ops.select(usable, frame.root, eye)
    )


def _advance(problem: Problem, step: _Step, damping: Array) -> _Frame:
    """Take a share of Newton's step. The stretch is symmetric, so the draws stay put."""
    ops, xp, frame = problem.ops, problem.xp, step.frame
    share = damping[..., None]
    along = step.axes.mT @ frame.root
    stretches = step.curvatures ** (-share / 2)
    # As a natural-gradient step has it, a damped move trusts small curvatures less.
    shift = share * step.score / xp.maximum(step.curvatures, xp.maximum(1 - share, 0.0))
    return _Frame(
        frame.mean + ops.vecmat(shift, along),
        step.axes @ (stretches[..., None] * along),
        frame.log_det + xp.sum(xp.log(stretches), axis=-1),
    )


def _measure(
    problem: Problem, frame: _Frame, z: Array, scale: Array, wanted: Array
) -> _Step:
    ops, xp, draws = problem.ops, problem.xp, z.shape[-2]
    theta = frame.mean[..., None, :] + z @ frame.root
    # Differences want about the conditional sds, which the marginal ones bound.
    scale = xp.minimum(30 * scale, xp.sqrt(ops.dot(frame.root.mT, frame.root.mT)))
    values, gradients = problem.density.slope_at_scale(
        theta, scale[..., None, :], wanted[..., None]
    )
    bound = elbo.cut_mean(ops, values + ops.dot(z, z) / 2) + frame.log_det
    scores = gradients @ frame.root.mT
    score = xp.sum(scores, axis=-2) / draws
    hessian = ops.finite(scores.mT @ z / -draws)
    curvatures, axes = xp.linalg.eigh((hessian + hessian.mT) / 2)
    # For a Gaussian the scores' spread is the curvature. Where the average curvature
    # is far less, it has cancelled between draws, and would send the step too far.
    centred = (scores - score[..., None, :]) @ axes
    spread = xp.sqrt(xp.sum(centred * centred, axis=-2) / draws)
    floor = xp.maximum(spread / 2, math.sqrt(ops.eps))
    return _Step(
        frame,
        bound + problem.dim * factored.HALF_LOG_2PI,
        axes,
        xp.maximum(curvatures, floor),
        ops.vecmat(score, axes),
    )
