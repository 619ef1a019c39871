"""Settings and fixtures for all the tests."""

import os

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import anygauss as ag
from tests.support import JAX, NUMPY, TORCH, three_normals

jax.config.update("jax_enable_x64", True)
# Most programs here run once, so compiling them well costs far more than it saves.
# Conformance, when it runs alone, compiles as a user does.
jax.config.update("jax_disable_most_optimizations", True)
if jax.__version_info__ < (0, 11):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(params=[NUMPY, TORCH, JAX], ids=str, scope="session")
def library(request):
    """Each array library."""
    return request.param


@pytest.fixture(params=[NUMPY, TORCH], ids=str, scope="session")
def eager(request):
    """Each library that compiles nothing, for tests whose point is not the backend."""
    return request.param


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="session")
def posterior():
    """A fit of a normal vector `beta` and a log-normal scalar `sigma`."""

    def log_density(p):
        log_sigma = np.log(p["sigma"])
        normals = np.sum((p["beta"] - [1.0, -2.0]) ** 2, axis=-1)
        return -normals / 2 - 2 * log_sigma**2 - log_sigma

    constraints = {"sigma": ag.constraints.positive}
    target = ag.Target(log_density, batched=True, constraints=constraints)
    return ag.fit(target, {"beta": np.zeros(2), "sigma": 1.0}, rng=0)


@pytest.fixture
def target():
    """The three correlated normals, on NumPy."""
    return three_normals(NUMPY)
