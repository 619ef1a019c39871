"""Fit a PyMC model, compare two forms of it in ArviZ, and predict for new data."""

import arviz as az
import numpy as np
import pymc as pm

import anygauss as ag

rng = np.random.default_rng(0)
doses = rng.uniform(0, 4, 80)
effects = rng.normal(1 + 2 * doses, 0.5)

with pm.Model(coords={"term": ["base", "slope"]}) as model:
    dose, power = pm.Data("dose", doses), pm.Data("power", 1.0)
    beta = pm.Normal("beta", 0, 5, dims="term")
    mean = beta[0] + beta[1] * dose**power
    pm.Normal(
        "effect", mean, pm.HalfNormal("sigma"), observed=effects, shape=dose.shape
    )

target, init = ag.interop.from_pymc(model)
fits = {}
for name, value in {"root": 0.5, "linear": 1.0}.items():
    pm.set_data({"power": value}, model=model)
    post = ag.fit(target, init, rng=0)
    fits[name] = post.to_arviz(log_likelihood=True)

print(az.summary(fits["linear"]))
ranking = az.compare(fits)
print(ranking)

with model:
    pm.set_data({"dose": [5.0]})
    new = pm.sample_posterior_predictive(
        fits["linear"], predictions=True, random_seed=0
    )
predicted = new.predictions["effect"].values
print(f"effect of a dose of 5: {predicted.mean():.1f} ± {predicted.std():.1f}")
