"""From an approximation to the starts and mass matrix of another library's NUTS.

A mass matrix in the wrong order raises nothing, and only slows the sampler down. Each
function here gives its library's own order and coordinates.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anygauss._backend.protocol import Array, Tree
from anygauss._distributions.gaussian import Gaussian
from anygauss._errors import import_extra
from anygauss._positions.layout import type_name
from anygauss._results.approximation import Approximation
from anygauss.interop._pymc import model_or_enclosing
from anygauss.interop._variables import ANGLE

LARGEST_DENSE = 500
"""Past this dimension a product with the matrix outweighs a typical gradient."""


def to_blackjax(
    post: Approximation, chains: int = 4, *, dense: bool | None = None, rng: Any = None
) -> tuple[Tree, Array]:
    """Give `(starts, inverse_mass_matrix)` for `target.unconstrained_log_density`.

    Args:
        post: A fit on JAX.
        chains: The length of the leading axis of `starts`, which are unconstrained.
        dense: Whether the matrix is the Gaussian's `[d, d]` covariance, or its `[d]`
            diagonal. By default it is dense up to d = 500, if it has correlations.
        rng: Chooses the starts among the draws.

    Raises:
        TypeError, ValueError: If `post` is not one fit on JAX, or has fewer than
            `chains` distinct draws.
    """
    matrix = _inverse_mass_matrix(_gaussian_of(post, "jax"), dense)
    return post.inits(chains, rng, unconstrained=True), matrix


def to_numpyro(
    post: Approximation, chains: int = 4, *, dense: bool | None = None, rng: Any = None
) -> tuple[Tree, dict[str, Any]]:
    """Give `(init_params, options)`, for `MCMC.run` and `NUTS(model, **options)`.

    `post` is a fit of `from_numpyro`'s target, and `chains` must be the `num_chains` of
    the `MCMC`. The options hold the mass matrix fixed, so that warm-up has only a step
    size to find. The rest is as for `to_blackjax`.
    """
    jax = import_extra("jax", "numpyro")
    starts, matrix = to_blackjax(post, chains, dense=dense, rng=rng)
    starts, matrix = _with_angles_as_intervals(post, starts, matrix)
    if chains == 1:  # NumPyro then takes no axis of chains.
        starts = jax.tree.map(lambda leaf: leaf[0], starts)
    return starts, {
        "inverse_mass_matrix": matrix,
        "dense_mass": matrix.ndim == 2,
        "adapt_mass_matrix": False,
    }


def to_pymc(
    post: Approximation,
    chains: int = 4,
    *,
    model: Any = None,
    dense: bool | None = None,
    rng: Any = None,
    **options: Any,
) -> dict[str, Any]:
    """Give the keywords `step`, `initvals` and `chains` of `pymc.sample`.

    The step is a NUTS whose mass matrix is fixed, so that tuning has only a step size
    to find. `dense` and `rng` are as for `to_blackjax`.

    Args:
        post: A fit of `from_pymc`'s target.
        model: By default, the enclosing one.
        options: For `pymc.NUTS`, such as `target_accept`.

    Raises:
        TypeError, ValueError: If `post` is not one fit of this model, or has fewer than
            `chains` distinct draws.
    """
    model, gaussian = model_or_enclosing(model), _gaussian_of(post, "numpy")
    from pymc import NUTS
    from pymc.step_methods.hmc.quadpotential import quad_potential

    order = _order_in(model, gaussian.mean)
    matrix = _inverse_mass_matrix(gaussian, dense)
    potential = quad_potential(matrix[np.ix_(*[order] * matrix.ndim)], is_cov=True)
    draws = post.inits(chains, rng)
    return {
        "step": NUTS(model.value_vars, potential=potential, model=model, **options),
        "initvals": [
            {variable.name: draws[variable.name][chain] for variable in model.free_RVs}
            for chain in range(chains)
        ],
        "chains": chains,
    }


def _gaussian_of(post: Approximation, backend: str) -> Gaussian:
    if not isinstance(post, Approximation):
        raise TypeError(f"post must be an Approximation, got {type_name(post)}")
    if (own := post._layout.ops.backend.name) != backend:
        raise TypeError(f"post must be a fit on {backend}, but it was made on {own}")
    if post.gaussian.shape:
        raise ValueError("post must be the fit of one data set: take result[i] first")
    return post.gaussian


def _inverse_mass_matrix(gaussian: Gaussian, dense: bool | None) -> Array:
    """Give the covariance or its diagonal, over the leaves by sorted key."""
    if dense is None:
        dense = gaussian.rank > 0 and gaussian.dim <= LARGEST_DENSE
    if dense:
        return gaussian.covariance()
    layout = gaussian._static
    return layout.join(layout.match(gaussian.variance, "variance"))


def _with_angles_as_intervals(
    post: Approximation, starts: Tree, matrix: Array
) -> tuple[Tree, Array]:
    """Move circular sites to the logits in which NumPyro's samplers have them."""
    layout, marks = post._layout, post._static.reporter.constraints
    names = [layout.paths[index][0] for index in layout.parameters]
    # CircularReparam's site is on the real line already.
    angles = [
        name
        for name, index in zip(names, layout.parameters, strict=True)
        if marks[index] is ANGLE and not str(name).endswith("_unwrapped")
    ]
    if not angles:
        return starts, matrix

    def logit(angle: Array) -> Array:
        turned = np.mod(np.asarray(angle) / (2 * math.pi) + 0.5, 1).clip(1e-6, 1 - 1e-6)
        return np.log(turned / (1 - turned))

    draws, starts = post.gaussian.sample(1000, rng=0), dict(starts)
    stretch = {name: np.ones(draws[name].shape[1:]) for name in names}
    for name in angles:
        starts[name] = layout.ops.array(logit(starts[name]))
        stretch[name] = logit(draws[name]).std(0) / np.asarray(draws[name]).std(0)
    scale = np.concatenate([np.ravel(stretch[name]) for name in names])
    factors = np.outer(scale, scale) if matrix.ndim == 2 else scale**2
    return starts, matrix * layout.ops.array(factors)


def _order_in(model: Any, position: Tree) -> Array:
    """Give the index in our flat vector of each element of PyMC's."""
    theirs = {k: np.shape(v) for k, v in model.initial_point(random_seed=0).items()}
    leaves = position if isinstance(position, dict) else {}
    ours = {name: np.shape(leaf) for name, leaf in leaves.items()}
    if ours != theirs:
        raise ValueError(
            f"post must be a fit of from_pymc(model), whose variables are {theirs};"
            f" its own are {ours}"
        )
    names = sorted(ours)
    ends = np.cumsum([math.prod(ours[name]) for name in names])
    indices = dict(zip(names, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    return np.concatenate([indices[variable.name] for variable in model.value_vars])
