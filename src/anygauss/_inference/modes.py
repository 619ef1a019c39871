"""Finding modes, and telling them apart."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._errors import Status
from anygauss._inference.starts import begin
from anygauss._optimize import lbfgs
from anygauss._optimize.review import climb
from anygauss._positions.transform import Transform

# Irrational-looking, so that evenly spaced modes do not hide the valleys between them.
# A low, wide mode beside a sharp one has its valley very near the low end.
_WAYPOINTS = (0.13, 0.42, 0.77, 0.95)


class Settings(NamedTuple):
    """The arguments of `anygauss.map_estimate`. `single` says that `init` was given."""

    history: int
    stopping: lbfgs.Stopping
    single: bool


class Peaks(NamedTuple):
    """Where paths ended, `[paths]`; or without that axis, from `init`.

    Attributes:
        unconstrained, constrained: The parameters' leaves.
        centre: The first path's end, flat.
    """

    unconstrained: list[Array]
    constrained: list[Array]
    centre: Array
    value: Array
    grad_norm: Array
    iterations: Array
    status: Array

    def checked(self, ops: Ops, status: Array) -> Peaks:
        """Take in the first calls' status."""
        unsound = status == int(Status.INVALID_TARGET)
        return self._replace(status=ops.xp.where(unsound, status, self.status))


def ascend(problem: Problem, starts: Array, settings: Settings) -> lbfgs.Path:
    """Climb from each start."""
    path = begin(problem, starts, None, settings.history)
    return climb(problem, problem.density.slope, path, settings.stopping)


def find_peaks(problem: Problem, starts: Array, settings: Settings) -> Peaks:
    """Climb from each start, and confirm that the density turns down beyond the end.

    A vanishing gradient is not enough: it also vanishes on a plateau, and along a
    ridge that rises for ever, as a separable logistic regression's does.
    """
    ops, xp, density = problem.ops, problem.xp, problem.density
    path = ascend(problem, starts, settings)
    converged = path.status == int(Status.CONVERGED)
    onward = path.direction * xp.maximum(0.1 * path.gain**-0.5, 4.0)[..., None]
    anywhere = 0.1 * xp.sqrt(path.hessian.diagonal) * ops.pattern(problem.dim)
    probe = xp.where((path.gain > 0)[..., None], onward, anywhere)
    probes = xp.stack([probe, -probe], axis=-2)
    spacing = None if path.spacing is None else path.spacing[:, None, :]
    value, gradient, _ = density.slope(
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
    status = xp.where(converged & ~turns, int(Status.FLAT), path.status)
    grad_norm = xp.sqrt(ops.dot(path.gradient, path.gradient))
    ends = path.position, path.value, grad_norm, path.iterations, status
    position, *rest = (end[0, ...] for end in ends) if settings.single else ends
    transform = Transform(
        problem.density.calling.layout, problem.density.model.constraints
    )
    leaves = transform.layout.split(position), transform.forward(position)[0]
    return Peaks(*leaves, path.position[0, ...], *rest)


def group(problem: Problem, points: Array, values: Array, priority: Array) -> Array:
    """Give each of `[..., n]` points the index of the one that stands for its mode.

    That is the point of highest priority from which no valley separates it. Points of
    priority -inf take no part, and get -1.
    """
    ops, xp, density = problem.ops, problem.xp, problem.density
    fractions, index = ops.array(_WAYPOINTS), ops.arange(values.shape[-1])

    def open_points(leaders: Array) -> Array:
        return (leaders < 0) & (priority > -math.inf)

    def claim(leaders: Array) -> Array:
        unclaimed = open_points(leaders)
        leader = xp.argmax(xp.where(unclaimed, priority, -math.inf), axis=-1)
        point, value = ops.pick((points, values), leader)
        itself, point = index == leader[..., None], point[..., None, None, :]
        between = point + fractions[:, None] * (points[..., None, :] - point)
        found = density(between, (unclaimed & ~itself)[..., None])
        # A concave density stays above the chord.
        chord = (
            value[..., None, None] + fractions * (values - value[..., None])[..., None]
        )
        joined = xp.all(found > chord - 0.2 - 8 * density.noise(chord), axis=-1)
        return xp.where(unclaimed & (joined | itself), leader[..., None], leaders)

    return problem.loop(open_points, claim, ops.counter(tuple(values.shape), -1))
