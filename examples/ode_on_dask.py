"""A black-box ODE likelihood, with no gradient, evaluated on a Dask cluster."""

import numpy as np
from distributed import Client
from scipy.integrate import odeint

import anygauss as ag

hours = np.linspace(0, 12, 25)


def concentration(p):
    """A dose of 10 is absorbed from the gut, and cleared by a saturating enzyme."""

    def change(state, _):
        absorbed, blood = p["absorption"] * state[0], state[1]
        return -absorbed, absorbed - p["clearance"] * blood / (2 + blood)

    return odeint(change, [10.0, 0.0], hours, rtol=1e-9, atol=1e-9)[:, 1]


def log_density(p, measured):
    prior = sum(-0.5 * np.log(rate) ** 2 - np.log(rate) for rate in p.values())
    return prior - 0.5 * np.sum(((measured - concentration(p)) / 0.2) ** 2)


if __name__ == "__main__":  # Dask's workers import this file.
    truth = {"absorption": 0.8, "clearance": 1.2}
    measured = np.random.default_rng(0).normal(concentration(truth), 0.2)
    with Client(n_workers=2, host="127.0.0.1", dashboard_address=None) as client:
        target = ag.Target(
            log_density,
            args=(measured,),
            constraints=ag.constraints.positive,
            noise=1e-6,  # What the solver's tolerance leaves in the log density.
            executor=client.get_executor(),
        )
        post = ag.laplace(target, {"absorption": 1.0, "clearance": 1.0}, rng=0)
    print(post)
