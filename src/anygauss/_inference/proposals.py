"""Drawing from a mixture of Gaussians, and weighing the draws for the target."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.ops import Ops, tree_map
from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored

SLOTS = 16
"""The equal parts into which several components' proposals are divided."""


class Mixture(NamedTuple):
    """Gaussians that share the proposals between them, slot by slot.

    Attributes:
        components: A stack, `[..., c]`, of which the first `count` take part.
        owners: The component that fills each slot, `[..., slots]`.
    """

    components: Factored
    count: Array
    owners: Array


def allocate(ops: Ops, gaussians: Factored, log_mass: Array, slots: int) -> Mixture:
    """Give each Gaussian of finite `log_mass` one slot, and the rest by mass.

    The heaviest comes first. There must be at least as many slots as Gaussians.
    """
    xp = ops.xp
    order = xp.argsort(-log_mass, axis=-1)
    components, log_mass = ops.take((gaussians, log_mass), order)
    present = log_mass > -math.inf
    count = xp.maximum(xp.count_nonzero(present, axis=-1), 1)
    mass = ops.finite(xp.exp(log_mass - ops.logsumexp(log_mass)[..., None]))
    spare = ops.real(slots - count)[..., None]
    ends = xp.cumulative_sum(ops.real(present) + spare * mass, axis=-1)
    middles = ops.array(np.arange(slots) + 0.5)
    owners = xp.count_nonzero(ends[..., None, :] < middles[:, None], axis=-1)
    return Mixture(components, count, xp.minimum(owners, count[..., None] - 1))


def propose(
    problem: Problem,
    mixture: Mixture,
    rows: int,
    *,
    jointly: bool = True,
    defensive: Array | bool = False,
    batch: Any = 0,
    wanted: Array | None = None,
) -> tuple[Array, Array]:
    """Give `[..., rows, d]` draws, slot after slot, and their raw log ratios.

    Args:
        jointly: Whether to weigh by the mixture, or each draw by its own Gaussian.
        defensive: Whether to widen some draws, which keeps the weights' tail light.
        batch: Which of several independent batches this is.
        wanted: The data sets for which the target need be evaluated.
    """
    ops, xp, lead, dim = problem.ops, problem.xp, problem.lead, problem.dim
    slots = mixture.owners.shape[-1]
    *_, count, rank = mixture.components.variances.shape
    width = max(dim, count * rank // 16) * math.prod(lead)
    together, size, pieces = _blocks(ops, slots, -(-rows // slots), width)
    radial = _Radial(ops, dim, size, defensive)
    heights = log_heights(ops, mixture, jointly)
    owners = xp.reshape(mixture.owners, (*lead, slots // together, together))
    mixed = xp.max(mixture.count) > 1
    active = taking_part(problem, mixture)
    distances = factored.distance_table(ops, active)

    def block(nothing: None, index: Any) -> tuple[None, tuple[Array, Array]]:
        owner = owners[..., index // pieces, :]
        own, height = ops.take((mixture.components, heights), owner)
        shape, stream = (*lead, together, size, dim), batch * slots * pieces + index
        z = radial.widen(problem.random.normal(Stream.PROPOSALS, shape, stream))
        offsets = ops.backend.materialize(factored.offsets(own, z))
        theta, squares = own.mean[..., None, :] + offsets, ops.dot(z, z)

        def by_all() -> Array:
            used = active.mean.shape[-2]
            is_own = (owner[..., None] == ops.arange(used))[..., None]
            table = xp.where(
                is_own, squares[..., None, :], distances(own.mean, offsets)
            )
            terms = radial.log_density(table) + heights[..., None, :used, None]
            return ops.logsumexp(ops.finite(terms, -math.inf), axis=-2)

        log_q = radial.log_density(squares) + height[..., None]
        if jointly and count > 1:
            log_q = ops.backend.when(mixed, by_all, log_q)
        mask = None if wanted is None else wanted[..., None, None]
        log_weights = ops.finite(problem.density(theta, mask) - log_q, -math.inf)
        return None, (theta, log_weights)

    _, (theta, log_weights) = problem.scan(block, None, slots // together * pieces)
    theta = xp.reshape(xp.moveaxis(theta, 0, len(lead)), (*lead, -1, dim))
    log_weights = xp.reshape(xp.moveaxis(log_weights, 0, len(lead)), (*lead, -1))
    return theta[..., :rows, :], log_weights[..., :rows]


def log_heights(ops: Ops, mixture: Mixture, shared: bool = True) -> Array:
    """Give each component's log density at its mean; times its share, if `shared`."""
    heights = -factored.log_normaliser(ops, mixture.components)
    if not shared:
        return heights
    owned = ops.real(mixture.owners[..., None] == ops.arange(heights.shape[-1]))
    return heights + ops.xp.log(ops.xp.sum(owned, axis=-2) / owned.shape[-2])


def taking_part(problem: Problem, mixture: Mixture) -> Factored:
    """Give the components, less any idle ones that the backend can cut off."""
    if problem.backend.compiles:
        return mixture.components
    used = (
        *[slice(None)] * len(problem.lead),
        slice(int(problem.xp.max(mixture.count))),
    )
    return tree_map(lambda leaf: leaf[(*used, ...)], mixture.components)


def _blocks(ops: Ops, slots: int, rows: int, width: int) -> tuple[int, int, int]:
    """Plan equal blocks that stay in the cache, for slots of so many rows.

    Gives the slots in a block, the rows that it takes of each, and the blocks that it
    takes to fill them.
    """
    most = max((2**17 if ops.on_host else 2**26) // width, 25)
    together = max(
        n for n in range(1, min(max(most // rows, 1), slots) + 1) if slots % n == 0
    )
    size = next(
        (n for n in range(min(most, rows), most // 8, -1) if rows % n == 0), rows
    )
    return together, size, rows // size


class _Radial:
    """The whitened proposal: a standard normal, or a fixed mixture of three widths.

    The middle width covers mild skew. The widest probes where the Gaussian would
    never look. Both shrink with the dimension, as the bulk of a Gaussian does.
    """

    def __init__(self, ops: Ops, dim: int, rows: int, defensive: Array | bool) -> None:
        self.ops, self.defensive = ops, defensive is not False
        if self.defensive:
            excess = ops.array(np.array([0.0, 0.8, 4.0]) / math.sqrt(dim))
            widths = 1 + (excess if defensive is True else excess * ops.real(defensive))
            turn = np.arange(rows) % 25
            kinds = (turn % 4 == 1) + 2 * (turn == 2)
            shares = np.maximum(np.bincount(kinds, minlength=3) / rows, 1e-300)
            self.widths = ops.take(widths, ops.integers(kinds))[:, None]
            self.offsets = ops.array(np.log(shares)) - dim * ops.xp.log(widths)
            self.rates = 0.5 / widths**2

    def widen(self, normals: Array) -> Array:
        return normals * self.widths if self.defensive else normals

    def log_density(self, squares: Array) -> Array:
        """Give the log density at |z|², plus (d/2) log 2π."""
        if not self.defensive:
            return -squares / 2
        each = (slice(None), *[None] * squares.ndim)
        return self.ops.logsumexp(
            self.offsets[each] - self.rates[each] * squares, axis=0
        )
