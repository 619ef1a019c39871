"""Refining a Gaussian with a dense covariance: Newton's method on the ELBO.

In the whitened frame, Stein's lemma turns the scores at draws z into the average
Hessian, E[−score zᵀ]. The draws are antithetic with a covariance of exactly I, so one
round is exact for a Gaussian. They are held fixed, so the ELBO can judge each step.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._density.source import Frame
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._inference import elbo

_MOST_GRADIENTS = 4000
"""As many as the proposals that the Gaussian serves."""

_BEYOND_WEIGHTS = 6.0
"""A nonlinearity at which the log ratios' variance is about 2, however good the fit."""


class _Frame(NamedTuple):
    """The Gaussian of `mean + z @ root`."""

    mean: Array
    root: Array
    log_det: Array


class _Step(NamedTuple):
    """A frame with its ELBO, and Newton's step from it along the Hessian's `axes`.

    Attributes:
        nonlinearity: The mean square of the scores' even part, which no Gaussian has.
    """

    frame: _Frame
    elbo: Array
    axes: Array
    curvatures: Array
    score: Array
    nonlinearity: Array


class _State(NamedTuple):
    best: _Step
    damping: Array
    active: Array
    rounds: Any


def refine(
    problem: Problem, mean: Array, scale: Array, best_elbo: Array, patient: bool
) -> Factored:
    """Improve a diagonal Gaussian, until the ELBO stops rising or cannot reach `best_elbo`.

    Unless `patient`, it also stops once it is plain that chains will have to take over.
    """
    ops, xp, batch_shape = problem.ops, problem.xp, problem.batch_shape
    dim = problem.dim
    # d pairs determine the Hessian, and the spare ones average what is not quadratic.
    half = dim + (6 if problem.density.differenced else 24)
    normals = problem.random.normal(Stream.REFINE, (*batch_shape, half, dim))
    z = elbo.antithetic(ops, xp.linalg.qr(normals)[0] * math.sqrt(half))
    most_rounds = min(max(_MOST_GRADIENTS // (2 * half), 4), 25)
    negligible = 0.01 + 0.001 * dim

    def arrived(step: _Step) -> Array:
        terms = step.score**2 / step.curvatures + xp.log(step.curvatures) ** 2 / 2
        return xp.sum(terms, axis=-1) < 2 * negligible

    def one_round(state: _State) -> _State:
        best, trial = state.best, _advance(problem, state.best, state.damping)
        step = _measure(problem, trial, z, scale, state.active)
        rise = step.elbo - best.elbo
        noise = 4 * problem.density.noise(step.elbo)
        accepted = state.active & (rise > -noise)
        hopeless = step.elbo + 3 * rise < best_elbo - 10
        slow = (rise < negligible) & (rise > noise)
        stuck = (state.damping < 0.03) & (best.elbo > -math.inf)
        if not patient:
            roughly_right = xp.max(xp.abs(xp.log(step.curvatures)), axis=-1) < 3
            slow = slow | (
                (step.nonlinearity > _BEYOND_WEIGHTS)
                & (roughly_right | (state.rounds > 1))
            )
        # Along a ridge that never falls, the frame would grow until it overflowed.
        endless = (
            xp.max(xp.abs(trial.root) / scale[..., None, :], axis=(-2, -1))
            > ops.eps**-0.7
        )
        slow = slow | endless
        done = xp.where(accepted, arrived(step) | slow | hopeless, stuck)
        # Until a frame has been accepted, the step is `shrinkage`. Each retry takes one more.
        retreat = xp.where(best.elbo > -math.inf, state.damping / 3, state.damping + 1)
        bolder = xp.where(best.elbo > -math.inf, 2 * state.damping, 1.0)
        return _State(
            ops.select(accepted, step, best),
            xp.where(accepted, xp.minimum(bolder, 1.0), retreat),
            state.active & ~done,
            state.rounds + 1,
        )

    eye = xp.broadcast_to(ops.eye(dim), (*batch_shape, dim, dim))
    frame = _Frame(mean, eye * scale[..., None], xp.sum(xp.log(scale), axis=-1))
    nowhere, zeros = ops.full(batch_shape, -math.inf), xp.zeros_like(mean)
    # If the first frame has no draw in the support, it shrinks tenfold.
    shrinkage = _Step(frame, nowhere, eye, zeros + 10**2, zeros, nowhere)
    state = problem.loop(
        lambda state: state.active & (state.rounds < most_rounds),
        one_round,
        _State(shrinkage, ops.full(batch_shape, 0.0), ops.flags(batch_shape, True), 0),
    )
    # A last step that promises so little is safe to take unjudged.
    frame = _advance(problem, state.best, ops.as_float(arrived(state.best)))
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
    problem: Problem, frame: _Frame, z: Array, scale: Array, active: Array
) -> _Step:
    ops, xp, draws = problem.ops, problem.xp, z.shape[-2]
    values, scores = _scores(problem, frame, z, scale, active)
    estimate = elbo.cut_mean(ops, values + ops.dot(z, z) / 2) + frame.log_det
    score = xp.sum(scores, axis=-2) / draws
    hessian = ops.replace_nonfinite(scores.mT @ z / -draws)
    curvatures, axes = xp.linalg.eigh((hessian + hessian.mT) / 2)
    # For a Gaussian the scores' spread is the curvature. Where the average curvature
    # is far less, it has cancelled between draws, and would send the step too far.
    centred = (scores - score[..., None, :]) @ axes
    spread = xp.sqrt(xp.sum(centred * centred, axis=-2) / draws)
    floor = xp.maximum(spread / 2, math.sqrt(ops.eps))
    even = (centred[..., : draws // 2, :] + centred[..., draws // 2 :, :]) / 2
    return _Step(
        frame,
        estimate + problem.dim * factored.HALF_LOG_2PI,
        axes,
        xp.maximum(curvatures, floor),
        ops.vecmat(score, axes),
        ops.mean(ops.dot(even, even)),
    )


def _scores(
    problem: Problem, frame: _Frame, z: Array, scale: Array, active: Array
) -> tuple[Array, Array]:
    """Give the log densities at the frame's draws, and their gradients in the frame."""
    ops, xp = problem.ops, problem.xp
    # Differences want about the conditional sds, which the marginal ones bound.
    scale = xp.minimum(30 * scale, xp.sqrt(ops.dot(frame.root.mT, frame.root.mT)))
    found = problem.density.value_and_grad_along(
        Frame(frame.mean, frame.root),
        z,
        rough=True,
        scale=scale[..., None, :],
        active=active[..., None],
    )
    return found.value, found.gradient
