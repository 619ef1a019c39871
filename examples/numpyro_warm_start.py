"""Start NumPyro's NUTS from a fit, so that warm-up has only a step size to find."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import anygauss as ag

rng = np.random.default_rng(0)
age = rng.uniform(30, 50, 200)  # Not centred, so slope and intercept are correlated.
pressure = rng.normal(100 + 0.6 * age, 8)


def model(age, pressure):
    intercept = numpyro.sample("intercept", dist.Normal(100, 50))
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    sigma = numpyro.sample("sigma", dist.HalfNormal(20))
    numpyro.sample("y", dist.Normal(intercept + slope * age, sigma), obs=pressure)


post = ag.laplace(*ag.interop.from_numpyro(model, age, pressure), rng=0)
starts, options = ag.interop.to_numpyro(post, chains=1, rng=0)

mcmc = MCMC(NUTS(model, **options), num_warmup=100, num_samples=500, progress_bar=False)
key = jax.random.key(0)
mcmc.run(key, age, pressure, init_params=starts, extra_fields=["num_steps"])
mcmc.print_summary()
gradients = mcmc.get_extra_fields()["num_steps"].mean()
print(f"{gradients:.1f} gradients for each draw")
