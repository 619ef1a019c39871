"""No call changes the caller's arrays, global random state or settings."""

import pickle
import random
import warnings

import jax
import numpy as np
import pytest
import torch

import anygauss as ag
from tests.support import (
    JAX,
    MEAN,
    NUMPY,
    TORCH,
    assert_close,
    centre,
    each_approximation,
    each_method,
    host,
    may_be_unreliable,
    three_normals,
)

pytestmark = may_be_unreliable


def global_state():
    return {
        "random": random.getstate(),
        "numpy random": pickle.dumps(np.random.get_state()),  # noqa: NPY002
        "numpy errors": np.geterr(),
        "numpy printing": np.get_printoptions(),
        "torch random": torch.get_rng_state().tolist(),
        "torch modes": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "torch defaults": (torch.get_default_dtype(), torch.get_num_threads()),
        "torch validation": torch.distributions.Distribution._validate_args,
        "jax": dict(jax.config.values),
        "warnings": list(warnings.filters),
    }


@each_method
def test_inputs_and_global_state_are_untouched(library, method):
    target, init = three_normals(library), library.array([0, 0, 0])
    inputs = init, target.args
    copies, before = jax.tree.map(lambda x: host(x).copy(), inputs), global_state()
    seed = {} if method is ag.map_estimate else {"rng": None}
    repr(method(target, init, **seed))
    assert global_state() == before
    assert_close(inputs, copies, 0)


def test_a_failure_restores_the_settings(eager):
    before = global_state()
    with pytest.raises(ZeroDivisionError):
        ag.fit(lambda x: 1 / 0, eager.array(0))
    assert global_state() == before


@each_method
def test_strict_numpy_settings_and_warnings_do_no_harm(method):
    target = ag.Target(
        lambda x: 4 * np.log(x) - x, batched=True, constraints=ag.constraints.positive
    )
    with np.errstate(all="raise"), warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        result = method(target, 1.0)
        assert repr(result)
    assert 0 < centre(result) < 5


def test_results_do_not_share_memory_with_inputs(eager):
    # At the mode already, where the start itself is the answer.
    init, scale = eager.array(MEAN), eager.array([1, 1, 1])
    mode = ag.map_estimate(three_normals(eager), init)
    gaussian = ag.Gaussian.diagonal(init, scale)
    init += 1
    scale += 1
    gaussian.mean[...] = 0
    assert_close((mode.position, gaussian.mean), (MEAN, MEAN), 1e-6)
    assert_close(gaussian.scale, np.ones(3), 0)


@each_approximation
def test_a_seed_fixes_the_result_and_none_does_not(eager, method):
    def draws(rng):
        return host(method(three_normals(eager), eager.array([0, 0, 0]), rng=rng).draws)

    assert_close(draws(7), draws(7), 0)
    assert len({draws(rng).sum() for rng in (7, 8, None, None)}) == 4


GENERATORS = {
    NUMPY: np.random.default_rng,
    TORCH: lambda seed: torch.Generator().manual_seed(seed),
    JAX: jax.random.key,
}


def test_the_librarys_own_generator_is_used_as_its_own_functions_use_it(library):
    gaussian = ag.Gaussian.diagonal(library.array([0]), 1.0)
    first, second = GENERATORS[library](5), GENERATORS[library](5)
    draw = gaussian.sample(1, rng=first)
    assert_close(gaussian.sample(1, rng=second), draw, 0)
    repeated = bool(gaussian.sample(1, rng=first) == draw)
    assert repeated == (library is JAX)  # A key is a value; a generator moves on.
