"""Seeds and random numbers."""

import itertools
import math
from importlib import import_module

import numpy as np
import pytest

pytestmark = pytest.mark.compiled_float32

SHAPE = (4, 5000)
SIZE = math.prod(SHAPE)
FIVE_ERRORS = 5 / math.sqrt(SIZE)

both_draws = pytest.mark.parametrize("method", ["random", "random_rows"])


def draw(lib, method="random", kind="normal", rng=0, stream=(1, 0, 0), shape=SHAPE):
    seed, function = lib.backend.seed(rng), getattr(lib.backend, method)
    values = lib.floats(function(kind, seed, stream, shape, lib.dtype, lib.device))
    assert values.shape == shape
    return values


def distance_from_uniform(values):
    """Give Kolmogorov's statistic, which exceeds 2.7 once in a million."""
    return (
        math.sqrt(SIZE) * np.abs(np.sort(values, None) - np.arange(SIZE) / SIZE).max()
    )


@both_draws
def test_normals_are_standard(lib, method):
    values = draw(lib, method)
    assert (
        distance_from_uniform((1 + np.vectorize(math.erf)(values / 2**0.5)) / 2) < 2.7
    )
    assert abs(np.mean(values**2) - 1) < 2**0.5 * FIVE_ERRORS


@both_draws
def test_uniforms_fill_the_half_open_unit_interval(lib, method):
    values = draw(lib, method, "uniform")
    assert 0 <= values.min() <= values.max() < 1
    assert distance_from_uniform(values) < 2.7


@both_draws
def test_draws_are_a_function_of_the_arguments(lib, method):
    first = draw(lib, method)
    draw(lib, method, rng=1)
    np.testing.assert_array_equal(draw(lib, method), first)


@both_draws
def test_seeds_and_streams_are_independent(lib, method):
    streams = itertools.product(range(2), repeat=3)
    seeds = 1, 2, 2**32, 2**32 + 1, 2**64 - 1
    samples = [draw(lib, method, stream=stream) for stream in streams]
    samples += [draw(lib, method, rng=rng, stream=(0, 0, 0)) for rng in seeds]
    correlations = np.corrcoef([sample.ravel() for sample in samples])
    np.testing.assert_allclose(correlations, np.eye(len(samples)), atol=FIVE_ERRORS)


@both_draws
def test_rows_are_independent(lib, method):
    correlations = np.corrcoef(draw(lib, method))
    np.testing.assert_allclose(correlations, np.eye(4), atol=5 / math.sqrt(SHAPE[1]))


def test_no_row_depends_on_how_many_there_are(lib):
    many, few = (draw(lib, "random_rows", shape=(rows, 3, 5)) for rows in (7, 2))
    np.testing.assert_array_equal(many[:2], few)


def test_none_is_fresh_entropy(lib):
    assert not np.array_equal(draw(lib, rng=None), draw(lib, rng=None))


def own_generator(lib, seed):
    library = lib.name.removesuffix("-cuda")
    if library == "torch":
        return import_module("torch").Generator(lib.device).manual_seed(seed)
    if library == "jax":
        return import_module("jax").random.key(seed)
    return (import_module("cupy") if library == "cupy" else np).random.default_rng(seed)


def test_a_generator_is_a_seed(lib):
    first, same, other = (draw(lib, rng=own_generator(lib, s)) for s in (1, 1, 2))
    np.testing.assert_array_equal(first, same)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("rng", "error"), [(1.5, TypeError), (True, TypeError), (-1, ValueError)]
)
def test_a_bad_seed_is_refused_by_name(lib, rng, error):
    with pytest.raises(error, match="rng"):
        lib.backend.seed(rng)


def global_state(lib):
    state = [np.random.get_state()[1:3]]  # noqa: NPY002
    if lib.name.startswith("torch"):
        torch = import_module("torch")
        state.append(torch.get_rng_state().numpy())
        if lib.name == "torch-cuda":
            state.append(torch.cuda.get_rng_state().numpy())
    return state


def test_global_random_state_is_untouched(lib):
    before = global_state(lib)
    draw(lib, rng=None)
    np.testing.assert_equal(global_state(lib), before)
