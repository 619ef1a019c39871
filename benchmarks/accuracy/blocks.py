"""Building blocks for models. The distributions sum over the last axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.accuracy.posteriors import Model
from benchmarks.common.arrays import Array, Backend, Floats, Namespace


def indexed(name: str, size: int) -> list[str]:
    """Name the elements of a vector: `name[1]` to `name[size]`."""
    return [f"{name}[{i}]" for i in range(1, size + 1)]


def normal(xp: Namespace, x: Array, loc: Array, scale: Array) -> Array:
    """Normal log density; `scale` is an array or a constant number."""
    terms = -0.5 * ((x - loc) / scale) ** 2
    if not isinstance(scale, int | float):
        terms = terms - xp.log(scale)
    return xp.sum(terms, axis=-1)


def student_t(xp: Namespace, x: Array, df: float, loc: float, scale: float) -> Array:
    """Student's t log density with constant parameters."""
    return -0.5 * (df + 1) * xp.sum(xp.log1p(((x - loc) / scale) ** 2 / df), axis=-1)


def cauchy(xp: Namespace, x: Array, scale: float) -> Array:
    """Cauchy log density, centred on zero, with a constant scale."""
    return student_t(xp, x, 1.0, 0.0, scale)


def gamma(xp: Namespace, x: Array, shape: float, rate: float) -> Array:
    """Gamma log density with constant parameters."""
    return xp.sum((shape - 1) * xp.log(x) - rate * x, axis=-1)


def logsumexp(xp: Namespace, x: Array, axis: int) -> Array:
    """Compute `log(sum(exp(x)))` along an axis without overflow."""
    peak = xp.max(x, axis=axis, keepdims=True)
    return xp.squeeze(peak, axis=axis) + xp.log(xp.sum(xp.exp(x - peak), axis=axis))


def squared_exponential(
    xp: Namespace, squared_distance: Array, amplitude: Array, length: Array
) -> Array:
    """Squared-exponential covariance, `[..., n, n]`, from two scalar blocks."""
    decay = xp.exp(-0.5 * squared_distance / length[..., None] ** 2)
    return amplitude[..., None] ** 2 * decay


def linear_recurrence(xp: Namespace, factor: Array, inputs: Array) -> Array:
    """Solve `x[t] = factor * x[t - 1] + inputs[t]`, `x[0] = inputs[0]`, in log depth.

    Each pass doubles the number of past inputs that every element has absorbed.
    """
    x, lag = inputs, 1
    while lag < inputs.shape[-1]:
        x = xp.concat([x[..., :lag], x[..., lag:] + factor * x[..., :-lag]], axis=-1)
        factor, lag = factor * factor, 2 * lag
    return x


def hidden_markov(xp: Namespace, rows: Sequence[Array], log_emission: Array) -> Array:
    """Log likelihood of a hidden Markov chain with a uniform start, in log depth.

    `rows` are the `k` rows of the transition matrix, each `[..., k]`, and
    `log_emission` is `[..., t, k]`. The per-step matrices are multiplied in pairs,
    in log space, until one is left.
    """
    log_transition = xp.log(xp.stack(list(rows), axis=-2))
    steps = log_transition[..., None, :, :] + log_emission[..., 1:, None, :]
    while (count := steps.shape[-3]) > 1:
        paired = count - count % 2
        left, right = steps[..., 0:paired:2, :, :], steps[..., 1:paired:2, :, :]
        merged = logsumexp(xp, left[..., None] + right[..., None, :, :], axis=-2)
        if paired < count:
            merged = xp.concat([merged, steps[..., paired:, :, :]], axis=-3)
        steps = merged
    ends = log_emission[..., 0, :, None] + steps[..., 0, :, :]
    return logsumexp(xp, logsumexp(xp, ends, axis=-1), axis=-1)


def with_intercept(*predictors: ArrayLike) -> Floats:
    """Make a design matrix: a column of ones, then the predictors."""
    matrix = np.column_stack(predictors).astype(np.float64)
    return np.column_stack([np.ones(len(matrix)), matrix])


def regression(
    backend: Backend,
    design: Floats,
    response: Floats,
    log_prior: Callable[[Array, Array], Array] | None = None,
    coefficients: Sequence[str] | None = None,
) -> Model:
    """Gaussian linear regression with parameters `beta` and `sigma`.

    `log_prior(beta, sigma)` is flat by default; `coefficients` renames `beta`.
    """
    xp, size = backend.xp, design.shape[1]
    x_transposed, y = backend.array(design.T), backend.array(response)

    def log_joint(beta: Array, sigma: Array) -> Array:
        total = normal(xp, y, beta @ x_transposed, sigma)
        return total if log_prior is None else total + log_prior(beta, sigma)

    return Model(
        dim=size + 1,
        columns=[*(coefficients or indexed("beta", size)), "sigma"],
        read=lambda r: (r.real(size), r.positive()),
        log_joint=log_joint,
    )
