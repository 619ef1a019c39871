"""Densities for other processes, in a module that is quick for them to import."""

import os

import numpy as np


class Data:
    """Observations that count how often this process has serialised them."""

    copies_sent = 0

    def __init__(self):
        self.y = np.array([1.0, 2.0, 4.0, 5.0, 3.5, 2.5])

    def __getstate__(self):
        Data.copies_sent += 1
        return self.__dict__


def log_density(p, data):
    return value_and_grad(p, data)[0]


def value_and_grad(p, data):
    z, n, sigma = (data.y - p["mu"]) / p["sigma"], len(data.y), p["sigma"]
    gradient = {"mu": z.sum() / sigma, "sigma": (z @ z - n) / sigma}
    return -z @ z / 2 - n * np.log(sigma), gradient


def fails_beyond_one(x, kind):
    if x > 1:
        raise kind("the solver gave up")
    return -x * x / 2


def process_id(x):
    return float(os.getpid())


def unsummed(x):
    return -x * x
