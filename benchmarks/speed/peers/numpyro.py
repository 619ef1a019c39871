"""NumPyro's SVI: its start, every step and the draws, as one compiled program."""

from __future__ import annotations

import jax
import numpyro
import optax
from numpyro.distributions import ImproperUniform, constraints
from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_value

from benchmarks.common.arrays import load_backend
from benchmarks.common.problems import Problem
from benchmarks.common.timing import Task
from benchmarks.speed import settings


def advi(
    problem: Problem,
) -> Task:
    log_density, init = problem.bind(load_backend("jax"))
    steps = settings.JAX_ADVI_STEPS
    decay = settings.LAST_RATE / settings.FIRST_RATE
    optimiser = optax.adam(optax.exponential_decay(settings.FIRST_RATE, steps, decay))

    def model() -> None:
        flat = ImproperUniform(constraints.real, (), (problem.dim,))
        numpyro.factor("density", log_density(numpyro.sample("theta", flat)))

    @jax.jit
    def run(seed: int) -> jax.Array:
        fit_key, draw_key = jax.random.split(jax.random.key(seed))
        guide = autoguide.AutoNormal(
            model, init_loc_fn=init_to_value(values={"theta": init})
        )
        svi = SVI(model, guide, optimiser, Trace_ELBO())
        state, _ = jax.lax.scan(
            lambda state, _: svi.update(state), svi.init(fit_key), length=steps
        )
        draws = guide.sample_posterior(
            draw_key, svi.get_params(state), sample_shape=(settings.DRAWS,)
        )
        return draws["theta"]

    return Task(run)
