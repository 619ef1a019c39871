"""With much data, so few rows are evaluated at once that memory stays bounded."""

import jax
import numpy as np
import pytest

import anygauss as ag
from tests.support import JAX, NUMPY, may_be_unreliable, peak_bytes

MILLION = 10**6


def in_args(function, y):
    return ag.Target(function, args=(y,), batched=True)


def in_a_dict(function, y):
    return ag.Target(lambda x, d: function(x, d["y"]), args={"y": y}, batched=True)


def in_a_closure(function, y):
    return ag.Target(lambda x: function(x, y), batched=True)


def in_an_attribute(function, y):
    class Model:
        def log_density(self, x):
            return function(x, self.y)

    model = Model()
    model.y = y
    return ag.Target(model.log_density, batched=True)


each_place = pytest.mark.parametrize(
    "place", [in_args, in_a_dict, in_a_closure, in_an_attribute]
)


def log_likelihood(x, y):
    return -((y - x) ** 2).sum(-1) / 2


@each_place
def test_a_million_data_rows_are_met_by_few_positions_at_once(eager, place):
    sizes = []

    def watched(x, y):
        sizes.append(len(x))
        return log_likelihood(x, y)

    gaussian = ag.Gaussian.diagonal(eager.array([0]), 1e-3)
    ag.importance(place(watched, eager.array(np.zeros(MILLION))), gaussian, 40, rng=0)
    # Ten float64 temporaries of [positions, data rows] must fit in 2 GB.
    assert 10 * 8 * max(sizes) * MILLION < 2e9


def test_batches_follow_what_the_density_allocates_and_not_its_data(library):
    def largest_batch(points):
        sizes, grid = [], library.array(np.linspace(0, 1, points))

        def kernel_sum(x):  # It builds a matrix far larger than its data.
            if library is not JAX:
                sizes.append(len(x))
            distances = (grid[:, None] - grid) * x[:, :, None]
            return -library.xp.exp(distances).sum((-2, -1))

        target = ag.Target(kernel_sum, batched=True)
        gaussian = ag.Gaussian.diagonal(library.array([0]), 1.0)
        if library is JAX:
            weigh = jax.jit(lambda g: ag.importance(target, g, 200, rng=0))
            return weigh.lower(gaussian).compile().memory_analysis().temp_size_in_bytes
        ag.importance(target, gaussian, 40, rng=0)
        return 3 * 8 * points**2 * max(sizes)

    assert largest_batch(1500) < 5e8


def test_the_peak_is_far_below_proposals_times_data():
    rows, proposals = 20_000, 4000
    target = in_a_closure(log_likelihood, NUMPY.array(np.zeros(rows)))
    peak = peak_bytes(lambda: ag.fit(target, [1.0], proposals=proposals, rng=0))
    assert peak < 8 * rows * proposals / 20


@may_be_unreliable
@pytest.mark.parametrize("place", [in_args, in_a_closure])
def test_a_compiled_program_needs_little_scratch_space(place):
    def regression(x, design):
        return -(jax.numpy.cumsum(x @ design.T, axis=-1) ** 2).sum(-1)

    def weigh(design):
        gaussian = ag.Gaussian.diagonal(JAX.array([0, 0]), 1.0)
        return ag.importance(place(regression, design), gaussian, 4000, rng=0)

    program = jax.jit(weigh).lower(jax.ShapeDtypeStruct((MILLION, 2), float)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2e9
