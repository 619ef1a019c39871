"""Finding modes, and telling them apart."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._density.quiet import quietly
from anygauss._errors import Status
from anygauss._inference.starts import Spread, begin
from anygauss._optimize import inverse_hessian, lbfgs
from anygauss._optimize.convergence import climb

# Irrational-looking, so that evenly spaced modes do not hide the valleys between them.
# A low, wide mode beside a sharp one has its valley very near the low end.
_WAYPOINTS = (0.13, 0.42, 0.77, 0.95)


class Settings(NamedTuple):
    """The arguments of `anygauss.map_estimate`. `single` says that `init` was given."""

    history: int
    stopping: lbfgs.Stopping
    single: bool


class Ends(NamedTuple):
    """Where paths ended, `[..., n]`. A value of -inf marks one that does not count.

    Attributes:
        scale: A cautious guess at the conditional sds there.
    """

    position: Array
    value: Array
    scale: Array
    iterations: Array
    status: Array


def ends_of(ops: Ops, path: lbfgs.Path) -> Ends:
    """Sum finished paths up."""
    xp = ops.xp
    spread, curvature = inverse_hessian.column_squares(ops, path.hessian)
    # A late restart can leave α far too small, but not the secants.
    secant = ops.replace_nonfinite(xp.sqrt(spread / curvature))
    scale = xp.maximum(curvature, 1 / xp.maximum(path.hessian.diagonal, secant)) ** -0.5
    value = xp.where(path.status == int(Status.DIVERGED), -math.inf, path.value)
    return Ends(path.position, value, scale, path.iterations, path.status)


class Peaks(NamedTuple):
    """What `map_estimate` found, `[paths]`; or without that axis, from `init`."""

    position: Array
    value: Array
    grad_norm: Array
    iterations: Array
    status: Array

    @property
    def centre(self) -> Array:
        """The first path's end."""
        return self.position if self.position.ndim == 1 else self.position[0, :]

    def checked(self, ops: Ops, status: Array, exhausted: Array) -> Peaks:
        """Take in the first calls' status, and whether the budget ran out."""
        where, own = ops.xp.where, self.status
        own = where(exhausted & (own != 0), int(Status.MAX_EVALUATIONS), own)
        return self._replace(
            status=where(status == int(Status.INVALID_TARGET), status, own)
        )


def ascend(
    problem: Problem,
    starts: Array,
    spread: Spread | None,
    history: int,
    stopping: lbfgs.Stopping,
) -> lbfgs.Path:
    """Climb from each start, or from around the one."""
    path = begin(problem, starts, spread, history)
    density = problem.density
    objective = (
        density.rough_objective()
        if stopping.tolerance >= 0.01
        else density.value_and_grad
    )
    with quietly() if spread else nullcontext():
        return climb(problem, objective, path, stopping)


def find_peaks(problem: Problem, settings: Settings, starts: Array) -> Peaks:
    """Climb from each start, and confirm that the density turns down beyond the end.

    A vanishing gradient is not enough: it also vanishes on a plateau, and along a
    ridge that rises for ever, as a separable logistic regression's does.
    """
    ops, xp, density = problem.ops, problem.xp, problem.density
    path = ascend(problem, starts, None, settings.history, settings.stopping)
    converged = path.status == int(Status.CONVERGED)
    onward = path.direction * xp.maximum(0.1 * path.gain**-0.5, 4.0)[..., None]
    anywhere = 0.1 * xp.sqrt(path.hessian.diagonal) * ops.generic_direction(problem.dim)
    probe = xp.where((path.gain > 0)[..., None], onward, anywhere)
    probes = xp.stack([probe, -probe], axis=-2)
    spacing = None if path.spacing is None else path.spacing[:, None, :]
    value, gradient, _ = density.value_and_grad(
        path.position[:, None, :] + probes, spacing, converged[:, None]
    )
    # A tenth of an sd either way, the slopes point back, and are of a like size.
    inward = xp.where(value > -math.inf, -ops.dot(gradient, probes), 1.0)
    least, most = xp.min(inward, axis=-1), xp.max(inward, axis=-1)
    seen = (path.gain > 0) | xp.any(value > -math.inf, axis=-1)
    turns = (least > 1e-4 * most) & seen
    if density.differenced:  # On a plateau its steps grow until they find something.
        fell = xp.max(value, axis=-1) < path.value
        turns = turns & (fell | (density.noise(path.value) > 1e-4))
    turns = turns & (problem.ledger.refused == 0)
    status = xp.where(converged & ~turns, int(Status.FLAT), path.status)
    grad_norm = xp.sqrt(ops.dot(path.gradient, path.gradient))
    peaks = Peaks(path.position, path.value, grad_norm, path.iterations, status)
    return Peaks(*(field[0, ...] for field in peaks)) if settings.single else peaks


def group(
    problem: Problem, points: Array, values: Array, priority: Array, exact: bool = True
) -> Array:
    """Give each of `[..., n]` points the index of the one that stands for its mode.

    That is the point of highest priority from which no valley separates it. Points of
    priority -inf take no part, and get -1. Between `exact` modes, any sag is a valley. Other
    points may lie on a heavy tail, which sags too, so the density must dip below both.
    """
    ops, xp, density = problem.ops, problem.xp, problem.density
    fractions, index = ops.array(_WAYPOINTS), ops.arange(values.shape[-1])

    def open_points(cluster_ids: Array) -> Array:
        return (cluster_ids < 0) & (priority > -math.inf)

    def claim(cluster_ids: Array) -> Array:
        unclaimed = open_points(cluster_ids)
        leader = xp.argmax(xp.where(unclaimed, priority, -math.inf), axis=-1)
        point, value = ops.pick((points, values), leader)
        itself, point = index == leader[..., None], point[..., None, None, :]
        between = point + fractions[:, None] * (points[..., None, :] - point)
        found = density(between, (unclaimed & ~itself)[..., None])
        # A concave density stays above the chord.
        chord = (
            value[..., None, None] + fractions * (values - value[..., None])[..., None]
        )
        if not exact:
            chord = xp.minimum(values, value[..., None])[..., None]
        joined = xp.all(found > chord - 0.2 - 8 * density.noise(chord), axis=-1)
        return xp.where(unclaimed & (joined | itself), leader[..., None], cluster_ids)

    return problem.loop(open_points, claim, ops.int_full(tuple(values.shape), -1))
