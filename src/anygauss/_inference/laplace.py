"""Laplace's approximation: the Gaussian of the Hessian at a mode.

The Hessian comes from central differences of the gradient along a frame of axes. Each
pass makes the frame more nearly one that whitens the density, so that in the last pass
every step is the same fraction of an sd, whatever the units and correlations.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygauss._backend.ops import tree_map
from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._density.source import Frame
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._errors import Status
from anygauss._inference import elbo, modes
from anygauss._inference.finish import Sampling, finish
from anygauss._inference.outcome import ConcernKind, Outcome, PathRecord
from anygauss._inference.starts import Spread
from anygauss._optimize.lbfgs import Stopping

_MOST_PASSES = 10
_NEWTON_FROM = 100
"""With a `max_iterations` of at least this, Newton's method may finish the climb."""


class Settings(NamedTuple):
    """The arguments of `anygauss.laplace`."""

    spread: Spread | None
    history: int
    stopping: Stopping
    step: float | None
    sampling: Sampling


class _Frame(NamedTuple):
    """The search for the Hessian at one mode.

    Attributes:
        centre: Where the next pass measures, after a Newton step from `anchor`.
        anchor, value: The highest point measured, and its log density.
        axes: `[d, d]`. Their outer products sum to the covariance, weakest axis first.
        unit: The conditional sds from the first pass.
        measured: Whether the last pass was in a good enough frame to be believed.
        definite: Whether it found every curvature downward.
        gain: Its gᵀΣg.
    """

    centre: Array
    anchor: Array
    value: Array
    axes: Array
    unit: Array
    measured: Array
    definite: Array
    gain: Array
    passes: Any


class _Peak(NamedTuple):
    gaussian: Factored
    log_evidence: Array
    status: Array
    flat_direction: Array


def laplace(problem: Problem, settings: Settings, starts: Array) -> Outcome:
    """Fit a Gaussian at each distinct mode that the starts reach."""
    ops, xp, count = problem.ops, problem.xp, starts.shape[0]
    later = settings.sampling.proposals + count * elbo.FRESH_DRAWS
    with problem.reserving(later):
        path = modes.ascend(
            problem, starts, settings.spread, settings.history, settings.stopping
        )
    ends = modes.ends_of(ops, path)
    # The rest are scouts.
    path, own = tree_map(lambda leaf: leaf[:count, ...], (path, ends))
    usable = (path.value > -math.inf) & (path.status != int(Status.DIVERGED))
    index = cluster_ids = ops.arange(count)
    if count > 1:
        priority = xp.where(usable, path.value, -math.inf)
        cluster_ids = modes.group(problem, path.position, path.value, priority)
        cluster_ids = xp.where(usable, cluster_ids, index)
    distinct = usable & (cluster_ids == index)

    def one(nothing: None, i: Any) -> tuple[None, _Peak]:
        position, value, status = path.position[i, ...], path.value[i], path.status[i]
        unit = factored.diagonal(ops, position, xp.ones_like(position), problem.dim)
        skipped = _Peak(unit, ops.full((), -math.inf), status, unit.scale)
        scale = xp.sqrt(path.hessian.diagonal[i, ...])
        return None, problem.when(
            distinct[i],
            lambda: _measure(problem, position, value, scale, status, settings),
            skipped,
        )

    with problem.reserving(later):
        peaks = problem.scan(one, None, count)[1]
    # The same draws for all, so that it does not matter which start stands for a mode.
    normals = problem.random.normal(Stream.ELBO, (elbo.FRESH_DRAWS, problem.dim))
    found = peaks.log_evidence > -math.inf
    elbos = elbo.estimate(problem, peaks.gaussian, normals, found)
    log_mass = xp.where(elbos > -math.inf, peaks.log_evidence, -math.inf)
    shared, elbos = ops.take((peaks, elbos), cluster_ids)
    record = PathRecord(
        shared.gaussian, elbos, path.iterations, shared.status, elbos[:, None]
    )
    outcome = finish(problem, record, settings.sampling, log_mass, own, ends)

    evidence = ops.logsumexp(log_mass)
    unfinished = (peaks.status != int(Status.CONVERGED)) & (log_mass > evidence - 5)
    outcome = outcome.doubted(ops, xp.any(unfinished), ConcernKind.MODE_NOT_REACHED)
    indefinite = peaks.status == int(Status.NOT_POSITIVE_DEFINITE)
    # A lower saddle may be passed over, but not the highest point that was found.
    highest = xp.argmax(xp.where(distinct, path.value, -math.inf))
    hopeless = xp.any(indefinite) & (evidence == -math.inf)
    worst = xp.where(hopeless, xp.argmax(ops.as_float(indefinite)), highest)
    failed, direction = ops.pick((indefinite, peaks.flat_direction), worst)
    outcome = outcome.failed(ops, failed, Status.NOT_POSITIVE_DEFINITE)
    error = ops.full((), math.inf)
    # The formula errs by its distance from the weights' mean.
    if outcome.sample is not None:
        gap = evidence - outcome.log_evidence
        error = ops.replace_nonfinite(
            xp.sqrt(outcome.log_evidence_se**2 + gap**2), math.inf
        )
    return outcome._replace(
        log_evidence=evidence, log_evidence_se=error, flat_direction=direction
    )


