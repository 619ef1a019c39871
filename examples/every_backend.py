"""One density, written against the array API, fitted on NumPy, Torch and JAX."""

import jax.numpy as jnp
import numpy as np
import torch
from array_api_compat import array_namespace

import anygauss as ag

rng = np.random.default_rng(0)
x = rng.normal(size=(200, 3)).astype("float32")
y = rng.poisson(np.exp(x @ [0.5, -0.3, 0.1])).astype("float32")


def log_density(beta, x, y):
    """Poisson regression, for a batch of coefficients: [n, 3] to [n]."""
    xp = array_namespace(beta)
    log_rate = beta @ x.T
    prior = -0.5 * xp.sum(beta**2, axis=-1)
    return prior + xp.sum(y * log_rate - xp.exp(log_rate), axis=-1)


means = {}
for xp in (np, torch, jnp):
    target = ag.Target(log_density, args=(xp.asarray(x), xp.asarray(y)), batched=True)
    post = ag.fit(target, [0.0, 0.0, 0.0], rng=0)  # The data choose the backend.
    means[xp.__name__] = post.summary().mean
    print(f"{xp.__name__}\n{post}\n")
