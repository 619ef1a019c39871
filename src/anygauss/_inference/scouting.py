"""Looking beyond the fitted Gaussians, for mass and modes that no proposal will meet."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._density.quiet import quietly
from anygauss._density.source import ValueAndGrad
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._errors import Status
from anygauss._inference import modes
from anygauss._inference.mixture import Mixture, log_heights
from anygauss._inference.modes import Ends
from anygauss._optimize import lbfgs
from anygauss._optimize.convergence import climb
from anygauss._tuning import NEGLIGIBLE, PROBE_RAYS, PROBE_WIDTHS

# In the Gaussian's own units, a like mode is a few steps from anywhere in its basin. A
# looser tolerance would take points along a curved ridge for modes.
_STOPPING = lbfgs.Stopping(max_iterations=40, tolerance=0.01)

_HALO = 0.08
"""The surprise at twice the sd from a mode of like mass that is 1.1 to 5 times as wide."""


class Leads(NamedTuple):
    """Points to climb from, `[..., n, d]`.

    Attributes:
        surprise: The share of the predicted fall in density that failed to happen
            there. A point is worth a climb if this is positive.
    """

    position: Array
    surprise: Array


class Probes(NamedTuple):
    """What the rays found.

    Attributes:
        leads: The most surprising point at each width.
        unseen: The log of the mass beyond the Gaussians' bulk, for which the points are
            an importance sample.
        haloed: Whether most rays were surprised at the first width. In many dimensions
            that sample is too rough to show a wider mode around this one, but this is not.
    """

    leads: Leads
    unseen: Array
    haloed: Array


def bulk_radius_squared(dim: int) -> float:
    """Bound |z|² for all but one normal draw in thousands (Laurent and Massart 2000)."""
    return dim + 2 * math.sqrt(5 * dim) + 10


def probe(
    problem: Problem, mixture: Mixture, log_mass: Array, index: Any = 0
) -> Probes:
    """Walk out along random rays, and hold the density against the Gaussians' prediction.

    Where it has fallen much less, there is a heavy tail or the slope of another mode.

    Args:
        log_mass: The log of the mass that the mixture stands for.
    """
    ops, xp, batch_shape = problem.ops, problem.xp, problem.batch_shape
    dim = problem.dim
    own, slots = ops.take(mixture.components, mixture.owners), mixture.owners.shape[-1]
    shape = (*batch_shape, slots, -(-PROBE_RAYS // (2 * slots)), dim)
    normals = problem.random.normal(Stream.PROBE, shape, 2 * index)
    rays = factored.offsets(own, xp.concat([normals, -normals], axis=-2))
    heights = log_heights(ops, mixture)[..., None, :, None]
    distances = factored.distance_table(ops, mixture.components)
    widths = ops.array(PROBE_WIDTHS)
    each_width = (slice(None), *[None] * (len(batch_shape) + 3))

    def flat(array: Array) -> Array:
        return xp.reshape(
            array, (*batch_shape, -1, *array.shape[len(batch_shape) + 2 :])
        )

    def shell(going: Array, number: Any) -> tuple[Array, Probes]:
        offsets = widths[number] * rays
        theta, squares = own.mean[..., None, :] + offsets, distances(own.mean, offsets)
        squares = xp.where(
            heights > -math.inf, ops.replace_nonfinite(squares, math.inf), math.inf
        )
        value, nearest = problem.density(theta, going), xp.min(squares, axis=-2)
        predicted = (
            ops.logsumexp(heights - squares / 2, axis=-2) + log_mass[..., None, None]
        )
        surprise = _surprise(ops, value - predicted, nearest, dim)

        terms = (
            heights
            - dim * xp.log(widths[each_width])
            - squares / (2 * widths[each_width] ** 2)
        )
        # Summed over the widths.
        log_q = ops.logsumexp(ops.logsumexp(terms, axis=0), axis=-2)
        beyond = ops.replace_nonfinite(value - log_q, -math.inf)
        beyond = flat(xp.where(nearest > bulk_radius_squared(dim), beyond, -math.inf))
        best = ops.pick(
            Leads(flat(theta), flat(surprise)), xp.argmax(flat(surprise), axis=-1)
        )
        unseen = ops.logsumexp(beyond) - math.log(beyond.shape[-1])
        haloed = ops.mean(ops.as_float(flat(surprise) > _HALO)) > 0.5
        # A ray ends where the density has fallen four times too far, before a solver must.
        return surprise > -3, Probes(best, unseen, haloed)

    with quietly():
        going = ops.flags(tuple(rays.shape[:-1]), True)
        _, shells = problem.scan(shell, going, len(PROBE_WIDTHS))
    leads = ops.moved(shells.leads, 0, len(batch_shape))
    return Probes(leads, ops.logsumexp(shells.unseen, axis=0), shells.haloed[0, ...])


def probe_start(
    problem: Problem,
    mixture: Mixture,
    log_mass: Array,
    init: Array,
    jitter: float,
    index: Any = 0,
) -> Leads:
    """Give the two most surprising of many points around `init`, `[..., d]`.

    The start says where modes are expected, and a narrow one's basin may be far too small
    for the paths to have met it. Some points lie opposite the heaviest mode, where a
    symmetry would put its twin.
    """
    ops, xp, dim, rows = problem.ops, problem.xp, problem.dim, 14 * PROBE_RAYS
    z = problem.random.normal(
        Stream.PROBE, (*problem.batch_shape, rows, dim), 2 * index + 1
    )
    # A uniform jitter has an sd of 0.58 of its reach; these fill what lies within that.
    sds = ops.array(jitter * np.geomspace(0.25, 0.58, rows)[:, None])
    away = (init - mixture.components.mean[..., 0, :])[..., None, :]
    opposite = ops.array(np.array([0.5, 1.0, 1.5, 2.0])[:, None]) * away
    offsets = xp.concat([opposite, sds * z], axis=-2)
    theta = init[..., None, :] + offsets
    heights = log_heights(ops, mixture)[..., None]
    squares = factored.squared_distance(ops, mixture.components, theta[..., None, :, :])
    nearest = xp.min(squares, axis=-2)
    # Where the data have moved the posterior far from the start, it says nothing.
    close = xp.min(nearest[..., 4:], axis=-1, keepdims=True) < 10 * bulk_radius_squared(
        dim
    )
    with quietly():
        value = problem.density(theta, close | (ops.arange(rows + 4) < 4))
    predicted = ops.logsumexp(heights - squares / 2, axis=-2) + log_mass[..., None]
    surprise = _surprise(ops, value - predicted, nearest, dim)
    return ops.take(Leads(theta, surprise), ops.backend.largest(surprise, 2))


def _surprise(ops: Ops, excess: Array, squares: Array, dim: int) -> Array:
    """Give the excess log density over the predicted fall, which is half of `squares`.

    Two nats are allowed for a Gaussian's ordinary errors, and d keeps points in the bulk
    from standing out.
    """
    return ops.replace_nonfinite((excess - 2) / (squares / 2 + dim), -math.inf)


def follow(problem: Problem, gaussian: Factored, log_mass: Array, leads: Leads) -> Ends:
    """Climb from the leads that are worth it, in the coordinates that `gaussian` whitens.

    A path that comes back to where the Gaussian, of this mass, explains the density is
    dropped: it would only find the known mode.
    """
    ops, xp = problem.ops, problem.xp
    scale = factored.conditional_scale(ops, gaussian)[..., None, :]
    peak = (log_mass - factored.log_normaliser(ops, gaussian))[..., None]

    def explained(z: Array, value: Array) -> Array:
        squares = ops.dot(z, z)
        return (squares < bulk_radius_squared(problem.dim)) & (
            value < peak - squares / 2 + 1
        )

    def objective(theta: Array, spacing: Array | None, active: Array) -> ValueAndGrad:
        found = problem.density.value_and_grad_at_scale(
            factored.color(gaussian, theta), scale, active
        )
        score = factored.whiten_gradient(gaussian, found.gradient)
        return ValueAndGrad(
            found.value, xp.where(explained(theta, found.value)[..., None], 0.0, score)
        )

    z = factored.whiten(gaussian, leads.position)
    path = lbfgs.start(problem, z, xp.zeros_like(z), history=5)
    status = xp.where(leads.surprise > 0, path.status, int(Status.STALLED))
    with quietly():
        path = climb(problem, objective, path._replace(status=status), _STOPPING)
    dropped = (path.status == int(Status.DIVERGED)) | explained(
        path.position, path.value
    )
    value = xp.where(dropped, -math.inf, path.value)
    position = factored.color(gaussian, path.position)
    return Ends(
        position, value, xp.broadcast_to(scale, z.shape), path.iterations, path.status
    )


def rivals(problem: Problem, mixture: Mixture, own: Ends, others: Ends) -> Ends:
    """Keep one of `others` for each mode that may matter, and that the Gaussians lack.

    `own` are ends that they do stand for. The rest get a value of -inf.
    """
    ops, xp, dim = problem.ops, problem.xp, problem.dim
    axis, known = len(problem.batch_shape), own.value.shape[-1]
    squares = factored.squared_distance(
        ops, mixture.components, others.position[..., None, :, :]
    )
    squares = xp.where(
        log_heights(ops, mixture)[..., None] > -math.inf, squares, math.inf
    )
    best = xp.max(own.value, axis=-1, keepdims=True)
    # Paths that were cut short, down a funnel or along a valley, each end somewhere else.
    # One that is clearly higher than the known modes still leads to a better one.
    arrived = (others.status == int(Status.CONVERGED)) | (
        others.value > best + NEGLIGIBLE
    )
    # A lower mode may be as heavy by being wider: e-fold in each dimension is allowed for.
    tall = others.value > best - NEGLIGIBLE - dim
    # A narrow mode may hide within the bulk of a wide one, though not at its very centre.
    apart = xp.min(squares, axis=-2) > 1
    possible = arrived & tall & apart

    def distinct() -> Array:
        both = ops.join([own, others], axis)
        ranked = xp.where(possible, others.value, -math.inf)
        first = xp.where(own.value > -math.inf, math.inf, own.value)
        priority = xp.concat([first, ranked], axis=-1)
        cluster_ids = modes.group(
            problem, both.position, both.value, priority, exact=False
        )
        return (cluster_ids == ops.arange(cluster_ids.shape[-1]))[..., known:]

    kept = problem.when(xp.any(possible, axis=-1), distinct, possible)
    return others._replace(value=xp.where(kept, others.value, -math.inf))
