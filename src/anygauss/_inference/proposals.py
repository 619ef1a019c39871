"""Drawing from a mixture of Gaussians, and weighing the draws for the target."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._distributions import factored
from anygauss._inference.mixture import Mixture, log_heights

# A defensive proposal is itself a mixture of three widths (Hesterberg 1995). The middle
# one covers mild skew, and the widest goes where the Gaussian would never look. The
# radius of a normal varies by 1/√(2d) of itself, so the widths are 1 + excess/√d.
_EXCESS = np.array([0.0, 0.8, 4.0])
_SHARES = np.array([0.72, 0.24, 0.04])


class Batch(NamedTuple):
    """Proposals `[..., n, d]`, with their raw log ratios.

    Attributes:
        raised: The share of the Gaussians' own mass at which the density raised.
    """

    theta: Array
    log_weights: Array
    raised: Array


def propose(
    problem: Problem,
    mixture: Mixture,
    rows: int,
    *,
    jointly: bool = True,
    defence: Array | float | None = None,
    index: Any = 0,
    active: Array | None = None,
) -> Batch:
    """Draw `rows` proposals, slot after slot.

    Args:
        jointly: Whether to weigh by the mixture, or each draw by its own Gaussian.
        defence: How much to widen some draws, from 0 to 1. That lightens the weights' tail.
        index: Which of several independent batches this is.
        active: The data sets for which the target need be evaluated.
    """
    ops, xp, batch_shape = problem.ops, problem.xp, problem.batch_shape
    dim = problem.dim
    slots, ledger = mixture.owners.shape[-1], problem.ledger
    *_, count, rank = mixture.components.variances.shape
    # Slots are equally long. Where they cannot all be full, the last lose a row each.
    each = -(-rows // slots)
    kept = np.arange(each) < (rows - np.arange(slots)[:, None]) / slots
    together, size, pieces = _blocks(
        ops, slots, each, max(dim, count * rank // 16) * math.prod(batch_shape)
    )
    heights = -factored.log_normaliser(ops, mixture.components)
    if jointly:
        heights = log_heights(ops, mixture, ops.array(kept.sum(axis=1)))
    owners = xp.reshape(mixture.owners, (*batch_shape, slots // together, together))
    mixed = xp.any(mixture.owners != mixture.owners[..., :1])
    radial = _Radial(ops, dim, defence)
    distances = factored.distance_table(ops, mixture.components)
    mask = None if active is None else active[..., None, None]
    rejected, raised = ledger.rejected, ledger.raised

    def block(nothing: None, number: Any) -> tuple[None, tuple[Array, ...]]:
        owner = owners[..., number // pieces, :]
        own, height = ops.take((mixture.components, heights), owner)
        shape, stream = (*batch_shape, together, size), index * slots * pieces + number
        z, widths = radial.draw(problem, shape, stream)
        offsets = ops.backend.materialize(factored.offsets(own, z))
        theta, squares = own.mean[..., None, :] + offsets, ops.dot(z, z)

        def by_all() -> Array:
            table = distances(own.mean, offsets)
            is_own = (owner[..., None] == ops.arange(count))[..., None]
            table = xp.where(is_own, squares[..., None, :], table)
            terms = radial.log_density(table) + heights[..., None, :, None]
            return ops.logsumexp(ops.replace_nonfinite(terms, -math.inf), axis=-2)

        log_q = radial.log_density(squares) + height[..., None]
        if jointly and count > 1:
            log_q = problem.when(mixed, by_all, log_q)
        value = problem.density(theta, mask)
        log_weights = ops.replace_nonfinite(value - log_q, -math.inf)
        return None, (theta, log_weights, (value == -math.inf) & (widths == 1))

    def in_order(blocks: Array) -> Array:
        axis, tail = len(batch_shape), tuple(blocks.shape[len(batch_shape) + 3 :])
        flat = xp.reshape(xp.moveaxis(blocks, 0, axis), (*batch_shape, -1, *tail))
        if kept.all():
            return flat
        return xp.take(flat, ops.integers(np.flatnonzero(kept)), axis=axis)

    theta, log_weights, outside = map(
        in_order, problem.scan(block, None, slots // together * pieces)[1]
    )
    by_exception = ops.full(batch_shape, 0.0)
    if ledger.first_error:
        by_exception = ops.mean(ops.as_float(outside)) * ops.array(
            ledger.raised - raised
        )
        by_exception = by_exception / xp.maximum(
            ops.array(ledger.rejected - rejected), 1.0
        )
    return Batch(theta, log_weights, by_exception)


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
    """The whitened proposal: a standard normal, or the defensive mixture of widths."""

    def __init__(self, ops: Ops, dim: int, defence: Array | float | None) -> None:
        self.ops, self.dim, self.plain = ops, dim, defence is None
        if not self.plain:
            self.widths = 1 + ops.array(_EXCESS / math.sqrt(dim)) * defence
            self.offsets = ops.array(np.log(_SHARES)) - dim * ops.xp.log(self.widths)
            self.rates = 0.5 / self.widths**2

    def draw(
        self, problem: Problem, shape: tuple[int, ...], index: Any
    ) -> tuple[Array, Any]:
        """Give `[*shape, d]` draws, and the width of each."""
        normals = problem.random.normal(Stream.PROPOSALS, (*shape, self.dim), index)
        if self.plain:
            return normals, True
        where = self.ops.xp.where
        uniforms = problem.random.uniform(Stream.WIDTHS, shape, index)
        wide = where(uniforms < float(_SHARES[2]), self.widths[2], self.widths[1])
        widths = where(uniforms < float(1 - _SHARES[0]), wide, self.widths[0])
        return normals * widths[..., None], widths

    def log_density(self, squares: Array) -> Array:
        """Give the log density at |z|², plus (d/2) log 2π."""
        if self.plain:
            return -squares / 2
        # Term by term, which a compiler fuses into one pass over the squares.
        xp = self.ops.xp
        terms = [self.offsets[i] - self.rates[i] * squares for i in range(len(_SHARES))]
        peak = reduce(xp.maximum, terms)
        return peak + xp.log(reduce(operator.add, (xp.exp(t - peak) for t in terms)))
