"""The data and the exact answers that the three adapters' tests share.

Each library's tests write two models. The hierarchical one is a non-centred regression
with an intercept for each group, beside a simplex of the groups' shares. The nested one
is high ~ Exponential(1), low ~ Uniform(0, high), where one support follows the other.
"""

import numpy as np
from scipy.special import expit, log_expit

from benchmarks.common.distance import error

GROUPS = 6
SITES = {"tau", "mu", "z", "slope", "sigma", "share", "intercept"}

AGREEMENT = 0.15
"""The largest error against NUTS. Exact draws score about 0.06 against runs this short."""


def regression(seed=0):
    """Give `(group, x, y)`. The slope's sd is a small part of the other sites'."""
    rng = np.random.default_rng(seed)
    group, x = np.arange(24) % GROUPS, rng.normal(0, 5, 24)
    y = rng.normal(1, 0.5, GROUPS)[group] + 0.3 * x + rng.normal(0, 1, 24)
    return group, x, y


def error_between(draws, reference):
    """Give the yardstick error over all of the reference's sites."""

    def columns(sites):
        arrays = [np.asarray(sites[name]) for name in sorted(reference)]
        return np.hstack([array.reshape(len(array), -1) for array in arrays])

    return error(columns(draws), columns(reference))


def nested_log_density(log_high, logit_share):
    """Give the nested model's density in every library's unconstrained coordinates."""
    jacobian = log_high + log_expit(logit_share) + log_expit(-logit_share)
    return jacobian - np.exp(log_high)


def nested_low(log_high, logit_share):
    return np.exp(log_high) * expit(logit_share)
