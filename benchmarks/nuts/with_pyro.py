"""The models in Pyro: our fit, and its NUTS at its fastest, traced and unvalidated."""

from __future__ import annotations

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import plate, sample
from pyro.infer import MCMC, NUTS

import anygauss as ag
from benchmarks.common.arrays import Array
from benchmarks.common.timing import Task
from benchmarks.nuts.problems import DRAWS, GROUPS, PROBLEMS, WARM_UP, Answer, Problem


def glm(x: Array, y: Array) -> None:
    intercept = sample("intercept", dist.Normal(0.0, 2.5))
    beta = sample("beta", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event())
    with plate("rows", len(y)):
        sample("y", dist.Bernoulli(logits=intercept + x @ beta), obs=y)


def hierarchy(group: Array, x: Array, y: Array) -> None:
    mu, tau = sample("mu", dist.Normal(0.0, 5.0)), sample("tau", dist.HalfNormal(2.0))
    with plate("groups", GROUPS):
        alpha = sample("alpha", dist.Normal(mu, tau))
    slope = sample("slope", dist.Normal(0.0, 1.0))
    sigma = sample("sigma", dist.HalfNormal(2.0))
    with plate("rows", len(y)):
        sample("y", dist.Normal(alpha[group] + slope * x, sigma), obs=y)


def robust(x: Array, y: Array) -> None:
    intercept = sample("intercept", dist.Normal(0.0, 2.5))
    beta = sample("beta", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event())
    sigma = sample("sigma", dist.HalfNormal(2.0))
    nu = sample("nu", dist.Gamma(2.0, 0.1))
    with plate("rows", len(y)):
        sample("y", dist.StudentT(nu, intercept + x @ beta, sigma), obs=y)


MODELS = {model.__name__: model for model in (glm, hierarchy, robust)}


def _tensors(problem: Problem) -> list[torch.Tensor]:
    """Give the data in Torch's default dtypes."""
    return [torch.tensor(values.tolist()) for values in problem.data]


def ours(name: str, seed: int) -> Task:
    problem = PROBLEMS[name]()
    data = _tensors(problem)
    return Task(
        lambda _: ag.fit(*ag.interop.from_pyro(MODELS[name], *data), rng=seed),
        lambda fit: Answer(problem.columns(fit.draws), bool(fit.reliable)),
    )


def nuts(name: str, seed: int) -> Task:
    problem = PROBLEMS[name]()
    data = _tensors(problem)
    pyro.set_rng_seed(seed)

    def run(_: int) -> dict[str, Any]:
        kernel = NUTS(MODELS[name], jit_compile=True, ignore_jit_warnings=True)
        chain = MCMC(kernel, DRAWS, WARM_UP, disable_progbar=True)
        chain.run(*data)  # It turns validation off by itself.
        return chain.get_samples()

    return Task(run, lambda draws: Answer(problem.columns(draws)))
