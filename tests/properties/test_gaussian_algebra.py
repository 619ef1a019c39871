"""Any factored Gaussian agrees with dense algebra, whatever its units."""

from typing import NamedTuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from anygauss import Gaussian
from tests.properties.strategies import generators, libraries
from tests.support import NUMPY, assert_close, assert_gaussian, assert_moments, host


class Example(NamedTuple):
    """A Gaussian, and its covariance as S · inner · S."""

    gaussian: Gaussian
    mean: np.ndarray
    scale: np.ndarray
    inner: np.ndarray

    @property
    def covariance(self):
        return self.inner * np.outer(self.scale, self.scale)


@st.composite
def examples(draw, dims=range(1, 7), library=libraries):
    random, dim = draw(generators), draw(st.sampled_from(dims))
    rank, orders = draw(st.integers(0, dim)), draw(st.sampled_from([0, 8]))
    scale = 10 ** random.uniform(-orders, orders, dim)
    mean, rows = scale * random.normal(size=dim), random.normal(size=(rank, dim))
    variances = 10 ** random.uniform(-2, 2, rank)
    basis = np.linalg.qr(rows.T)[0]
    inner = np.eye(dim) + basis * (variances - 1) @ basis.T
    arrays = map(draw(library).array, (mean, scale, rows, variances))
    return Example(Gaussian.low_rank(*arrays), mean, scale, inner)


@given(examples())
def test_its_covariance_variance_and_determinant(example):
    gaussian, mean, scale, inner = example
    assert_gaussian(gaussian, mean, example.covariance, 1e-10)
    assert_close(gaussian.variance, np.diag(example.covariance), 0, 1e-10)
    assert_close(
        gaussian.log_det, np.log(scale).sum() + np.linalg.slogdet(inner)[1] / 2
    )


@given(examples(), generators, st.sampled_from([(), (3,), (2, 3)]))
def test_its_log_density(example, random, lead):
    gaussian, mean, scale, inner = example
    offsets = random.normal(size=(*lead, gaussian.dim))
    expected = (
        stats.multivariate_normal(cov=inner).logpdf(offsets) - np.log(scale).sum()
    )
    assert_close(gaussian.log_density(mean + scale * offsets), expected, 1e-8)


@given(examples(), generators)
def test_colouring_is_a_square_root_that_whitening_undoes(example, random):
    gaussian, mean, scale, inner = example
    root = (host(gaussian.color(np.eye(gaussian.dim))) - mean) / scale
    assert_close(root.T @ root, inner)
    z = random.normal(size=(3, gaussian.dim))
    assert_close(gaussian.whiten(gaussian.color(z)), z)


@given(examples(), generators)
def test_preconditioned_by_itself_it_is_a_standard_normal(example, random):
    gaussian, z = example.gaussian, random.normal(size=example.gaussian.dim)
    pulled_back = gaussian.precondition(gaussian.log_density)
    assert_close(pulled_back(z), stats.norm.logpdf(z).sum())


@given(examples())
def test_its_draws(example):
    draws = (host(example.gaussian.sample(2000, rng=0)) - example.mean) / example.scale
    assert_moments(draws, 0, example.inner, effective=2000)


@given(examples())
def test_from_covariance_gives_it_back(example):
    rebuilt = Gaussian.from_covariance(example.gaussian.mean, example.covariance)
    assert_gaussian(rebuilt, example.mean, example.covariance, 1e-10)


@given(examples(), generators, st.integers(0, 8))
def test_from_precision_inverts(example, random, rank):
    gaussian, mean, scale, _ = example
    rows = random.normal(size=(rank, gaussian.dim))
    weights = random.choice([0, 0.1, 100], rank)
    inverse = np.linalg.inv(np.eye(gaussian.dim) + rows.T * weights @ rows)
    built = Gaussian.from_precision(gaussian.mean, scale**-2, (rows / scale, weights))
    assert built.rank <= built.dim
    assert_gaussian(built, mean, inverse * np.outer(scale, scale), 1e-9)


@given(st.lists(examples([3], st.just(NUMPY)), min_size=1, max_size=4), generators)
def test_a_stack_acts_as_its_members_do(members, random):
    stack = Gaussian.stack([member.gaussian for member in members])
    z = random.normal(size=(5, len(members), 3))
    x = stack.color(z)
    assert stack.sample(2, rng=0).shape == (2, len(members), 3)
    for index, member in enumerate(members):
        alone = member.gaussian
        assert_gaussian(stack[index], member.mean, member.covariance, 1e-10)
        assert_close(alone.whiten(x[:, index]), z[:, index])
        assert_close(stack.log_density(x)[:, index], alone.log_density(x[:, index]))
