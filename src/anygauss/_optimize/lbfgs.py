"""L-BFGS ascent of many paths at once, as one flat loop.

Each pass evaluates one trial point for each path, which then accepts it or shrinks its
step, so no path waits for another's line search. Every few passes, `convergence` decides
whether a path that has paused is really at a mode.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from anygauss._backend.ops import Ops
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
        gain: gᵀHg: the slope along `direction`, and twice the predicted rise.
        direction, length: The next trial is `position + length * direction`.
        least_gain: The lowest gain yet, which shows progress that rounding hides.
        idle: How long there has been no progress.
        moved: Whether the last pass gave a new iterate, and a pair with it.
        origin: The value at the start.
    """

    position: Array
    value: Array
    gradient: Array
    spacing: Array | None
    hessian: InverseHessian
    gain: Array
    direction: Array
    length: Array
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
        gain: The path's, after it.
    """

    rise: Array
    promised: Array
    noise: Array
    accepted: Array
    kept: Array
    gain: Array


class _Search(NamedTuple):
    """The fields of a `Path` that steer its line search."""

    direction: Array
    length: Array
    least_gain: Array
    idle: Array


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
        # A setback is a trial that gave a running path no pair. Most passes have none.
        all_kept = ops.known_all_true(kept)
        setback = not (all_kept or ops.known_all_true(kept == running))
        if setback:
            # Where rounding hides the rise, the slope alone decides.
            level = ops.dot(gradient, path.direction) >= -0.8 * path.gain
            accepted = rose | (level & (rise > -slack - noise))
            kept = accepted & curved
        if not all_kept:
            across = accepted[..., None]
            curvature = xp.where(kept, curvature, math.inf)
            moves = xp.where(across, moves, 0.0)
            position = xp.where(across, position, path.position)
            gradient = xp.where(across, gradient, path.gradient)
            value = xp.where(accepted, value, path.value)
            if spacing is not None and path.spacing is not None:
                spacing = xp.where(across, spacing, path.spacing)

        weight = (curvature**-0.5)[..., None]
        hessian = inverse_hessian.update(
            ops, path.hessian, moves * weight, gradient_change * weight, kept, slots
        )
        direction = inverse_hessian.multiply(ops, hessian, gradient)
        gain = ops.dot(gradient, direction)
        onward = gain > enough_gain(problem, stopping, value, noise)
        if not ops.known_all_true(onward):
            leapt = kept & ~onward & _came_off_a_wall(ops, rise, curvature, noise)
            hessian = inverse_hessian.forget(ops, hessian, leapt)

        counted, origin = kept, path.origin
        search = _Search(direction, ones, gain, zeros)
        if setback:
            trial = _Trial(rise, promised, noise, accepted, kept, gain)
            search = _after_setback(ops, path, search, trial)
            counted = accepted & (path.value > -math.inf)
            origin = xp.where(origin == -math.inf, value, origin)
            onward = xp.where(kept, onward, ~accepted | (gain > 0))
            onward = onward & (search.idle <= _PATIENCE)
        taken = 1 if all_kept else xp.astype(counted, path.iterations.dtype)
        iterations = path.iterations + taken
        onward, status = onward & (iterations < stopping.max_iterations), path.status
        if not ops.known_all_true(onward):
            status = xp.where(running & ~onward, NEEDS_CHECK, status)
        return Path(
            position=position,
            value=value,
            gradient=gradient,
            spacing=spacing,
            hessian=hessian,
            gain=gain,
            direction=search.direction,
            length=search.length,
            least_gain=search.least_gain,
            idle=search.idle,
            moved=kept,
            origin=origin,
            iterations=iterations,
            status=status,
        )

    return step


def _came_off_a_wall(ops: Ops, rise: Array, curvature: Array, noise: Array) -> Array:
    """Say that a step's curvature must not vouch for the seeming peak where it landed.

    A parabola rises to its peak by half the curvature. And from more than 1/ε sds away,
    rounding lets no step aim at one.
    """
    misfit = abs(rise - curvature / 2) > curvature / 4 + noise + 1
    return misfit | (rise > ops.eps**-2)


def _after_setback(ops: Ops, path: Path, search: _Search, trial: _Trial) -> _Search:
    """Correct a search that took each trial for a full success."""
    xp, (rise, promised, noise, accepted, kept, gain) = ops.xp, trial
    direction, length = search.direction, search.length
    if not ops.known_all_true(kept):
        # With no pair the density is not concave here, so the step must grow. A rejected
        # one shrinks to the peak of the parabola through the two values; a tenth if outside.
        peak = promised / (2 * (promised - rise))
        shrink = xp.where(peak > 0, ops.clip(peak, 0.02, 0.5), 0.1)
        retry = path.length * xp.where(accepted, 4.0, shrink)
        inside = path.value > -math.inf
        if not ops.known_all_true(inside):
            # A path takes a unit step once it has entered, and until then turns back.
            entering = xp.where(accepted, gain**-0.5, -0.5 * path.length)
            retry = xp.where(inside, retry, entering)
            waiting = ~(inside | accepted)
            direction = xp.where(waiting[..., None], path.direction, direction)
        length = xp.where(kept, length, retry)
    progress = (accepted & (rise > noise)) | (kept & (gain < path.least_gain / 2))
    return _Search(
        direction,
        length,
        least_gain=xp.where(kept & progress, gain, path.least_gain),
        idle=xp.where(progress, search.idle, path.idle + 1 + 2 * ops.as_float(kept)),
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
