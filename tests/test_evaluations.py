"""What the density is asked: finite rows, in blocks of `batch_size`, all counted."""

from contextlib import suppress

import jax
import numpy as np
import pytest

import anygauss as ag
from anygauss import constraints
from tests.support import (
    JAX,
    MEAN,
    NUMPY,
    TORCH,
    assert_close,
    centre,
    each_method,
    host,
    may_be_unreliable,
    normal,
    three_normals,
)

pytestmark = may_be_unreliable


class Recorder:
    """A batched density with its gradient, cut off at 2, that keeps all its rows."""

    def __init__(self, library):
        self.xp, self.density_rows, self.gradient_rows = library.xp, [], []

    def log_density(self, x):
        self.density_rows.append(host(x).copy())
        return self._value(x)

    def value_and_grad(self, x):
        self.gradient_rows.append(host(x).copy())
        return self._value(x), -self.xp.sinh(x)

    def target(self, **options):
        return ag.Target(self.log_density, batched=True, **options)

    def _value(self, x):
        return self.xp.where(x[:, 0] < 2, -self.xp.cosh(x).sum(-1), np.nan)


@each_method
def test_the_counts_are_the_rows_asked(eager, method):
    recorder = Recorder(eager)
    target = recorder.target(value_and_grad=recorder.value_and_grad)
    counts = method(target, eager.array([1.9, -3.0])).evaluations
    assert counts.density == sum(map(len, recorder.density_rows))
    assert counts.gradient == sum(map(len, recorder.gradient_rows))
    assert counts.rows == counts.density + counts.gradient
    rows = np.concatenate(recorder.density_rows + recorder.gradient_rows)
    # A gradient too large to square is of no use either.
    with np.errstate(over="ignore"):
        outside = (rows[:, 0] >= 2) | np.isinf((np.sinh(rows) ** 2).sum(-1))
    assert (rows[:, 0] >= 2).sum() <= counts.rejected <= outside.sum()


@each_method
def test_autograd_counts_each_row_once(method):
    recorder = Recorder(TORCH)
    counts = method(recorder.target(), TORCH.array([1.0, -3.0])).evaluations
    assert counts.density + counts.gradient == sum(map(len, recorder.density_rows))


def test_a_differenced_gradient_counts_once():
    recorder = Recorder(NUMPY)
    counts = ag.map_estimate(recorder.target(), np.full(5, -2.0)).evaluations
    rows = sum(map(len, recorder.density_rows)) - counts.density
    assert counts.rows == rows + counts.density
    # It takes 2d + 1 rows, and a few more while its steps are being chosen.
    assert 11 * counts.gradient <= rows < 22 * counts.gradient


def test_compiled_counts_are_the_rows_asked():
    asked = []

    def log_density(x, *args):
        jax.debug.callback(lambda x: asked.append(len(x)), x)
        return normal(x, *args)

    target = ag.Target(log_density, args=three_normals(JAX).args, batched=True)
    counts = ag.laplace(target, JAX.array([0, 0, 0]), draws=100, rng=0).evaluations
    jax.effects_barrier()
    assert counts.density + counts.gradient <= counts.rows == sum(asked)


@each_method
def test_no_call_has_more_than_batch_size_rows(eager, method):
    recorder, init = Recorder(eager), eager.array([1.0, -1.0])
    blocked = method(recorder.target(batch_size=7), init)
    assert max(map(len, recorder.density_rows)) <= 7
    assert_close(centre(blocked), centre(method(recorder.target(), init)), 1e-6)


def test_compiled_blocks_give_the_same_weights():
    gaussian = ag.Gaussian.diagonal(JAX.array(MEAN), 1.0)
    whole, blocked = (
        ag.importance(three_normals(JAX, batch_size=size), gaussian, 100, rng=0)
        for size in (None, 7)
    )
    assert_close(blocked.log_weights, whole.log_weights)


HOSTILE = {
    "rises for ever": (lambda x: x.sum(-1), None),
    "rises ever faster": (lambda x: (x**8).sum(-1), None),
    "overflows its constraint": (lambda x: (x**0.01).sum(-1), constraints.positive),
    "is flat, and so wide": (lambda x: 0 * x.sum(-1), constraints.positive_ordered),
    "is very steep": (lambda x: -1e100 * (x**2).sum(-1), None),
}


@each_method
@pytest.mark.parametrize(("function", "constraint"), HOSTILE.values(), ids=HOSTILE)
@pytest.mark.filterwarnings("ignore::anygauss.ConvergenceWarning")
def test_the_density_never_sees_a_position_that_is_not_finite(
    method, function, constraint
):
    finite = []

    def log_density(x):
        finite.append(np.isfinite(x).all())
        return function(x)

    target = ag.Target(log_density, batched=True, constraints=constraint)
    with suppress(ag.AnyGaussError):
        method(target, np.array([1.0, 2.0]), max_evaluations=100_000)
    assert len(finite) > 2
    assert all(finite)


def test_draws_that_overflow_are_kept_from_the_density(library):
    def log_density(x):  # A position that is not finite would win outright.
        return library.xp.where(library.xp.isfinite(x), -x, 1e30)

    target = ag.Target(log_density, constraints=constraints.positive)
    wide = ag.Gaussian.diagonal(library.array(0), 1000.0)
    weighted = ag.importance(target, wide, 100, rng=0)
    overflowed = np.isinf(host(weighted.draws))
    assert overflowed.any()
    assert (host(weighted.log_weights)[overflowed] == -np.inf).all()


def test_rows_that_the_budget_refuses_are_neither_evaluated_nor_rejected():
    target = ag.Target(lambda x: -x @ x / 2, value_and_grad=lambda x: (-x @ x / 2, -x))
    with pytest.warns(ag.UnreliableWarning, match="max_evaluations"):
        counts = ag.advi(target, np.zeros(2), max_evaluations=5000, rng=0).evaluations
    assert counts.rejected == 0
    assert counts.density + counts.gradient == counts.rows <= 5000
