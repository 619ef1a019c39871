"""Fit a PyMC model, and hand the draws to ArviZ with their labels."""

import arviz as az
import numpy as np
import pymc as pm

import anygauss as ag

towns = ["Ayr", "Bath", "Cork", "Derry", "Ely"]
patients = np.array([120, 85, 40, 210, 64])
recovered = np.array([78, 49, 30, 131, 35])

with pm.Model(coords={"town": towns}):
    mean = pm.Normal("mean", 0, 1.5)
    spread = pm.LogNormal("spread", -1.5, 0.5)
    offset = pm.Normal("offset", dims="town")
    rate = pm.Deterministic(
        "rate", pm.math.sigmoid(mean + spread * offset), dims="town"
    )
    pm.Binomial("recovered", patients, rate, observed=recovered, dims="town")
    post = ag.fit(*ag.interop.from_pymc(), rng=0)

data = post.to_arviz()
print(az.summary(data, var_names=["rate"], kind="stats"))
print(data.posterior.attrs["verdict"])
