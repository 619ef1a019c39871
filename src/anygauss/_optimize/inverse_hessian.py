"""L-BFGS's inverse Hessian, in a form that needs no recursion and no solve.

With the steps as the rows of S, the decreases in the gradient as those of Z, each pair
scaled to sᵀz = 1, and R = triu(SZᵀ) in the pairs' order of age,

    H = Vᵀ diag(α) V + SᵀR⁻ᵀR⁻¹S,  V = I − ZᵀR⁻¹S

(Byrd, Nocedal and Schnabel 1994). The formula does not care where a pair is stored,
so they lie in a ring. A slot whose row and column of R⁻¹ are zero is empty. The next
slot is always empty, so that a pair can be written before it is judged.
"""

from __future__ import annotations

from typing import NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array, Shape
from anygauss._distributions.factored import Factored


class InverseHessian(NamedTuple):
    """H, for J pairs.

    Attributes:
        diagonal: α, `[..., d]`.
        steps, gradient_changes: S and Z, `[..., J + 1, d]`.
        triangle: R⁻¹, `[..., J + 1, J + 1]`.
        slot: Where the next pair goes, `[...]`.
    """

    diagonal: Array
    steps: Array
    gradient_changes: Array
    triangle: Array
    slot: Array


def identity(ops: Ops, shape: Shape, history: int) -> InverseHessian:
    """Make H = I for positions of this shape."""
    *batch_shape, dim = shape
    slots = history + 1
    return InverseHessian(
        ops.full(shape, 1.0),
        ops.full((*batch_shape, slots, dim), 0.0),
        ops.full((*batch_shape, slots, dim), 0.0),
        ops.full((*batch_shape, slots, slots), 0.0),
        ops.int_full(tuple(batch_shape)),
    )


def multiply(ops: Ops, h: InverseHessian, vector: Array) -> Array:
    """Give H · vector."""
    weights = ops.matvec(h.triangle, ops.matvec(h.steps, vector))
    rest = h.diagonal * (vector - ops.vecmat(weights, h.gradient_changes))
    back = ops.vecmat(weights - ops.matvec(h.gradient_changes, rest), h.triangle)
    return rest + ops.vecmat(back, h.steps)


def update(
    ops: Ops,
    h: InverseHessian,
    step: Array,
    gradient_change: Array,
    kept: Array,
    slots: Array,
) -> InverseHessian:
    """Add a pair scaled to sᵀz = 1 where `kept`; elsewhere it must be zero.

    The oldest pair makes room. `slots` counts from 0 to J. `h`'s arrays may be overwritten.
    """
    xp, put_row = ops.xp, ops.backend.put_row
    steps = put_row(h.steps, h.slot, step)
    gradient_changes = put_row(h.gradient_changes, h.slot, gradient_change)
    slot = (h.slot + xp.astype(kept, h.slot.dtype)) % slots.shape[0]
    # R⁻¹ gains the new pair's column, and loses the row of the slot that is next.
    here = ops.as_float(h.slot[..., None] == slots)
    column = here - ops.matvec(h.triangle, ops.matvec(steps, gradient_change))
    triangle = put_row(h.triangle.mT, h.slot, column).mT
    triangle = put_row(triangle, slot, 0.0 * here)

    # The diagonal of the BFGS update, after rescaling (Gilbert and Lemaréchal 1989).
    z_alpha_z = h.diagonal * gradient_change * gradient_change
    s_over_alpha_s = step * step / h.diagonal
    total = xp.sum(s_over_alpha_s, axis=-1, keepdims=True)
    rescale = xp.sum(z_alpha_z, axis=-1, keepdims=True) / total
    shrinkage = rescale * (total - s_over_alpha_s) + z_alpha_z
    diagonal = h.diagonal / shrinkage
    if not ops.known_finite(shrinkage, diagonal):  # As where the pair is zero.
        usable = (diagonal > 0) & (diagonal < ops.huge)
        diagonal = xp.where(usable, diagonal, h.diagonal)
    return InverseHessian(diagonal, steps, gradient_changes, triangle, slot)


def forget(ops: Ops, h: InverseHessian, mask: Array) -> InverseHessian:
    """Drop all the pairs where `mask` holds."""
    if ops.known_all_true(~mask):
        return h
    return h._replace(triangle=ops.xp.where(mask[..., None, None], 0.0, h.triangle))


