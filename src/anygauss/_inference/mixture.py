"""A mixture of Gaussians whose components share a fixed number of slots."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored

SLOTS = 16
"""The equal parts into which several components' draws are divided."""


class Mixture(NamedTuple):
    """Gaussians that share the draws between them, slot by slot.

    Attributes:
        components: A stack, `[..., c]`. One that owns no slot takes no part.
        owners: The component that fills each slot, `[..., slots]`.
    """

    components: Factored
    owners: Array


def single(ops: Ops, gaussian: Factored) -> Mixture:
    """Make the mixture of one Gaussian."""
    batch_shape = tuple(gaussian.mean.shape[:-1])
    return Mixture(
        ops.expand(gaussian, len(batch_shape)), ops.int_full((*batch_shape, 1))
    )


def allocate(ops: Ops, gaussians: Factored, log_mass: Array) -> Mixture:
    """Give each Gaussian of finite `log_mass` one slot, and the rest by mass.

    The heaviest comes first.
    """
    xp, total = ops.xp, log_mass.shape[-1]
    slots = 1 if total == 1 else max(SLOTS, total)
    order = xp.argsort(-log_mass, axis=-1)
    components, log_mass = ops.take((gaussians, log_mass), order)
    present = log_mass > -math.inf
    count = xp.maximum(xp.count_nonzero(present, axis=-1), 1)
    mass = ops.replace_nonfinite(xp.exp(log_mass - ops.logsumexp(log_mass)[..., None]))
    spare = ops.as_float(slots - count)[..., None]
    ends = xp.cumulative_sum(ops.as_float(present) + spare * mass, axis=-1)
    middles = ops.array(np.arange(slots) + 0.5)
    owners = xp.count_nonzero(ends[..., None, :] < middles[:, None], axis=-1)
    return Mixture(components, xp.minimum(owners, count[..., None] - 1))


def heaviest_component(ops: Ops, mixture: Mixture) -> Factored:
    """Give the Gaussian of the first slot."""
    return ops.pick(mixture.components, mixture.owners[..., 0])


def log_heights(ops: Ops, mixture: Mixture, rows: Array | None = None) -> Array:
    """Give each component's log density at its mean, times its share of the draws.

    `rows` says how many draws each slot has, if they differ.
    """
    xp, heights = ops.xp, -factored.log_normaliser(ops, mixture.components)
    owned = ops.as_float(mixture.owners[..., None] == ops.arange(heights.shape[-1]))
    draws = xp.sum(owned if rows is None else owned * rows[:, None], axis=-2)
    return heights + xp.log(draws / xp.sum(draws, axis=-1, keepdims=True))
