"""L-BFGS ascent of many paths at once, as one flat loop.

Each pass evaluates one trial point for each path, which then accepts it or shrinks its
step, so no path waits for another's line search. Every few passes, `review` decides
whether a path that has come to rest is really at a mode.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from anygauss._backend.protocol import Array
from anygauss._density.density import Slope
from anygauss._density.problem import Problem
from anygauss._errors import Status
from anygauss._optimize import inverse_hessian
from anygauss._optimize.inverse_hessian import InverseHessian

RUNNING, RESTING = int(Status.RUNNING), int(Status.RESTING)

_PATIENCE = 60
"""Passes without progress after which a path rests. A good pair counts as three."""


class Objective(Protocol):
    """What is climbed: `Density.slope`, or the like of it."""

    def __call__(self, theta: Array, spacing: Array | None, wanted: Array) -> Slope: ...


class Stopping(NamedTuple):
    """When a path ends.

    Attributes:
        tolerance: The distance from the mode to aim for, in sds.
        relative: A predicted gain of this share of the density is enough, if small.
        nudge: Whether a path is moved off a stationary point that it never explored.
    """

    max_iterations: int
    tolerance: float
    relative: float = 0.0
    nudge: bool = False


class Path(NamedTuple):
    """The state of paths `[...]` in d dimensions.

    Attributes:
        position, value, gradient: The current iterate. A value of -inf means that any
            finite trial will do: this is how a path starts, and how it is nudged.
        direction, length: The next trial is `position + length * direction`.
        gain: gᵀHg: the slope along `direction`, and twice the predicted rise.
        least_gain: Its lowest yet, which shows progress that rounding hides.
        idle: How long there has been no progress.
        moved: Whether the last pass gave a new iterate, and a pair with it.
        origin: The value at the start.
    """

    position: Array
    value: Array
    gradient: Array
    spacing: Array | None
    hessian: InverseHessian
    direction: Array
    length: Array
    gain: Array
    least_gain: Array
    idle: Array
    moved: Array
    origin: Array
    iterations: Array
    status: Array


def start(problem: Problem, origins: Array, offsets: Array, history: int) -> Path:
    """Set paths up at `origins + offsets`, or nearer `origins` where that is outside."""
    ops, shape = problem.ops, tuple(origins.shape)
    paths = shape[:-1]
    return Path(
        position=origins,
        value=ops.full(paths, -math.inf),
        gradient=ops.full(shape, 0.0),
        spacing=None,
        hessian=inverse_hessian.identity(ops, shape, history),
        direction=offsets,
        length=ops.full(paths, 1.0),
        gain=ops.full(paths, 0.0),
        least_gain=ops.full(paths, math.inf),
        idle=ops.full(paths, 0.0),
        moved=ops.flags(paths, False),
        origin=ops.full(paths, -math.inf),
        iterations=ops.counter(paths),
        status=ops.counter(paths, RUNNING),
    )


def stepper(
    problem: Problem, objective: Objective, stopping: Stopping, history: int
) -> Callable[[Path], Path]:
    """Make the function that takes one pass. It may overwrite its argument's arrays."""
    ops, xp, density = problem.ops, problem.xp, problem.density
    slots, slack = ops.arange(history + 1), math.sqrt(ops.eps)

    def step(path: Path) -> Path:
        running = path.status == RUNNING
        trial = path.position + path.length[..., None] * path.direction
        value, gradient, spacing = objective(trial, path.spacing, running)
        noise = 8 * density.noise(value)

        # Armijo's test; or, where rounding hides the rise, one on the slope alone.
        rise, promised = value - path.value, path.length * path.gain
        end_slope = ops.dot(gradient, path.direction)
        accepted = (rise > 1e-4 * promised + noise) | (
            (rise > -slack - noise) & (end_slope >= -0.8 * path.gain)
        )
        entering = path.value == -math.inf

        # A pair is kept if the slope along the step fell. This ignores units.
        moves, fall = trial - path.position, path.gradient - gradient
        curvature = ops.dot(moves, fall)
        kept = accepted & ~entering & (curvature > slack * promised)
        kept = kept & (curvature < ops.huge)
        weight = xp.where(kept, curvature, math.inf)[..., None] ** -0.5
        if not (ops.reads_freely and xp.all(accepted)):
            across = accepted[..., None]
            moves = xp.where(across, moves, 0.0)
            trial = xp.where(across, trial, path.position)
            gradient = xp.where(across, gradient, path.gradient)
            value = xp.where(accepted, value, path.value)
            if spacing is not None and path.spacing is not None:
                spacing = xp.where(across, spacing, path.spacing)
        hessian = inverse_hessian.update(
            ops, path.hessian, moves * weight, fall * weight, kept, slots
        )
        direction = inverse_hessian.multiply(ops, hessian, gradient)
        gain = ops.dot(gradient, direction)

        length, origin = xp.ones_like(gain), path.origin
        if not (ops.reads_freely and xp.all(kept)):
            # With no pair the density is not concave here, so the step must grow.
            grown = xp.where(entering, gain**-0.5, 4 * path.length)
            # The peak of the parabola through the two values; a tenth if outside.
            peak = promised / (2 * (promised - rise))
            factor = xp.where(peak > 0, ops.clip(peak, 0.02, 0.5), 0.1)
            shrunk = path.length * xp.where(entering, -0.5, factor)
            length = xp.where(kept, length, xp.where(accepted, grown, shrunk))
            waiting = entering & ~accepted
            direction = xp.where(waiting[..., None], path.direction, direction)
            origin = xp.where(origin == -math.inf, value, origin)

        progress = (accepted & (rise > noise)) | (kept & (gain < path.least_gain / 2))
        idle = xp.where(progress, 0.0, path.idle + 1 + 2 * ops.real(kept))
        iterations = path.iterations + xp.astype(
            accepted & ~entering, path.iterations.dtype
        )
        rests = (
            (kept & (gain <= enough_gain(problem, stopping, value, noise)))
            | (accepted & ~(gain > 0))
            | (idle > _PATIENCE)
            | (iterations >= stopping.max_iterations)
        )
        return Path(
            trial,
            value,
            gradient,
            spacing,
            hessian,
            direction,
            length,
            gain,
            xp.where(kept & progress, gain, path.least_gain),
            idle,
            kept,
            origin,
            iterations,
            xp.where(running & rests, RESTING, path.status),
        )

    return step


def enough_gain(
    problem: Problem, stopping: Stopping, value: Array, noise: Array
) -> Array | float:
    """Give the predicted gain at which a path may rest."""
    xp, enough = problem.xp, stopping.tolerance**2
    if stopping.relative:
        enough = enough + xp.minimum(stopping.relative * xp.abs(value), 1e-5)
    if problem.density.differenced:  # Its gradient is good to noise^(2/3) of an sd.
        enough = enough + xp.minimum(problem.dim * noise ** (4 / 3), 1e-5 + noise)
    return enough