def column_squares(ops: Ops, h: InverseHessian) -> tuple[Array, Array]:
    """Give Σ sⱼ² and Σ zⱼ² over the pairs: each coordinate's variance and curvature."""
    filled = ops.xp.linalg.diagonal(h.triangle)
    return ops.vecmat(filled, h.steps * h.steps), ops.vecmat(
        filled, h.gradient_changes * h.gradient_changes
    )


def draw(ops: Ops, h: InverseHessian, normals: Array) -> tuple[Array, Array]:
    """Turn `[..., n, d + J + 1]` normals into draws of N(0, H), with no factorisation.

    Also gives their log densities, but for the constant −(d/2) log 2π.
    """
    xp, dim = ops.xp, h.diagonal.shape[-1]
    filled = xp.linalg.diagonal(h.triangle)
    root = xp.sqrt(h.diagonal)[..., None, :]
    wide, narrow = normals[..., :dim], normals[..., dim:] * filled[..., None, :]
    scaled = wide * root
    offsets = (
        scaled + ((narrow - scaled @ h.gradient_changes.mT) @ h.triangle) @ h.steps
    )

    # The map ignores the normals' part in the row space of N = [S/√α, L], where L is
    # the strict lower triangle of SZᵀ. And det H = det α · det NNᵀ.
    slots = filled.shape[-1]
    order = (ops.arange(slots) - h.slot[..., None]) % slots
    newer = ops.as_float(order[..., None] > order[..., None, :]) * filled[..., None, :]
    lower = (h.steps @ h.gradient_changes.mT) * newer * filled[..., None]
    null = h.steps * (filled[..., None] / root)
    gram = null @ null.mT + lower @ lower.mT + ops.eye(slots) * (1 - filled)[..., None]
    log_det, ignored = _eliminate(ops, gram, null @ wide.mT + lower @ narrow.mT)
    squares = ops.dot(wide, wide) + ops.dot(narrow, narrow) - ignored
    log_det = log_det + xp.sum(xp.log(h.diagonal), axis=-1)
    return offsets, -(squares + log_det[..., None]) / 2


def _eliminate(ops: Ops, gram: Array, columns: Array) -> tuple[Array, Array]:
    """Give log det G and each cᵀG⁻¹c, or NaN if G is not positive definite.

    A library's Cholesky would raise for the whole batch, or wait for the GPU.
    """
    xp, size = ops.xp, gram.shape[-1]

    def step(matrix: Array, index: Array) -> tuple[Array, tuple[Array, Array]]:
        row, pivot = matrix[..., index, :], matrix[..., index, index][..., None]
        ratios = row / pivot
        matrix = matrix - ratios[..., :size, None] * row[..., None, :]
        return matrix, (pivot[..., 0], (ratios * row)[..., size:])

    start = xp.concat([gram, columns], axis=-1)
    _, (pivots, squares) = ops.backend.scan(step, start, size)
    return xp.sum(xp.log(pivots), axis=0), xp.sum(squares, axis=0)


def to_gaussian(ops: Ops, mean: Array, h: InverseHessian) -> Factored:
    """Put N(mean, H) in orthonormal form, of rank min(d, 2J). All must be finite."""
    xp, slots = ops.xp, h.triangle.shape[-1]
    scale = xp.sqrt(h.diagonal)
    steps = h.steps / scale[..., None, :]
    gradient_changes = h.gradient_changes * scale[..., None, :]
    others = (h.slot[..., None] + 1 + ops.arange(slots - 1)) % slots
    spanning = xp.concat(ops.take((steps, gradient_changes), others), axis=-2)
    basis = xp.linalg.qr(spanning.mT)[0]
    # Within that span, H/α is FᵀF. F's singular values keep more digits than its square.
    weights = h.triangle @ (steps @ basis)
    rest = ops.eye(basis.shape[-1]) - (gradient_changes @ basis).mT @ weights
    factor = ops.replace_nonfinite(xp.concat([rest, weights], axis=-2))
    _, singular, turn = xp.linalg.svd(factor, full_matrices=False)
    return Factored(mean, scale, turn @ basis.mT, xp.maximum(singular, ops.eps) ** 2)
