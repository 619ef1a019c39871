"""Carrying a user's gradient back through the constraints."""

from __future__ import annotations

from typing import Any

from anygauss._backend.protocol import Array
from anygauss._density.differences import central_differences
from anygauss._positions.constraints import BuiltIn
from anygauss._positions.transform import Transform, over_rows


def pull_back(
    transform: Transform, theta: Array, gradients: list[Array], jacobian: bool
) -> Array:
    """Turn gradients in the parameters into `[n, d]` gradients in `theta`.

    With `jacobian`, the log Jacobian's own gradient is added.
    """
    if transform.bounded:
        free, gradients = transform.layout.split(theta), list(gradients)
        for parameter_index, constraint in transform.bounded.items():
            gradients[parameter_index] = _through(
                transform,
                constraint,
                free[parameter_index],
                gradients[parameter_index],
                jacobian,
            )
    return (
        gradients[0] if transform.layout.is_flat else transform.layout.join(gradients)
    )


def _through(
    transform: Transform, constraint: Any, u: Array, gradient: Array, jacobian: bool
) -> Array:
    ops = transform.ops
    if isinstance(constraint, BuiltIn) and hasattr(constraint, "pullback"):
        built_in: Any = constraint
        result = built_in.pullback(u, gradient)
        return result + built_in.log_jacobian_gradient(u) if jacobian else result
    if ops.backend.differentiates or not hasattr(constraint, "pullback"):
        return _differentiate(transform, constraint, u, gradient, jacobian)

    def linear_part(u: Array, gradient: Array) -> Array:
        # Right whether or not the user's rule adds the log Jacobian's gradient.
        offset = constraint.pullback(u, ops.xp.zeros_like(gradient))
        return constraint.pullback(u, gradient) - offset

    result = over_rows(ops, linear_part, u.shape[:1], u, gradient)
    if not jacobian:
        return result
    nothing = ops.xp.zeros_like(gradient)
    return result + _differentiate(transform, constraint, u, nothing, True)


def _differentiate(
    transform: Transform, constraint: Any, u: Array, gradient: Array, jacobian: bool
) -> Array:
    """Differentiate gradient · forward(u), plus the log Jacobian if asked."""
    ops, rows = transform.ops, u.shape[0]
    xp = ops.xp
    if 0 in u.shape:
        return u
    weights = xp.reshape(gradient, (rows, 1, -1))

    def surrogate(points: Array) -> Array:
        batch_shape = (rows, points.shape[1])
        x, terms = transform.apply(
            constraint, xp.reshape(points, (*batch_shape, *u.shape[1:])), batch_shape
        )
        total = ops.dot(xp.reshape(x, (*batch_shape, -1)), weights)
        if jacobian:
            total = total + xp.sum(xp.reshape(terms, (*batch_shape, -1)), axis=-1)
        return total

    points = xp.reshape(u, (rows, 1, -1))
    if ops.backend.differentiates:
        return xp.reshape(ops.backend.value_and_grad(surrogate, points)[1], u.shape)
    value = surrogate(points)
    spacing = ops.eps ** (1 / 3) * xp.maximum(xp.abs(points), 1.0)
    noise = xp.full_like(value, ops.eps)
    result, _ = central_differences(ops, surrogate, points, value, noise, spacing)
    return xp.reshape(result, u.shape)
