"""Reference quantiles for targets that cannot be sampled exactly."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.common import accuracy
from benchmarks.common.arrays import Array, Floats


def by_quadrature(
    log_density: Callable[[Floats], Floats], box: Sequence[tuple[float, float]]
) -> Floats:
    """Weigh a fine grid over a box that must hold all the mass."""
    axes = [np.linspace(low, high, 160) for low, high in box]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    log_p = np.stack([log_density(plane) for plane in grid])
    faces = (np.take(log_p, [0, -1], axis) for axis in range(len(box)))
    if max(face.max() for face in faces) > log_p.max() - 8:
        raise RuntimeError("the quadrature's box cuts off some of the mass")
    return accuracy.weighted_quantiles(grid.reshape(-1, len(box)), log_p.ravel())


def by_nuts(log_density: Callable[[Array], Array], dim: int) -> Floats:
    """Run four long chains of NumPyro's NUTS on a JAX density, and check them."""
    import jax
    from numpyro.diagnostics import split_gelman_rubin
    from numpyro.infer import MCMC, NUTS

    kernel = NUTS(potential_fn=lambda x: -log_density(x), target_accept_prob=0.95)
    chains = MCMC(
        kernel,
        num_warmup=1000,
        num_samples=10_000,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    starts = np.random.default_rng(0).uniform(-1, 1, (4, dim))
    chains.run(jax.random.key(0), init_params=jax.numpy.asarray(starts))
    draws = np.asarray(chains.get_samples(group_by_chain=True))
    diverged = chains.get_extra_fields()["diverging"].any()
    if diverged or split_gelman_rubin(draws).max() > 1.01:
        raise RuntimeError("the reference's chains diverged or did not mix")
    return accuracy.quantiles(draws.reshape(-1, dim))
