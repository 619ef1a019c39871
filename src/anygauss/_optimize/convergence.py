"""Deciding whether a path is at a mode, whatever the units, and mending it if not.

L-BFGS's own predicted gain says nothing of a coordinate that it has hardly moved, as
happens when sds differ by many orders. But by Cauchy–Schwarz a pair with sᵀz = 1 has
zⱼ² ≤ Hⱼⱼ, so gⱼ²/zⱼ² bounds what coordinate j alone can still gain, in any units.

In full: write H for the negative Hessian and g for the gradient. Moving coordinate j
alone gains gⱼ²/(2Hⱼⱼ), and gⱼ/√Hⱼⱼ is its distance from its conditional mode, in sds.
A step s changes the gradient by z = Hs, so zⱼ² = (eⱼᵀHs)² ≤ Hⱼⱼ · sᵀHs = Hⱼⱼ. Pairs near
a mode are nearly conjugate, so their sum Σzⱼ² is still about a lower bound on Hⱼⱼ. A
path has converged when every gⱼ² is small against that sum. Otherwise it restarts, with
the inverse Hessian's diagonal α reset to 1/Σzⱼ² for the coordinates that fell short.
Likewise √(Σsⱼ²/Σzⱼ²) estimates αⱼ, which shows a coordinate that the path neglects.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from anygauss._backend.ops import Ops, tree_map
from anygauss._backend.protocol import Array, State
from anygauss._density.problem import Problem
from anygauss._density.source import ValueAndGrad
from anygauss._errors import Status
from anygauss._optimize import inverse_hessian, lbfgs
from anygauss._optimize.lbfgs import NEEDS_CHECK, RUNNING, Objective, Path, Stopping

_PASSES_PER_CHECK = 16
_MOST_FAILED_RESTARTS = 4
_DISAGREEMENT = 1e3
"""The factor by which α and the secants must differ for one of them to be wrong."""


class Iterate(NamedTuple):
    """An iterate to come back to."""

    position: Array
    value: Array
    gradient: Array
    iterations: Array


class Progress(NamedTuple):
    """What the checks remember of a path.

    Attributes:
        value: Its value when it last paused.
        curvature: Lower bounds on the Hessian's diagonal near there.
        failed_restarts: The restarts since the value last rose.
        saved_iterate: Where it was nudged from. The value is -inf until then.
    """

    value: Array
    curvature: Array
    failed_restarts: Array
    saved_iterate: Iterate


def climb(
    problem: Problem, objective: Objective, path: Path, stopping: Stopping
) -> Path:
    """Run paths to their ends."""
    if tuple(path.value.shape) == (1,):
        return _climb_alone(problem, objective, path, stopping)
    step = lbfgs.stepper(problem, objective, stopping, path)

    def advance(path: Path, nothing: None) -> tuple[Path, None]:
        if problem.backend.compiles:
            path, _ = problem.loop(
                lambda s: (s[0].status == RUNNING) & (s[1] < _PASSES_PER_CHECK),
                lambda s: (step(s[0]), s[1] + 1),
                (path, 0),
            )
            return path, None
        for _ in range(_PASSES_PER_CHECK):
            # Idle passes cost an eager GPU less than asking it whether any path runs.
            if problem.ops.known_all_true(path.status != RUNNING):
                break
            path = step(path)
        return path, None

    return supervise(problem, advance, path, None, stopping)[0]


def _climb_alone(
    problem: Problem, objective: Objective, path: Path, stopping: Stopping
) -> Path:
    """Run one path without its axis, since scalars cost far less than arrays of one."""

    def of_one(theta: Array, spacing: Array | None, active: Array) -> ValueAndGrad:
        spacing = None if spacing is None else spacing[None, :]
        value, gradient, spacing = objective(theta[None, :], spacing, active[None])
        spacing = None if spacing is None else spacing[0, :]
        return ValueAndGrad(value[0], gradient[0, :], spacing)

    alone = tree_map(lambda leaf: leaf[0] if leaf.ndim == 1 else leaf[0, ...], path)
    end = climb(problem, of_one, alone, stopping)
    return tree_map(lambda leaf: leaf[None, ...], end)


def supervise(
    problem: Problem,
    advance: Callable[[Path, State], tuple[Path, State]],
    path: Path,
    state: State,
    stopping: Stopping,
) -> tuple[Path, State]:
    """Alternate `advance`, which takes a few passes, with checks, until all paths end."""
    xp = problem.xp

    def block(carried: tuple[Path, Progress, State]) -> tuple[Path, Progress, State]:
        path, state = advance(carried[0], carried[2])
        return *check_convergence(problem, path, carried[1], stopping), state

    progress = Progress(
        path.value, xp.zeros_like(path.gradient), path.iterations, _iterate(path)
    )
    path, _, state = problem.loop(
        lambda carried: carried[0].status == RUNNING, block, (path, progress, state)
    )
    return path, state


def check_convergence(
    problem: Problem, path: Path, progress: Progress, stopping: Stopping
) -> tuple[Path, Progress]:
    """End or restart the paths that paused, and rescale neglected coordinates of all."""
    ops, xp, h = problem.ops, problem.xp, path.hessian
    paused = path.status == NEEDS_CHECK
    step_squares, change_squares = inverse_hessian.column_squares(ops, h)
    change_squares = ops.replace_nonfinite(change_squares)  # An overflow tells nothing.
    # Within a hundredth of an sd, or as near as the noise allows.
    noise = 8 * problem.density.noise(path.value)
    allowed = max(1e-4, 10 * stopping.tolerance**2) + xp.minimum(noise, 0.1)

    status, diagonal = path.status, h.diagonal
    if not ops.known_all_true(~paused):
        status, diagonal, progress = _judge(
            problem, path, progress, stopping, change_squares, allowed
        )
    runaway = xp.max(xp.abs(path.position), axis=-1) > min(ops.huge**0.4, 1e30)
    status = xp.where(runaway & (status >= RUNNING), int(Status.DIVERGED), status)
    restarts, running = status == NEEDS_CHECK, status == RUNNING
    if not ops.known_all_true(~running):
        raised = _raise_neglected(ops, path, step_squares, change_squares)
        diagonal = xp.where(running[..., None], raised, diagonal)

    path = path._replace(status=xp.where(restarts, RUNNING, status))
    changed = restarts | (running & xp.any(diagonal != h.diagonal, axis=-1))
    if not ops.known_all_true(~changed):
        path = _redirect(ops, path, diagonal, changed, restarts)
    if stopping.nudge and not ops.known_all_true(~paused):
        ended = paused & ~restarts
        path, saved_iterate = _nudge(
            problem, path, progress.saved_iterate, ended, change_squares, allowed
        )
        progress = progress._replace(saved_iterate=saved_iterate)
    return path, progress


def _judge(
    problem: Problem,
    path: Path,
    progress: Progress,
    stopping: Stopping,
    change_squares: Array,
    allowed: Array,
) -> tuple[Array, Array, Progress]:
    """Give paused paths their endings, and the α with which the others will restart."""
    ops, xp, h = problem.ops, problem.xp, path.hessian
    paused, squared = path.status == NEEDS_CHECK, path.gradient**2
    nearby = (path.value - progress.value < 1)[..., None]
    curvature = xp.maximum(change_squares, xp.where(nearby, progress.curvature, 0.0))
    # Old pairs may come from a far steeper place, which α has since forgotten.
    curvature = xp.minimum(curvature, _DISAGREEMENT / h.diagonal)
    digits = (2 * ops.eps * path.position * curvature) ** 2
    short = squared > allowed[..., None] * curvature + digits
    resolution = ops.dot(digits, h.diagonal)
    settled = ~xp.any(short, axis=-1) & (xp.abs(path.gain) <= allowed + resolution)

    failed_restarts = xp.where(
        path.value > progress.value + allowed, 0, progress.failed_restarts + 1
    )
    status = path.status
    for condition, ending in (
        (failed_restarts > _MOST_FAILED_RESTARTS, Status.STALLED),
        (path.iterations >= stopping.max_iterations, Status.MAX_ITERATIONS),
        (settled, Status.CONVERGED),
        (path.value == -math.inf, Status.INVALID_START),
    ):
        status = xp.where(paused & condition, int(ending), status)

    diagonal, restarts = h.diagonal, status == NEEDS_CHECK
    if not ops.known_all_true(~restarts):
        bound = 1 / xp.maximum(curvature, squared)
        reset = restarts[..., None] & short & (bound < ops.huge**0.5)
        diagonal = xp.where(reset, bound, diagonal)
    progress = Progress(
        xp.where(paused, path.value, progress.value),
        xp.where(paused[..., None], curvature, progress.curvature),
        xp.where(paused, failed_restarts, progress.failed_restarts),
        progress.saved_iterate,
    )
    return status, diagonal, progress


def _raise_neglected(
    ops: Ops, path: Path, step_squares: Array, change_squares: Array
) -> Array:
    """Give α, raised where the secants say that it is far too small.

    It rises to no more than a step that promises as much as all the others.
    """
    xp, diagonal = ops.xp, path.hessian.diagonal
    secant = ops.replace_nonfinite(xp.sqrt(step_squares / change_squares), math.inf)
    better = xp.minimum(secant, path.gain[..., None] / path.gradient**2)
    informed = xp.any(change_squares > 0, axis=-1) & (path.value > -math.inf)
    neglected = (better > _DISAGREEMENT * diagonal) & (better < ops.huge**0.5)
    return xp.where(informed[..., None] & neglected, better, diagonal)


def _redirect(
    ops: Ops, path: Path, diagonal: Array, changed: Array, restarts: Array
) -> Path:
    """Aim the paths whose α has changed anew. Those that restart forget their pairs."""
    xp, h = ops.xp, path.hessian
    diagonal = ops.backend.materialize(
        xp.where(changed[..., None], diagonal, h.diagonal)
    )
    h = inverse_hessian.forget(ops, h._replace(diagonal=diagonal), restarts)
    direction = inverse_hessian.multiply(ops, h, path.gradient)
    return path._replace(
        hessian=h,
        direction=xp.where(changed[..., None], direction, path.direction),
        gain=xp.where(changed, ops.dot(direction, path.gradient), path.gain),
        length=xp.where(changed, 1.0, path.length),
        least_gain=xp.where(restarts, math.inf, path.least_gain),
        idle=xp.where(restarts, 0.0, path.idle),
    )


def _nudge(
    problem: Problem,
    path: Path,
    saved_iterate: Iterate,
    ended: Array,
    change_squares: Array,
    slack: Array,
) -> tuple[Path, Iterate]:
    """Move a path about an sd, once, along whatever it has ended without exploring.

    That is everything if it began at a mode, and otherwise the coordinates whose
    gradient was always zero, as on a symmetric saddle. If nothing higher turns up, the
    path comes back, having learnt the curvature, or that there is none.
    """
    ops, xp = problem.ops, problem.xp
    away = saved_iterate.value > -math.inf
    began_there = (path.value - path.origin < 1e-3)[..., None]
    level = (change_squares == 0) & (path.gradient == 0)
    unexplored = began_there | level
    leaves = ended & ~away & (path.status == int(Status.CONVERGED))
    leaves = leaves & xp.any(unexplored, axis=-1)
    returns = ended & away & ~(path.value > saved_iterate.value + slack)
    if ops.known_all_true(~(leaves | (ended & away))):
        return path, saved_iterate

    here = ops.select(returns, saved_iterate, _iterate(path))
    offset = xp.sqrt(path.hessian.diagonal) * ops.generic_direction(problem.dim)
    status = xp.where(returns, int(Status.CONVERGED), path.status)
    ignored = xp.any(level & (path.position != saved_iterate.position), axis=-1)
    status = xp.where(ended & away & ignored, int(Status.FLAT), status)
    path = path._replace(
        position=here.position,
        value=xp.where(leaves, -math.inf, here.value),
        gradient=here.gradient,
        iterations=here.iterations,
        direction=xp.where(
            leaves[..., None], xp.where(unexplored, offset, 0.0), path.direction
        ),
        length=xp.where(leaves, 1.0, path.length),
        least_gain=xp.where(leaves, math.inf, path.least_gain),
        idle=xp.where(leaves, 0.0, path.idle),
        status=xp.where(leaves, RUNNING, status),
    )
    return path, ops.select(leaves, here, saved_iterate)


def _iterate(path: Path) -> Iterate:
    return Iterate(path.position, path.value, path.gradient, path.iterations)
