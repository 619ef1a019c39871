"""Finite differences whose steps follow each coordinate's own scale."""

from __future__ import annotations

import math
from collections.abc import Callable

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array

_ELEMENTS_AT_ONCE = 2**20
_CALIBRATION_ROUNDS = 10


def central_differences(
    ops: Ops,
    function: Callable[[Array], Array],
    theta: Array,
    value: Array,
    noise: Array,
    spacing: Array | None,
) -> tuple[Array, Array]:
    """Difference a function at `[..., n, d]` rows.

    Args:
        function: `[..., m, d]` to `[..., m]`, -inf outside the support.
        value: Its values at `theta`, `[..., n]`.
        noise: Their absolute errors.
        spacing: The steps to take, `[..., n, d]`. `None` searches for them.

    Returns:
        The gradients, and better steps for the next call nearby.
    """
    xp = ops.xp
    if spacing is not None:
        return _measure(ops, function, theta, value, noise, spacing)
    spacing = ops.eps ** (1 / 3) * xp.maximum(xp.abs(theta), 1.0)
    for _ in range(_CALIBRATION_ROUNDS):
        gradient, better = _measure(ops, function, theta, value, noise, spacing)
        settled = (better < 30 * spacing) & (spacing < 10 * better)
        spacing = better
        if xp.all(settled | ~xp.isfinite(value)[..., None]):
            break
    return gradient, spacing


def forward_differences(
    ops: Ops,
    function: Callable[[Array], Array],
    theta: Array,
    value: Array,
    spacing: Array,
) -> Array:
    """Give gradients from one side, for half the rows and half the digits."""
    step = _rounded(ops, theta, spacing)
    (above,) = _neighbours(ops, function, theta, [step])
    return (above - value[..., None]) / step


def _rounded(ops: Ops, theta: Array, spacing: Array) -> Array:
    """Give the step that rounding really takes."""
    return (theta + ops.xp.maximum(spacing, 2 * ops.eps * ops.xp.abs(theta))) - theta


def _measure(
    ops: Ops,
    function: Callable[[Array], Array],
    theta: Array,
    value: Array,
    noise: Array,
    spacing: Array,
) -> tuple[Array, Array]:
    xp, size = ops.xp, ops.xp.abs(theta)
    step = _rounded(ops, theta, spacing)
    above, below = _neighbours(ops, function, theta, [step, -step])
    rise, fall = above - value[..., None], value[..., None] - below
    inside = xp.isfinite(above) & xp.isfinite(below)
    # Beside a boundary, one side must do.
    change = xp.where(inside, (rise + fall) / 2, ops.replace_nonfinite(rise, fall))

    # The second difference should be noise^(2/3), unless that would drown in the
    # noise. Where the density is linear, the first difference limits the step.
    noise = noise[..., None]
    root = noise ** (1 / 3)
    bend = xp.abs(rise - fall) / xp.maximum(root * root, 30 * noise)
    slope = xp.abs(change) / xp.maximum(root, noise / ops.eps ** (1 / 3))
    excess = ops.clip(xp.maximum(xp.sqrt(bend), slope), 1e-3, 1e6)
    better = step / xp.where(inside, excess, 16.0)
    return change / step, xp.minimum(better, xp.maximum(size, 1.0) * 1e10)


def _neighbours(
    ops: Ops, function: Callable[[Array], Array], theta: Array, steps: list[Array]
) -> list[Array]:
    """Evaluate each of the steps along each axis, a few axes at a time."""
    xp, (*batch_shape, rows, dim) = ops.xp, theta.shape
    at_once = max(1, _ELEMENTS_AT_ONCE // (2 * math.prod(theta.shape)))
    axes, blocks = ops.arange(dim), []
    ends = xp.stack([theta + step for step in steps], axis=-2)[..., None, :]
    for start in range(0, dim, at_once):
        moved = axes[start : min(start + at_once, dim), None] == axes
        points = xp.where(moved, ends, theta[..., None, None, :])
        values = function(xp.reshape(points, (*batch_shape, -1, dim)))
        blocks.append(
            xp.reshape(values, (*batch_shape, rows, len(steps), moved.shape[0]))
        )
    both = xp.concat(blocks, axis=-1)
    return [both[..., side, :] for side in range(len(steps))]
