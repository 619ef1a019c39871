"""From weighted rows to equally weighted ones. Log weights are `[..., n]`."""

from __future__ import annotations

import math

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array


def effective_size(ops: Ops, log_weights: Array) -> Array:
    """Give (Σw)² / Σw², for log weights of which none is far above 0."""
    weights = ops.xp.exp(log_weights)
    return ops.xp.sum(weights, axis=-1) ** 2 / ops.dot(weights, weights)


def log_mean(ops: Ops, log_weights: Array) -> Array:
    """Give the log of the mean weight."""
    return ops.logsumexp(log_weights) - math.log(log_weights.shape[-1])


def distinct_size(ops: Ops, log_weights: Array, draws: int) -> Array:
    """Give the effective size of so many `systematic` draws, by normalised weights.

    A row that is due m copies gets ⌊m⌋ or one more, so its square's mean is m² + f(1 − f)
    for the fraction f of m. The size is draws² over the sum of those.
    """
    due = draws * ops.xp.exp(log_weights)
    fraction = due - ops.xp.floor(due)
    squares = ops.xp.sum(due * due + fraction * (1 - fraction), axis=-1)
    return ops.replace_nonfinite(draws**2 / squares)


def random_order(ops: Ops, uniforms: Array) -> Array:
    """Give the permutation that sorts `[..., n]` uniforms. Near-ties keep their order."""
    xp, size = ops.xp, uniforms.shape[-1]
    levels = int(xp.iinfo(ops.index_dtype).max) // (2 * max(size, 1))
    if levels < 100 * size:  # More than one in a hundred would tie.
        return xp.argsort(uniforms, axis=-1)
    # Integers that carry their own index sort several times as fast as `argsort` does.
    ranks = xp.astype(uniforms * float(levels), ops.index_dtype)
    return xp.sort(ranks * size + ops.arange(size), axis=-1, stable=False) % size


def systematic(ops: Ops, log_weights: Array, uniforms: Array) -> Array:
    """Choose a row for each of the `[..., m]` uniforms, in random order.

    Each row is chosen as near to its expected number of times as a whole number can be.
    """
    xp, (*batch_shape, rows), draws = ops.xp, log_weights.shape, uniforms.shape[-1]
    index = ops.int_full(()).dtype
    weights = xp.exp(log_weights - ops.logsumexp(log_weights)[..., None])
    # Integer sums are exact in any order, so a weight of zero is never chosen.
    running = xp.cumulative_sum(
        xp.astype(ops.replace_nonfinite(weights) * 2**30, index), axis=-1
    )
    share = ops.as_float(running) / xp.maximum(ops.as_float(running[..., -1:]), 1.0)
    # The low digits of a uniform are independent of its rank.
    offset = (uniforms[..., :1] * 4096) % 1
    chosen_so_far = xp.minimum(xp.astype(share * draws + offset, index), draws)

    # The standard searches one row at a time, so lay the rows end to end.
    member = xp.reshape(ops.arange(math.prod(batch_shape)), (*batch_shape, 1))
    ends = xp.reshape(chosen_so_far + member * draws, (-1,))
    order = xp.astype(random_order(ops, uniforms), index) + member * draws
    found = xp.searchsorted(ends, xp.reshape(order, (-1,)), side="right")
    local = xp.astype(xp.reshape(found, (*batch_shape, draws)), index) - member * rows
    return ops.clip(local, 0, rows - 1)


def without_replacement(ops: Ops, log_weights: Array, uniforms: Array, n: int) -> Array:
    """Choose `n` distinct rows, one after another, given a uniform for each row."""
    xp = ops.xp
    gumbel = -xp.log(-xp.log(xp.maximum(uniforms, 2.0**-25)))
    return xp.argsort(-(log_weights + gumbel), axis=-1)[..., :n]


def temper(ops: Ops, log_weights: Array, target_ess: Array) -> Array:
    """Raise the weights to the largest power, at most 1, that leaves this ESS."""
    xp = ops.xp
    shifted = log_weights - ops.replace_nonfinite(
        xp.max(log_weights, axis=-1, keepdims=True)
    )

    def bisect(
        bracket: tuple[Array, Array], _: Array
    ) -> tuple[tuple[Array, Array], None]:
        low, high = bracket
        middle = xp.sqrt(low * high)
        enough = effective_size(ops, middle[..., None] * shifted) >= target_ess
        return (xp.where(enough, middle, low), xp.where(enough, high, middle)), None

    bracket = xp.full_like(target_ess, 1e-6), xp.ones_like(target_ess)
    (power, _), _ = ops.backend.scan(bisect, bracket, 9)
    return power[..., None] * shifted


def distinct(ops: Ops, rows: Array, uniforms: Array, n: int) -> tuple[Array, Array]:
    """Choose `n` unequal rows of `[..., m, d]`, and say how many there were to choose from."""
    xp = ops.xp
    shuffled = xp.argsort(uniforms, axis=-1)
    offsets = rows - rows[..., :1, :]
    offsets = offsets / xp.maximum(
        xp.max(xp.abs(offsets), axis=-2, keepdims=True), ops.tiny
    )
    keys = ops.take(
        xp.sum(offsets * ops.generic_direction(rows.shape[-1]), axis=-1), shuffled
    )
    # Equal rows become neighbours, and the first of them to be drawn comes first.
    order = xp.argsort(keys, axis=-1, stable=True)
    keys = ops.take(keys, order)
    first = xp.ones_like(keys[..., :1], dtype=xp.bool)
    new = xp.concat([first, keys[..., 1:] != keys[..., :-1]], axis=-1)
    turns = xp.sort(xp.where(new, order, keys.shape[-1] - 1), axis=-1)
    turns = turns[..., : min(n, keys.shape[-1])]
    return ops.take(shuffled, turns), xp.min(xp.count_nonzero(new, axis=-1))
