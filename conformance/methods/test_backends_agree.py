"""Fed the same random numbers, every backend gives NumPy's fit."""

from functools import cache, partial
from importlib import import_module

import numpy as np
import pytest

import anygauss as ag
from anygauss.backend import Backend, get_backend
from conformance.support import libraries
from conformance.support.densities import (
    CORRELATED,
    quartic_bowl,
    quartic_bowl_with_gradient,
)
from conformance.support.methods import ALL, may_be_unreliable, run

pytestmark = [pytest.mark.float64, may_be_unreliable]

OPTIONS = {"advi": {"rank": 2, "steps": 200}}


class DefaultNumbers:
    """Puts back the protocol's own random numbers, which are NumPy's."""

    seed, random, random_rows = Backend.seed, Backend.random, Backend.random_rows


def by_callback(method, distribution, seed, stream, shape, dtype, device):
    jax, draw = import_module("jax"), getattr(get_backend("numpy"), method)

    def on_host(seed, *stream):
        key = tuple(map(int, stream))
        return draw(distribution, int(seed), key, shape, np.float64, None)

    result = jax.ShapeDtypeStruct(shape, dtype)
    return jax.pure_callback(on_host, result, seed, *stream, vmap_method="sequential")


class DefaultNumbersOnJax:
    """The same, for seeds and streams that are traced."""

    random = staticmethod(partial(by_callback, "random"))
    random_rows = staticmethod(partial(by_callback, "random_rows"))

    host_seed = Backend.host_seed

    def seed(self, rng):
        return np.array(rng)


@cache
def with_default_numbers(backend):
    numbers = DefaultNumbersOnJax if backend.name == "jax" else DefaultNumbers
    return type("SameNumbers", (numbers, type(backend)), {})()


def summary_of_fit(lib, method):
    target = lib.target(
        quartic_bowl,
        CORRELATED.mean,
        CORRELATED.precision,
        value_and_grad=None
        if lib.backend.differentiates
        else quartic_bowl_with_gradient,
        backend=with_default_numbers(lib.backend),
    )
    result = run(method, target, lib.array([1, -1, 2, 0]), **OPTIONS.get(method, {}))
    if isinstance(result, ag.Mode):
        return {"position": result.position, "log_density": result.log_density}
    return {
        "mean": result.gaussian.mean,
        "covariance": result.gaussian.covariance(),
        "elbo": result.elbo,
        "log_evidence": result.log_evidence,
        "ess": result.ess,
        "draws": result.draws,
    }


@pytest.mark.parametrize("method", ALL)
def test_the_same_numbers_give_the_same_fit(lib, method):
    if lib.backend.compiles and lib.name != "jax":
        pytest.skip("the suite cannot feed NumPy's numbers to this backend's programs")
    reference = libraries.load("numpy")[0]
    lib.assert_close(
        summary_of_fit(lib, method), summary_of_fit(reference, method), 1e-6
    )
