"""L-BFGS ascent of many paths at once, as one flat loop.

Each pass evaluates one trial point for each path, which then accepts it or shrinks its
step, so no path waits for another's line search. Every few passes, `convergence` decides
whether a path that has paused is really at a mode.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._density.source import ValueAndGrad
from anygauss._optimize import inverse_hessian
from anygauss._optimize.inverse_hessian import InverseHessian

RUNNING, NEEDS_CHECK = 100, 101
"""The states of a path that has not ended. They lie above every `Status`."""

_PATIENCE = 60
"""Passes without progress after which a path pauses. A good pair counts as three."""


class Objective(Protocol):
    """What is climbed: `Evaluator.value_and_grad`, or the like of it."""

    def __call__(
        self, theta: Array, spacing: Array | None, active: Array
    ) -> ValueAndGrad: ...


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
        iterations=ops.int_full(paths),
        status=ops.int_full(paths, RUNNING),
    )


class _Trial(NamedTuple):
    """How a trial point was judged.

    Attributes:
        rise, promised: The change in value, and what the slope alone would give.
        kept: Whether it was accepted, and also gave a pair.
    """

    rise: Array
    promised: Array
    noise: Array
    accepted: Array
    kept: Array


def stepper(
    problem: Problem, objective: Objective, stopping: Stopping, start: Path
) -> Callable[[Path], Path]:
    """Make the function that takes one pass. It may overwrite its argument's arrays."""
    ops, xp, density = problem.ops, problem.xp, problem.density
    slots, slack = ops.arange(start.hessian.triangle.shape[-1]), math.sqrt(ops.eps)
    ones, zeros = xp.ones_like(start.length), xp.zeros_like(start.idle)

    def step(path: Path) -> Path:
        running = path.status == RUNNING
        position = path.position + path.length[..., None] * path.direction
        value, gradient, spacing = objective(position, path.spacing, running)
        moves, gradient_change = position - path.position, path.gradient - gradient
        rise, promised = value - path.value, path.length * path.gain
        noise, curvature = density.margin(value, 8), ops.dot(moves, gradient_change)

        # Armijo's test. A pair is kept if the slope along the step fell, which ignores
        # units; and not on entering, when the rise is infinite.
        rose = rise > 1e-4 * promised + noise
        curved = (curvature > slack * promised) & (curvature + rise < ops.huge)
        accepted = kept = rose & curved
        usual = ops.known_all_true(kept)
        if not usual:
            # Where rounding hides the rise, the slope alone decides.
            level = ops.dot(gradient, path.direction) >= -0.8 * path.gain
            accepted = rose | (level & (rise > -slack - noise))
            kept, across = accepted & curved, accepted[..., None]
            curvature = xp.where(kept, curvature, math.inf)
            moves = xp.where(across, moves, 0.0)
            position = xp.where(across, position, path.position)
            gradient = xp.where(across, gradient, path.gradient)
            value = xp.where(accepted, value, path.value)
            if spacing is not None and path.spacing is not None:
                spacing = xp.where(across, spacing, path.spacing)

        weight = xp.sqrt(curvature)[..., None]
        hessian = inverse_hessian.update(
            ops, path.hessian, moves / weight, gradient_change / weight, kept, slots
        )
        direction = inverse_hessian.multiply(ops, hessian, gradient)
        gain = ops.dot(gradient, direction)
        new = Path(
            *(position, value, gradient, spacing, hessian, direction, ones, gain),
            least_gain=gain,
            idle=zeros,
            moved=kept,
            origin=path.origin,
            iterations=path.iterations + 1,
            status=path.status,
        )
        onward = gain > enough_gain(problem, stopping, value, noise)
        if not usual:
            trial = _Trial(rise, promised, noise, accepted, kept)
            new = _allow_for_setbacks(problem, path, new, trial)
            onward = xp.where(kept, onward, ~accepted | (gain > 0))
            onward = onward & (new.idle <= _PATIENCE)
        onward = onward & (new.iterations < stopping.max_iterations)
        if ops.known_all_true(onward):
            return new
        return new._replace(
            status=xp.where(running & ~onward, NEEDS_CHECK, path.status)
        )

    return step


def _allow_for_setbacks(problem: Problem, old: Path, new: Path, trial: _Trial) -> Path:
    """Correct a state that took each trial for a full success."""
    ops, xp, (rise, promised, noise, accepted, kept) = problem.ops, problem.xp, trial
    entering = old.value == -math.inf
    if not ops.known_all_true(kept):
        # With no pair the density is not concave here, so the step must grow.
        grown = xp.where(entering, new.gain**-0.5, 4 * old.length)
        # The peak of the parabola through the two values; a tenth if outside.
        peak = promised / (2 * (promised - rise))
        factor = xp.where(peak > 0, ops.clip(peak, 0.02, 0.5), 0.1)
        shrunk = old.length * xp.where(entering, -0.5, factor)
        waiting = (entering & ~accepted)[..., None]
        new = new._replace(
            length=xp.where(kept, new.length, xp.where(accepted, grown, shrunk)),
            direction=xp.where(waiting, old.direction, new.direction),
            origin=xp.where(old.origin == -math.inf, new.value, old.origin),
        )
    progress = (accepted & (rise > noise)) | (kept & (new.gain < old.least_gain / 2))
    return new._replace(
        least_gain=xp.where(kept & progress, new.gain, old.least_gain),
        idle=xp.where(progress, new.idle, old.idle + 1 + 2 * ops.as_float(kept)),
        iterations=xp.where(accepted & ~entering, new.iterations, old.iterations),
    )


def enough_gain(
    problem: Problem, stopping: Stopping, value: Array, noise: Array
) -> Array | float:
    """Give the predicted gain at which a path may pause."""
    xp, enough = problem.xp, stopping.tolerance**2
    if stopping.relative:
        enough = enough + xp.minimum(stopping.relative * xp.abs(value), 1e-5)
    if problem.density.differenced:  # Its gradient is good to noise^(2/3) of an sd.
        enough = enough + xp.minimum(problem.dim * noise ** (4 / 3), 1e-5 + noise)
    return enough
