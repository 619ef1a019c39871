"""BridgeStan's public interface, for the two Stan programs here, written in NumPy.

If the variable BRIDGESTAN gives the folder of BridgeStan's source, the tests compile
the real programs instead, and check the same things.
"""

import json
import math
import os
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
from scipy import special, stats

IS_REAL = "BRIDGESTAN" in os.environ


def module():
    """Give what `import bridgestan` should."""
    if IS_REAL:
        import bridgestan

        return bridgestan
    return sys.modules[__name__]


def _normal(x, mean):
    return -((x - mean) ** 2 + math.log(2 * math.pi)) / 2


class Counts:
    """examples/counts.stan. The last axis of `u` is the unconstrained vector."""

    unconstrained: ClassVar = ["rate"]

    def __init__(self, data):
        self.counts = np.array(data["counts"])
        self.constant = -special.gammaln(self.counts + 1).sum()

    def log_density(self, u, jacobian):
        shape, rate = 1 + jacobian + self.counts.sum(), 1 + len(self.counts)
        return shape * u[..., 0] - rate * np.exp(u[..., 0]) + self.constant

    def parameters(self, u):
        return {"rate": np.exp(u[0])}

    def unconstrain(self, x):
        return np.log(x)

    def transformed(self, p):
        return {}

    def generated(self, p, rng):
        log_lik = stats.poisson.logpmf(self.counts, p["rate"])
        return {"tomorrow": rng.poisson(p["rate"]), "log_lik": log_lik}


class Everything:
    """everything.stan."""

    # Stan names an array's elements by column, but lays them out by row.
    unconstrained: ClassVar = [
        *("mu", "rate"),
        *(f"grid.{i}.{j}" for j in (1, 2, 3) for i in (1, 2)),
        *("share.1", "share.2", "angle"),
    ]
    weights = np.array([4, 6, 10])
    constant = (
        math.log(4)
        + special.gammaln(20)
        - special.gammaln(weights).sum()
        - math.log(2 * math.pi * special.i0(8))
    )

    def __init__(self, data):
        self.y, self.centre = np.array(data["y"], float), np.ravel(data["centre"])

    def log_density(self, u, jacobian):
        if u.flat[0].real > 4:
            raise RuntimeError("log_density() failed with exception: mu is too large")
        if np.isnan(self.y).any():
            raise RuntimeError("normal_lpdf: Random variable is nan")
        mu, log_rate, logits = u[..., :1], u[..., 1], u[..., 8:10]
        total = np.log(1 + np.exp(logits).sum(-1))
        powers = self.weights - 1 + jacobian
        return (
            _normal(mu, np.r_[0, self.y]).sum(-1)
            + ((2 + jacobian) * log_rate - 2 * np.exp(log_rate))
            + _normal(u[..., 2:8], self.centre).sum(-1)
            + (logits @ powers[:2] - powers.sum() * total)
            + 8 * np.cos(u[..., 10] - 3)
            + self.constant
        )

    def parameters(self, u):
        odds = np.exp([u[8], u[9], 0])
        values = u[0], np.exp(u[1]), u[2:8].reshape(2, 3), odds / odds.sum(), u[10]
        return dict(zip(("mu", "rate", "grid", "share", "angle"), values, strict=True))

    def unconstrain(self, x):
        if x[1] < 0 or abs(x[8:11].sum() - 1) > 1e-8:
            raise RuntimeError("param_unconstrain() failed with exception")
        grid = x[2:8].reshape(3, 2).T.ravel()
        return np.r_[x[0], np.log(x[1]), grid, np.log(x[8:10] / x[10]), x[11]]

    def transformed(self, p):
        return {"wait": 1 / p["rate"]}

    def generated(self, p, rng):
        y_new, log_lik = rng.normal(p["mu"]), _normal(self.y, p["mu"])
        return {"table": p["grid"], "y_new": y_new, "log_lik": log_lik}


class StanModel:
    def __init__(self, model_lib, data=None, *, make_args=(), stanc_args=(), warn=True):
        if isinstance(data, dict):
            data = json.dumps({k: np.asarray(v).tolist() for k, v in data.items()})
        elif str(data).endswith(".json"):
            data = Path(data).read_text()
        program = {"counts": Counts, "everything": Everything}[Path(model_lib).stem]
        self.data, self._program = data, program(json.loads(data))
        self._info = "\n".join(make_args)

    def model_info(self):
        return self._info

    def new_rng(self, seed):
        return np.random.default_rng(seed)

    def param_unc_names(self):
        return self._program.unconstrained

    def param_unc_num(self):
        return len(self._program.unconstrained)

    def param_num(self, **blocks):
        return len(self.param_names(**blocks))

    def param_names(self, **blocks):
        values = self._values(np.zeros(self.param_unc_num()), self.new_rng(0), **blocks)
        return [
            ".".join([name, *(str(i + 1) for i in reversed(index))])
            for name, value in values.items()
            for index in np.ndindex(np.shape(value)[::-1])
        ]

    def param_constrain(self, theta_unc, *, out=None, rng=None, **blocks):
        values = self._values(theta_unc, rng, **blocks).values()
        return np.concatenate([np.ravel(value, "F") for value in values], out=out)

    def param_unconstrain(self, theta):
        with np.errstate(all="ignore"):
            return self._program.unconstrain(theta)

    def log_density(self, theta_unc, *, propto=True, jacobian=True):
        dropped = self._program.constant if propto else 0
        return float(self._program.log_density(theta_unc, jacobian)) - dropped

    def log_density_gradient(self, theta_unc, *, propto=True, jacobian=True, out):
        steps = 1e-20j * np.eye(len(theta_unc))  # A complex step is exact.
        values = self._program.log_density(theta_unc + steps, jacobian)
        out[:] = values.imag * 1e20
        return values[0].real - (self._program.constant if propto else 0), out

    def _values(self, u, rng, include_tp=False, include_gq=False):
        p, program = self._program.parameters(u), self._program
        transformed = program.transformed(p) if include_tp else {}
        return p | transformed | (program.generated(p, rng) if include_gq else {})
