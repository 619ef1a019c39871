"""Log weights with a known tail."""

import numpy as np


def pareto(size, shape):
    """Give the logs of evenly spaced quantiles of a Pareto distribution."""
    return -shape * np.log(1 - (np.arange(size) + 0.5) / size)


ONE_DOMINANT = np.array([0.0, *range(-1000, -1099, -1)])
"""One weight, and 99 that underflow beside it."""
