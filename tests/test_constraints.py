"""Constraints against autodiff, and users' gradients through them."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
import torch
from array_api_compat import array_namespace
from scipy import stats

import anygauss as ag
from anygauss import constraints
from tests.support import JAX, TORCH, assert_close, assert_moments, host


class Softplus:
    """A constraint of a user's own, whose log Jacobian comes as terms."""

    def forward(self, u):
        xp = array_namespace(u)
        return xp.log1p(xp.exp(u)), -xp.log1p(xp.exp(-u))

    def inverse(self, x):
        xp = array_namespace(x)
        return xp.log(xp.expm1(x))


class SoftplusWithPullback(Softplus):
    def pullback(self, u, gradient):
        return gradient / (1 + array_namespace(u).exp(-u))


class Parabola:
    """One that changes the shape, and knows nothing of leading axes."""

    def forward(self, u):
        return array_namespace(u).stack([2 * u[0], u[0] ** 2]), np.log(2)

    def inverse(self, x):
        return x[:1] / 2


class Case(NamedTuple):
    """A constraint, a shape of its coordinates, and the values that are free."""

    constraint: Any
    shape: tuple[int, ...]
    free: Any = ...


CASES = {
    "real": Case(constraints.real, (2,)),
    "positive": Case(constraints.positive, (2, 2)),
    "positive scalar": Case(constraints.positive, ()),
    "greater_than": Case(constraints.greater_than([-1, 3]), (2, 2)),
    "less_than": Case(constraints.less_than(2), (3,)),
    "interval": Case(constraints.interval(-1, 3), (3,)),
    "interval of arrays": Case(constraints.interval([0, 1], 4), (2, 2)),
    "ordered": Case(constraints.ordered, (2, 3)),
    "positive_ordered": Case(constraints.positive_ordered, (2, 3)),
    "simplex": Case(constraints.simplex, (2, 3), np.s_[..., :-1]),
    "zero_sum": Case(constraints.zero_sum, (2, 3)),
    "correlation_cholesky": Case(
        constraints.correlation_cholesky, (6,), np.tril_indices(4, -1)
    ),
    "two correlations": Case(
        constraints.correlation_cholesky, (2, 3), (..., *np.tril_indices(3, -1))
    ),
    "positive_definite": Case(constraints.positive_definite, (6,), np.tril_indices(3)),
    "two covariances": Case(
        constraints.positive_definite, (2, 3), (..., *np.tril_indices(2))
    ),
    "own": Case(Softplus(), (3,)),
    "own with a pullback": Case(SoftplusWithPullback(), (3,)),
    "own of another shape": Case(Parabola(), (1,), np.s_[:1]),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def coordinates(case, seed=0):
    return np.asarray(np.random.default_rng(seed).normal(size=case.shape))


def value_at(case, u):
    return ag.Target(print, constraints=case.constraint).constrain(u)


def autodiff_log_jacobian(case, u):
    """Give the log volume that a unit cube in `u` takes up among the free values."""
    jacobian = torch.autograd.functional.jacobian(
        lambda u: value_at(case, u)[case.free], TORCH.array(u)
    ).reshape(-1, u.size)
    return torch.logdet(jacobian.T @ jacobian) / 2


@each_case
def test_the_log_jacobian_is_autodiffs(eager, case):
    flat = ag.Target(lambda x: 0.0, constraints=case.constraint)
    for seed in range(3):
        u = coordinates(case, seed)
        actual = flat.unconstrained_log_density(eager.array(u))
        assert_close(actual, autodiff_log_jacobian(case, u))


def test_jax_differentiates_all_the_constraints_as_torch_does():
    target = ag.Target(
        lambda p: sum((x**3).sum() for x in p.values()),
        constraints={name: case.constraint for name, case in CASES.items()},
    )
    theta = {name: coordinates(case) for name, case in CASES.items()}
    tensors = {name: TORCH.array(u).requires_grad_() for name, u in theta.items()}
    value = target.unconstrained_log_density(tensors)
    value.backward()
    differentiated = jax.jit(jax.value_and_grad(target.unconstrained_log_density))
    expected = value, {name: u.grad for name, u in tensors.items()}
    assert_close(differentiated(jax.tree.map(JAX.array, theta)), expected)


@each_case
@pytest.mark.parametrize("jacobian", [False, True])
def test_a_users_gradient_leads_to_the_mode_that_autodiff_sees(eager, case, jacobian):
    def log_density(x, aim):
        return -20 * ((x - aim) ** 2).sum()

    def value_and_grad(x, aim):
        return log_density(x, aim), -40 * (x - aim)

    def target(library, **options):
        aim = library.array(value_at(case, coordinates(case) / 2))
        return ag.Target(log_density, args=aim, constraints=case.constraint, **options)

    init = value_at(case, eager.array(np.full(case.shape, 0.1)))
    own = target(eager, value_and_grad=value_and_grad)
    mode = ag.map_estimate(own, init, jacobian=jacobian)
    if jacobian:
        u = TORCH.array(host(mode.unconstrained)).requires_grad_()
        value = target(TORCH).unconstrained_log_density(u)
        assert_close(torch.autograd.grad(value, u)[0], np.zeros(case.shape), 1e-4)
        assert_close(mode.log_density, value)
    else:
        assert_close(mode.position, own.args[0], 1e-5)


def test_the_simplex_gives_a_dirichlets_moments():
    alpha = np.array([3.0, 5.0, 12.0])
    target = ag.Target(
        lambda x: np.log(x) @ (alpha - 1), batched=True, constraints=constraints.simplex
    )
    draws, exact = ag.fit(target, [1 / 3] * 3, rng=0).draws, stats.dirichlet(alpha)
    assert_moments(draws[:, :2], exact.mean()[:2], exact.cov()[:2, :2])


def test_an_infinite_end_of_an_interval_is_no_bound():
    marks = [constraints.interval(1, np.inf), constraints.interval(-np.inf, 1)]
    values = ag.Target(print, constraints=tuple(marks)).constrain((0.0, 0.0))
    assert_close(values, (2.0, 0.0))


def test_a_constraint_on_a_branch_holds_for_all_its_leaves():
    target = ag.Target(print, constraints={"scales": constraints.positive})
    values = target.constrain({"mu": 0.0, "scales": {"a": 0.0, "b": [0.0]}})
    assert_close(values, {"mu": 0.0, "scales": {"a": 1.0, "b": np.ones(1)}})
