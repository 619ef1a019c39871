"""The models in PyMC: our fit, and nutpie. Both sides pay for building the model."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import pymc as pm

import anygauss as ag
from benchmarks.common.arrays import Array
from benchmarks.common.timing import Task
from benchmarks.nuts.problems import DRAWS, GROUPS, PROBLEMS, Answer


def glm(x: Array, y: Array) -> None:
    intercept = pm.Normal("intercept", 0, 2.5)
    beta = pm.Normal("beta", shape=x.shape[1])
    pm.Bernoulli("y", logit_p=intercept + x @ beta, observed=y)


def hierarchy(group: Array, x: Array, y: Array) -> None:
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2)
    alpha = pm.Normal("alpha", mu, tau, shape=GROUPS)
    slope, sigma = pm.Normal("slope"), pm.HalfNormal("sigma", 2)
    pm.Normal("y", alpha[group] + slope * x, sigma, observed=y)


def robust(x: Array, y: Array) -> None:
    intercept = pm.Normal("intercept", 0, 2.5)
    beta = pm.Normal("beta", shape=x.shape[1])
    sigma, nu = pm.HalfNormal("sigma", 2), pm.Gamma("nu", 2, 0.1)
    pm.StudentT("y", nu=nu, mu=intercept + x @ beta, sigma=sigma, observed=y)


MODELS = {model.__name__: model for model in (glm, hierarchy, robust)}


def ours(name: str, seed: int) -> Task:
    problem = PROBLEMS[name]()

    def run(_: int) -> ag.Approximation:
        with pm.Model():
            MODELS[name](*problem.data)
            return ag.fit(*ag.interop.from_pymc(), rng=seed)

    return Task(run, lambda fit: Answer(problem.columns(fit.draws), bool(fit.reliable)))


def nuts(name: str, seed: int) -> Task:
    problem, nutpie = PROBLEMS[name](), import_module("nutpie")
    import_module("numba")  # Or nutpie would import it, while being timed.

    def run(_: int) -> Any:
        with pm.Model() as model:
            MODELS[name](*problem.data)
        compiled = nutpie.compile_pymc_model(model)
        # nutpie takes a seed of 0 for none.
        options = {"draws": DRAWS, "chains": 1, "seed": seed + 1, "progress_bar": False}
        return nutpie.sample(compiled, **options).posterior

    def read(posterior: Any) -> Answer:
        draws = {site: posterior[site].values[0] for site in problem.sites}
        return Answer(problem.columns(draws))

    return Task(run, read)
