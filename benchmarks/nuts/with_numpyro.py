"""The models in NumPyro: our fit, its NUTS, and the long run that is the reference."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import plate, sample
from numpyro.contrib import control_flow
from numpyro.diagnostics import split_gelman_rubin
from numpyro.infer import MCMC, NUTS

import anygauss as ag
from benchmarks.common import accuracy
from benchmarks.common.arrays import Array, Floats, wait
from benchmarks.common.timing import Task
from benchmarks.nuts.problems import DRAWS, GROUPS, PROBLEMS, WARM_UP, Answer


def glm(x: Array, y: Array) -> None:
    intercept = sample("intercept", dist.Normal(0, 2.5))
    beta = sample("beta", dist.Normal().expand([x.shape[1]]).to_event())
    sample("y", dist.Bernoulli(logits=intercept + x @ beta), obs=y)


def hierarchy(group: Array, x: Array, y: Array) -> None:
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(2))
    with plate("groups", GROUPS):
        alpha = sample("alpha", dist.Normal(mu, tau))
    slope, sigma = sample("slope", dist.Normal()), sample("sigma", dist.HalfNormal(2))
    sample("y", dist.Normal(alpha[group] + slope * x, sigma), obs=y)


def robust(x: Array, y: Array) -> None:
    intercept = sample("intercept", dist.Normal(0, 2.5))
    beta = sample("beta", dist.Normal().expand([x.shape[1]]).to_event())
    sigma, nu = sample("sigma", dist.HalfNormal(2)), sample("nu", dist.Gamma(2, 0.1))
    sample("y", dist.StudentT(nu, intercept + x @ beta, sigma), obs=y)


def scan(y: Array) -> None:
    mu, sigma = sample("mu", dist.Normal()), sample("sigma", dist.HalfNormal(2))
    phi, theta = (sample(name, dist.Uniform(-1, 1)) for name in ("phi", "theta"))

    def step(forecast: Array, observed: Array) -> tuple[Array, None]:
        sample("y", dist.Normal(forecast, sigma), obs=observed)
        return mu + phi * observed + theta * (observed - forecast), None

    control_flow.scan(step, mu, y)


MODELS = {model.__name__: model for model in (glm, hierarchy, robust, scan)}


def ours(name: str, seed: int) -> Task:
    problem = PROBLEMS[name]()

    def run(_: int) -> ag.Approximation:
        data = map(jnp.asarray, problem.data)
        result = ag.fit(*ag.interop.from_numpyro(MODELS[name], *data), rng=seed)
        wait(result.draws)
        return result

    return Task(run, lambda fit: Answer(problem.columns(fit.draws), bool(fit.reliable)))


def nuts(name: str, seed: int) -> Task:
    problem = PROBLEMS[name]()

    def run(_: int) -> dict[str, Any]:
        # Without a progress bar the whole chain is one compiled loop, which is faster.
        chain = MCMC(
            NUTS(MODELS[name]),
            num_warmup=WARM_UP,
            num_samples=DRAWS,
            progress_bar=False,
        )
        chain.run(jax.random.key(seed), *map(jnp.asarray, problem.data))
        return chain.get_samples()

    return Task(run, lambda draws: Answer(problem.columns(draws)))


def reference(name: str) -> Floats:
    """Run four long chains with small steps, in float64, and check them."""
    jax.config.update("jax_enable_x64", True)
    problem = PROBLEMS[name]()
    chains = MCMC(
        NUTS(MODELS[name], target_accept_prob=0.95),
        num_warmup=1000,
        num_samples=5000,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    chains.run(jax.random.key(2**20), *map(jnp.asarray, problem.data))
    draws = problem.columns(chains.get_samples())
    r_hat = split_gelman_rubin(draws.reshape(chains.num_chains, chains.num_samples, -1))
    if chains.get_extra_fields()["diverging"].any() or r_hat.max() > 1.01:
        raise RuntimeError(f"the reference's chains for {name} diverged or did not mix")
    return accuracy.quantiles(draws)
