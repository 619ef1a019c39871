"""The constraints: their ranges, inverses, Jacobians and gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest

import anygauss as ag
from anygauss import constraints
from conformance.support.densities import namespace

LOW, HIGH = np.array([-1.0, 0.0, 2.0]), np.array([1.0, 0.5, 7.0])


class Case(NamedTuple):
    """A constraint on three coordinates, and the entries that its Jacobian is of."""

    constraint: Any
    holds: Callable
    free: Callable = np.ravel


def is_correlation_cholesky(x):
    unit_rows = np.allclose(np.sum(x**2, axis=-1), 1)
    return (
        unit_rows and np.all(np.triu(x, 1) == 0) and np.all(np.linalg.diagonal(x) > 0)
    )


CASES = {
    "real": Case(constraints.real, np.isfinite),
    "positive": Case(constraints.positive, lambda x: x > 0),
    "greater_than": Case(constraints.greater_than(LOW), lambda x: x > LOW),
    "less_than": Case(constraints.less_than(-2.0), lambda x: x < -2),
    "interval": Case(constraints.interval(LOW, HIGH), lambda x: (x > LOW) & (x < HIGH)),
    "ordered": Case(constraints.ordered, lambda x: np.diff(x) > 0),
    "positive_ordered": Case(
        constraints.positive_ordered, lambda x: np.diff(x, prepend=0) > 0
    ),
    "simplex": Case(
        constraints.simplex,
        lambda x: np.all(x > 0) and np.allclose(x.sum(axis=-1), 1),
        lambda x: x[:-1],
    ),
    "zero_sum": Case(constraints.zero_sum, lambda x: np.abs(x.sum(axis=-1)) < 1e-5),
    "correlation_cholesky": Case(
        constraints.correlation_cholesky,
        is_correlation_cholesky,
        lambda x: x[np.tril_indices(3, -1)],
    ),
    "positive_definite": Case(
        constraints.positive_definite,
        lambda x: np.allclose(x, x.mT) and np.all(np.linalg.eigvalsh(x) > 0),
        lambda x: x[np.tril_indices(2)],
    ),
}
COORDINATES = np.random.default_rng(0).uniform(-1, 1, (4, 3))

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def log_volume(case, u):
    """Difference the map in NumPy's float64, and measure how it scales volumes."""

    def free(u):
        return case.free(case.constraint.forward(u)[0])

    jacobian = np.array([free(u + h) - free(u - h) for h in 1e-5 * np.eye(3)]) / 2e-5
    return np.linalg.slogdet(jacobian @ jacobian.T)[1] / 2


@every_case
def test_forward_meets_the_constraint_and_inverse_undoes_it(lib, case):
    x, _ = case.constraint.forward(lib.array(COORDINATES))
    assert np.all(case.holds(lib.floats(x)))
    lib.assert_close(case.constraint.inverse(x), COORDINATES)


@every_case
def test_the_log_jacobian_is_that_of_the_map(lib, case):
    terms = lib.floats(case.constraint.forward(lib.array(COORDINATES))[1])
    np.testing.assert_allclose(
        terms.reshape(len(COORDINATES), -1).sum(axis=-1),
        [log_volume(case, u) for u in COORDINATES],
        atol=lib.by_precision(1e-8, 1e-4),
    )


def closeness(position, centres):
    return closeness_with_gradient(position, centres)[0]


def closeness_with_gradient(position, centres):
    """Peak at the centres, sharply enough that the Jacobian leaves a mode nearby."""
    value, gradient = 0.0, {}
    for name, x in position.items():
        gap = centres[name] - x
        value = value - 50 * namespace(x).sum(gap * gap, axis=tuple(range(1, x.ndim)))
        gradient[name] = 100 * gap
    return value, gradient


def all_at(u):
    return {name: case.constraint.forward(u)[0] for name, case in CASES.items()}


def all_constrained(lib, **options):
    marks = {name: case.constraint for name, case in CASES.items()}
    centres = lib.tree(all_at(COORDINATES[0]))
    return lib.target(closeness, centres, constraints=marks, **options)


def test_a_target_maps_between_the_coordinates_and_adds_the_jacobian(lib):
    target, theta = all_constrained(lib), dict.fromkeys(CASES, COORDINATES[1])
    position = all_at(COORDINATES[1])
    lib.assert_close(target.constrain(lib.tree(theta)), position)
    lib.assert_close(target.unconstrain(lib.tree(position)), theta)
    expected = closeness(all_at(COORDINATES), all_at(COORDINATES[0]))
    expected += [sum(log_volume(c, u) for c in CASES.values()) for u in COORDINATES]
    found = target.unconstrained_log_density(
        lib.tree(dict.fromkeys(CASES, COORDINATES))
    )
    lib.assert_close(found, expected, lib.by_precision(1e-8, 1e-4))


@pytest.mark.parametrize(
    "gradient",
    [None, closeness_with_gradient],
    ids=["default_gradient", "own_gradient"],
)
def test_gradients_pass_through_every_constraint(lib, gradient):
    target = all_constrained(lib, value_and_grad=gradient)
    mode = ag.map_estimate(target, lib.tree(all_at(np.zeros(3))))
    lib.assert_close(mode.position, all_at(COORDINATES[0]), 1e-3)


def test_a_users_gradient_gains_the_jacobians(lib):
    init = lib.tree(all_at(np.zeros(3)))
    own = all_constrained(lib, value_and_grad=closeness_with_gradient)
    mode = ag.map_estimate(own, init, jacobian=True)
    # The Jacobian's own gradient is of order 1, and differences find none left.
    theta = {name: lib.floats(leaf) for name, leaf in mode.unconstrained.items()}
    centres = all_at(COORDINATES[0])
    for name, case in CASES.items():
        steps = theta[name] + 1e-3 * np.concat([np.eye(3), -np.eye(3)])
        values = closeness({name: case.constraint.forward(steps)[0]}, centres)
        values += [log_volume(case, u) for u in steps]
        slopes = (values[:3] - values[3:]) / 2e-3
        np.testing.assert_allclose(slopes, 0, atol=lib.by_precision(2e-3, 0.1))


class Cube:
    """A user's constraint, x = u + u³, that has no `pullback`."""

    def forward(self, u):
        return u + u**3, namespace(u).log(1 + 3 * u**2)

    def inverse(self, x):
        xp = namespace(x)
        return 2 / 3**0.5 * xp.sinh(xp.asinh(1.5 * 3**0.5 * x) / 3)


def test_a_users_constraint_works_with_a_users_gradient(lib):
    target = lib.target(
        closeness,
        lib.tree({"x": [2, -10]}),
        constraints=Cube(),
        value_and_grad=closeness_with_gradient,
    )
    mode = ag.map_estimate(target, lib.tree({"x": [0.5, 0.5]}))
    lib.assert_close(mode.unconstrained, {"x": [1, -2]}, 1e-3)
