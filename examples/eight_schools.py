"""Eight schools: how much did coaching raise test scores? NumPy is all it needs."""

import numpy as np

import anygauss as ag

effect = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
error = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])


def log_density(p):
    z = (p["theta"] - p["mu"]) / p["tau"]
    return (
        -0.5 * (p["mu"] / 5) ** 2  # mu ~ Normal(0, 5)
        - np.log1p((p["tau"] / 5) ** 2)  # tau ~ HalfCauchy(5)
        - np.sum(0.5 * z**2 + np.log(p["tau"]))  # theta ~ Normal(mu, tau)
        - 0.5 * np.sum(((effect - p["theta"]) / error) ** 2)
    )


target = ag.Target(log_density, constraints={"tau": ag.constraints.positive})
post = ag.fit(target, {"mu": 0.0, "tau": 1.0, "theta": np.zeros(8)}, rng=0)
print(post)
