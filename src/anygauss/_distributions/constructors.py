"""The arithmetic of `Gaussian`'s constructors, with the conditions that each needs.

Each returns a `Factored`, and for each argument a mask of its valid entries. Where
one is invalid, harmless values stand in, since factorisations may raise on NaN.
"""

from __future__ import annotations

from typing import TypeAlias

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._positions.layout import Layout

Built: TypeAlias = tuple[Factored, dict[str, Array]]


def low_rank(
    layout: Layout,
    mean: list[Array],
    scale: list[Array],
    directions: list[Array] | None = None,
    variances: Array | None = None,
) -> Built:
    """Build from a scale and, optionally, directions with their variances."""
    ops, xp = layout.ops, layout.ops.xp
    g = factored.diagonal(ops, layout.join(mean), _spread(layout, scale))
    valid = {"mean": xp.isfinite(g.mean), "scale": _positive(ops, g.scale)}
    if directions is None or variances is None or variances.shape[0] == 0:
        return g, valid
    rows = layout.join(directions)
    valid["directions"] = xp.all(xp.isfinite(rows), axis=0)
    rows = ops.replace_nonfinite(rows)
    rows = rows / xp.maximum(xp.max(xp.abs(rows), axis=-1, keepdims=True), ops.tiny)
    basis, added = factored.orthonormalise(ops, rows)
    valid["independence"] = added > 16 * ops.eps * xp.sqrt(ops.dot(rows, rows))
    valid["variances"] = _positive(ops, variances)
    return g._replace(directions=basis, variances=variances), valid


def from_precision(
    layout: Layout,
    mean: list[Array],
    precision: list[Array],
    directions: list[Array] | None = None,
    weights: Array | None = None,
) -> Built:
    """Build from a diagonal precision plus Σⱼ weightⱼ wⱼwⱼᵀ."""
    ops, xp = layout.ops, layout.ops.xp
    centre, diagonal = layout.join(mean), _spread(layout, precision)
    valid = {"mean": xp.isfinite(centre), "precision": _positive(ops, diagonal)}
    scale = 1 / xp.sqrt(diagonal)
    if directions is None or weights is None:
        return factored.diagonal(ops, centre, scale), valid
    rows = layout.join(directions)
    valid["directions"] = xp.all(xp.isfinite(rows), axis=0)
    valid["weights"] = xp.isfinite(weights) & (weights >= 0)
    loadings = ops.replace_nonfinite(xp.sqrt(weights)[:, None] * rows * scale)
    return factored.from_loadings(ops, centre, scale, loadings, -1), valid


def from_covariance(layout: Layout, mean: list[Array], matrix: Array) -> Built:
    """Build from a dense covariance, through the correlations, whatever the units."""
    ops, xp = layout.ops, layout.ops.xp
    centre, scale = layout.join(mean), xp.sqrt(xp.linalg.diagonal(matrix))
    correlation = matrix / scale / scale[:, None]
    skew = xp.abs(correlation - correlation.mT)
    variances, columns = xp.linalg.eigh(
        ops.replace_nonfinite((correlation + correlation.mT) / 2)
    )
    valid = {
        "mean": xp.isfinite(centre),
        "matrix": _positive(ops, scale) & xp.all(skew <= ops.eps**0.4, axis=0),
        "definiteness": variances > 2 * ops.eps,
    }
    return Factored(centre, scale, columns.mT, variances), valid


def _spread(layout: Layout, leaves: list[Array]) -> Array:
    shapes = layout.parameters.values()
    return layout.join(list(map(layout.ops.xp.broadcast_to, leaves, shapes)))


def _positive(ops: Ops, values: Array) -> Array:
    return ops.xp.isfinite(values) & (values > 0)