def _measure(
    problem: Problem,
    position: Array,
    value: Array,
    scale: Array,
    status: Array,
    settings: Settings,
) -> _Peak:
    ops, xp, eye = problem.ops, problem.xp, problem.ops.eye(problem.dim)
    newton = settings.stopping.max_iterations >= _NEWTON_FROM
    noise = problem.density.noise(value)

    def near(frame: _Frame) -> Array:
        return frame.gain < 1e-4 + xp.minimum(problem.density.noise(frame.value), 0.1)

    def unfinished(frame: _Frame) -> Array:
        climbing = frame.definite & ~near(frame) & newton
        return (~frame.measured | climbing) & (frame.passes < _MOST_PASSES)

    no, nowhere = ops.flags((), False), ops.full((), -math.inf)
    start = _Frame(position, position, nowhere, eye * scale, scale, no, no, -nowhere, 0)
    frame = problem.loop(
        unfinished,
        lambda frame: _pass(problem, frame, noise, settings.step, newton),
        start,
    )

    finite = xp.all(xp.isfinite(ops.dot(frame.axes, frame.axes)))
    good, arrived = frame.measured & frame.definite & finite, near(frame)
    mean = xp.where(arrived, frame.centre, frame.anchor)
    gaussian = factored.from_square_root(ops, mean, xp.where(good, frame.axes, eye))
    # Past this, the correlations are 1 to rounding.
    good = good & (xp.min(gaussian.variances) > ops.eps / 4)
    peak = frame.value + xp.where(arrived, frame.gain / 2, 0.0)
    evidence = xp.where(good, peak + factored.log_normaliser(ops, gaussian), -math.inf)
    short = xp.where(status == int(Status.CONVERGED), int(Status.STALLED), status)
    status = xp.where(arrived, int(Status.CONVERGED), short)
    status = xp.where(good, status, int(Status.NOT_POSITIVE_DEFINITE))
    return _Peak(gaussian, evidence, status, frame.axes[0, :] / frame.unit)


def _pass(
    problem: Problem, frame: _Frame, noise: Array, step: float | None, newton: bool
) -> _Frame:
    """Difference the gradient along the frame, in one batch, and improve the frame."""
    ops, xp, dim = problem.ops, problem.xp, problem.dim
    eye, density = ops.eye(dim), problem.density
    balanced = _step_length(problem, frame, noise)
    length = balanced if step is None else step
    z = xp.concat([length * eye, -length * eye, xp.zeros_like(eye[:1, :])])
    values, gradients, _ = density.value_and_grad_along(
        Frame(frame.centre, frame.axes), z
    )
    value, gradient = values[2 * dim], gradients[2 * dim, :]
    inside = xp.isfinite(values[:dim] + values[dim : 2 * dim])
    rows = (gradients[dim : 2 * dim, :] - gradients[:dim, :]) / (2 * length)
    # An axis that leaves the support is taken to be far too long.
    rows = xp.where(inside[:, None] & inside, ops.replace_nonfinite(rows), 1e4 * eye)

    # Curvatures under the floor may be rounding: the next pass looks at them closely.
    floor, own = math.sqrt(ops.eps), xp.abs(xp.linalg.diagonal(rows))
    unit = 1 / xp.sqrt(xp.maximum(own, floor))
    rows = rows * unit * unit[:, None]
    curvatures, turn = xp.linalg.eigh((rows + rows.mT) / 2)
    sizes = xp.maximum(xp.abs(curvatures), floor)
    change = turn.mT * unit / xp.sqrt(sizes)[:, None]
    axes, score = change @ frame.axes, ops.matvec(change, gradient)
    # Axes that are too short magnify the noise: the more there is, the less they may be.
    least = ops.clip(4 * balanced, 1e-2, 0.3)
    measured = (
        xp.all(inside & (own > least) & (own < 1e2))
        & (xp.min(sizes) > 1e-2)
        & (xp.max(xp.abs(rows - rows.mT)) < 0.2 * xp.min(sizes))
    )
    definite, gain = curvatures[0] > 0, ops.dot(score, score)
    moves = definite & (xp.min(sizes) > floor) & (newton | (gain < 1e-2))
    improved = _Frame(
        frame.centre + xp.where(moves, score @ axes, 0.0),
        frame.centre,
        value,
        axes,
        xp.where(frame.value == -math.inf, frame.unit * unit, frame.unit),
        measured,
        definite,
        gain,
        None,
    )
    retreat = frame._replace(
        centre=(frame.centre + frame.anchor) / 2,
        measured=xp.zeros_like(measured),
        passes=None,
    )
    rose = value > frame.value - 1e-6 - 16 * density.noise(value)
    return ops.select(rose, improved, retreat)._replace(passes=frame.passes + 1)


def _step_length(problem: Problem, frame: _Frame, noise: Array) -> Array:
    """Balance truncation against the errors of the gradient and of the position."""
    ops, xp = problem.ops, problem.xp
    sds = xp.sqrt(ops.dot(frame.axes.mT, frame.axes.mT))
    error = ops.eps**0.75 + ops.eps * xp.max(xp.abs(frame.centre) / sds)
    if problem.density.differenced or problem.density.traits.noise:
        error = error + noise ** (2 / 3)
    return xp.minimum(2 * error ** (1 / 3), 1.0)
