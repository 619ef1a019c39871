"""Array libraries, a target with a known answer, and assertions about it."""

import subprocess
import sys
import textwrap
import tracemalloc
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import anygauss as ag


@dataclass(frozen=True)
class Library:
    """An array library, as its users know it."""

    name: str
    xp: ModuleType
    kind: type | tuple[type, ...]

    def __str__(self):
        return self.name

    def array(self, values, dtype="float64"):
        return self.xp.asarray(np.array(values, dtype=dtype))


NUMPY = Library("numpy", np, (np.ndarray, np.generic))
TORCH = Library("torch", torch, torch.Tensor)
JAX = Library("jax", jnp, jax.Array)

MEAN = np.array([1.0, -2.0, 0.5])
COVARIANCE = np.array([[1.0, 0.6, -0.2], [0.6, 2.0, 0.3], [-0.2, 0.3, 0.5]])
PRECISION = np.linalg.inv(COVARIANCE)

# Each method that gives an `Approximation`, seeded and made quick.
APPROXIMATIONS = {
    "fit": partial(ag.fit, draws=100, rng=0),
    "pathfinder": partial(ag.pathfinder, draws=100, rng=0),
    "advi": partial(ag.advi, steps=200, draws=100, rng=0),
    "laplace": partial(ag.laplace, draws=100, rng=0),
}
METHODS = {**APPROXIMATIONS, "map_estimate": ag.map_estimate}

each_approximation = pytest.mark.parametrize(
    "method", APPROXIMATIONS.values(), ids=APPROXIMATIONS
)
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
may_be_unreliable = pytest.mark.filterwarnings("ignore::anygauss.UnreliableWarning")


def normal(x, mean, precision, constant=0.0):
    """A normal log density, for any library, with or without leading axes."""
    return constant - (((x - mean) @ precision) * (x - mean)).sum(-1) / 2


def three_normals(library, mean=MEAN, precision=PRECISION, constant=0.0, **options):
    """Make a target of `normal`. On JAX, all share their compiled programs."""
    args = library.array(mean), library.array(precision), constant
    return ag.Target(normal, args=args, **{"batched": True, **options})


def host(array):
    """Bring an array of any library to NumPy."""
    if isinstance(array, torch.Tensor):
        return array.numpy(force=True)
    return np.asarray(array)


def centre(result):
    """Give the mode of a `Mode`, or the Gaussian's mean of an `Approximation`."""
    return result.position if isinstance(result, ag.Mode) else result.gaussian.mean


def assert_close(actual, expected, atol=1e-9, rtol=0.0):
    """Compare arrays, or structures of them, in shape and value."""

    def compare(first, second):
        first, second = host(first), host(second)
        assert first.shape == second.shape
        np.testing.assert_allclose(first, second, atol=atol, rtol=rtol, equal_nan=False)

    jax.tree.map(compare, actual, expected)


def assert_gaussian(gaussian, mean, covariance, tolerance):
    """Hold a Gaussian over a vector to a mean and covariance, in units of sds."""
    sd = np.sqrt(np.diag(covariance))
    assert_close((host(gaussian.mean) - mean) / sd, np.zeros_like(sd), tolerance)
    units = np.outer(sd, sd)
    assert_close(host(gaussian.covariance()) / units, covariance / units, tolerance)


def assert_moments(draws, mean, covariance, effective=500):
    """Hold `[n, d]` draws to five standard errors of so many independent ones."""
    standard = (host(draws) - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    dim, error = standard.shape[1], 5 / np.sqrt(effective)
    assert_close(standard.mean(0), np.zeros(dim), error)
    assert_close(standard.T @ standard / len(standard), np.eye(dim), error * 2**0.5)


def assert_names(error, *words):
    """Require each word in the message or notes of what `pytest.raises` caught."""
    message = "\n".join([str(error.value), *getattr(error.value, "__notes__", [])])
    assert [word for word in words if word not in message] == [], message


def run_python(program):
    """Run a program in a fresh interpreter, and give what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def peak_bytes(function):
    """Give the most memory that Python and NumPy take up during a call."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
