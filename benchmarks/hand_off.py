"""Count the gradients that NUTS saves when it starts from a fit.

Each sampler runs one chain of 1000 draws on a hierarchical regression with an uncentred
predictor: cold, after its default 1000 steps of warm-up, and warm, after 100. The warm
count includes every evaluation of the fit.
"""

from __future__ import annotations

import argparse
import logging
import warnings
from collections.abc import Iterator, Mapping
from statistics import median
from typing import Any, NamedTuple

import arviz
import blackjax
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc
from numpyro.infer import MCMC, NUTS

import anygauss as ag
from benchmarks.common.distance import error
from benchmarks.common.tables import figure, print_header, print_row

GROUPS, ROWS, DRAWS, COLD, WARM = 12, 120, 1000, 1000, 100
SITES = "mu", "tau", "z", "slope", "sigma"

_rng = np.random.default_rng(0)
GROUP, X = np.arange(ROWS) % GROUPS, _rng.normal(10, 2, ROWS)
Y = _rng.normal(_rng.normal(1, 0.5, GROUPS)[GROUP] + 0.3 * X)


class Chain(NamedTuple):
    """The draws, `[DRAWS, d]`, and all the evaluations that led to them."""

    draws: Any
    evaluations: int


def columns(sites: Mapping[str, Any]) -> Any:
    return np.hstack([np.reshape(np.asarray(sites[k]), (DRAWS, -1)) for k in SITES])


def numpyro_model() -> None:
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.LogNormal(-1, 0.5))
    z = numpyro.sample("z", dist.Normal().expand([GROUPS]))
    slope = numpyro.sample("slope", dist.Normal())
    sigma = numpyro.sample("sigma", dist.HalfNormal(2))
    numpyro.sample("y", dist.Normal(mu + tau * z[GROUP] + slope * X, sigma), obs=Y)


def pymc_model() -> Any:
    with pymc.Model() as model:
        mu, tau = pymc.Normal("mu", 0, 5), pymc.LogNormal("tau", -1, 0.5)
        z, slope = pymc.Normal("z", shape=GROUPS), pymc.Normal("slope")
        sigma = pymc.HalfNormal("sigma", 2)
        pymc.Normal("y", mu + tau * z[GROUP] + slope * X, sigma, observed=Y)
    return model


def run_numpyro(post: ag.Approximation | None, seed: int) -> Chain:
    starts, options = ag.interop.to_numpyro(post, 1, rng=seed) if post else (None, {})
    kernel, steps = NUTS(numpyro_model, **options), WARM if post else COLD
    mcmc = MCMC(kernel, num_warmup=steps, num_samples=DRAWS, progress_bar=False)
    key, fields = jax.random.key(seed), ["num_steps"]
    mcmc.warmup(key, init_params=starts, extra_fields=fields, collect_warmup=True)
    gradients = mcmc.get_extra_fields()["num_steps"].sum()
    mcmc.run(mcmc.post_warmup_state.rng_key, extra_fields=fields)
    gradients += mcmc.get_extra_fields()["num_steps"].sum()
    return Chain(columns(mcmc.get_samples()), int(gradients))


def run_blackjax(post: ag.Approximation | None, seed: int) -> Chain:
    target, start = ag.interop.from_numpyro(numpyro_model)
    density = target.unconstrained_log_density
    first, second = jax.random.split(jax.random.key(seed))
    if post:  # A whitened posterior takes a step of about d^(-1/4), with no tuning.
        starts, matrix = ag.interop.to_blackjax(post, 1, rng=seed)
        nuts, gradients = blackjax.nuts(density, len(matrix) ** -0.25, matrix), 0
        state = nuts.init(jax.tree.map(lambda leaf: leaf[0], starts))
    else:
        adaptation = blackjax.window_adaptation(blackjax.nuts, density)
        (state, tuned), log = adaptation.run(first, start, COLD)
        nuts = blackjax.nuts(density, **tuned)
        gradients = log.info.num_integration_steps.sum()

    def step(state: Any, key: jax.Array) -> Any:
        state, info = nuts.step(key, state)
        return state, (target.postprocess(state.position), info.num_integration_steps)

    _, (sites, steps) = jax.lax.scan(step, state, jax.random.split(second, DRAWS))
    return Chain(columns(sites), int(gradients + steps.sum()))


def run_pymc(post: ag.Approximation | None, seed: int) -> Chain:
    with pymc_model():
        options = ag.interop.to_pymc(post, 1, rng=seed) if post else {"chains": 1}
        data = pymc.sample(
            DRAWS,
            tune=WARM if post else COLD,
            random_seed=seed,
            discard_tuned_samples=False,
            progressbar=False,
            compute_convergence_checks=False,
            **options,
        )
    stages = data.warmup_sample_stats, data.sample_stats
    return Chain(columns(data.posterior), sum(int(s["n_steps"].sum()) for s in stages))


def least_ess(draws: Any) -> float:
    return min(float(arviz.ess(column[None, :])) for column in draws.T)


def trials(sampler: Any, adapted: Any, seeds: int) -> Iterator[list[float]]:
    for seed in range(seeds):
        post = ag.fit(*adapted, rng=seed)
        cold, warm = sampler(None, seed), sampler(post, seed)
        spent = post.evaluations.density + post.evaluations.gradient
        yield [
            *(cold.evaluations, least_ess(cold.draws)),
            *(spent, warm.evaluations, least_ess(warm.draws)),
            cold.evaluations - spent - warm.evaluations,
            error(columns(post.draws), warm.draws),
        ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.hand_off", None, __doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = parser.parse_args().seeds
    jax.config.update("jax_enable_x64", True)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    on_jax = ag.interop.from_numpyro(numpyro_model)
    print_header(
        *("Sampler", "Cold: gradients", "Least ESS", "Fit: evaluations"),
        *("Warm: gradients", "Least ESS", "Saved", "Fit's error against NUTS"),
    )
    for name, sampler, adapted in (
        ("BlackJAX", run_blackjax, on_jax),
        ("NumPyro", run_numpyro, on_jax),
        ("PyMC", run_pymc, ag.interop.from_pymc(pymc_model())),
    ):
        figures = zip(*trials(sampler, adapted, seeds), strict=True)
        print_row(name, *(figure(median(column)) for column in figures))


if __name__ == "__main__":
    main()
