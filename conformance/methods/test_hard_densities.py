"""Densities on which optimisers and approximations commonly go silently wrong."""

import contextlib
import math

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import (
    Normal,
    gamma,
    namespace,
    polynomial_target,
    quadratic,
    two_modes,
)
from conformance.support.methods import (
    ALL,
    APPROXIMATE,
    assert_draws_match,
    assert_gaussian_matches,
    assert_near_mean,
    may_be_unreliable,
    may_not_converge,
    run,
)


@pytest.mark.compiled_float32
@pytest.mark.parametrize("method", APPROXIMATE)
@pytest.mark.parametrize("offset", [0.0, -1e5])
def test_an_exact_fit_is_reliable(lib, method, offset):
    target = Normal.independent([0] * 4, [1] * 4).target(lib, offset)
    result = run(method, target, lib.array([1, -1, 0.5, 2]))
    assert result.reliable is True
    assert_draws_match(lib.floats(result.draws), 0, 1)
    if method != "fit":  # Its proposals have heavier tails than its Gaussian.
        assert lib.floats(result.ess) > 0.95 * 4000


@pytest.mark.parametrize("outside", [math.nan, -math.inf])
class TestAnUndeclaredBoundary:
    """log x − 10x, from 0.5: a full first step would cross the boundary."""

    @pytest.fixture
    def problem(self, lib, outside):
        return lib.target(gamma, 1.0, 10.0, outside), lib.array(0.5)

    def test_the_mode(self, lib, problem):
        mode = ag.map_estimate(*problem)
        lib.assert_close(
            mode.position, 0.1, lib.by_precision(1e-6, 1e-2), relative=True
        )

    @may_be_unreliable
    def test_the_curvature(self, lib, problem):
        gaussian, normal = (
            run("laplace", *problem).gaussian,
            Normal.independent([0.1], [0.1]),
        )
        assert_gaussian_matches(lib, gaussian, normal, lib.by_precision(1e-5, 2e-2))

    @may_be_unreliable
    @pytest.mark.parametrize("method", APPROXIMATE)
    def test_the_draws(self, lib, problem, method):
        result = run(method, *problem)
        draws = lib.floats(result.draws)
        assert np.all(draws > 0)
        assert np.isfinite(lib.floats(result.elbo))
        assert result.evaluations.rejected > 0
        if method == "fit":
            assert_draws_match(draws, 0.2, math.sqrt(2) / 10)  # Gamma(2, 10)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_density_that_is_nowhere_finite_is_refused_at_the_start(lib, method, value):
    target = polynomial_target(lib, edge=-math.inf, outside=value)
    with pytest.raises(ValueError, match=r"start.*init|init.*start"):
        run(method, target, lib.array(1))


@pytest.mark.parametrize("offset", [0.0, -1000.0])
class TestScalesFarApart:
    """Independent normals of sds 10⁻⁴ and 10⁴."""

    NORMAL = Normal.independent([0, 0], [1e-4, 1e4])

    @pytest.fixture
    def problem(self, lib, offset):
        return self.NORMAL.target(lib, offset), lib.array([1, 1e4])

    def test_the_mode(self, lib, problem):
        mode = ag.map_estimate(*problem)
        assert mode.converged
        assert np.all(np.abs(lib.floats(mode.position)) < 0.01 * self.NORMAL.sd)

    @pytest.mark.parametrize("method", ["laplace", "fit"])
    def test_the_gaussian(self, lib, problem, method):
        gaussian = run(method, *problem).gaussian
        assert_gaussian_matches(
            lib, gaussian, self.NORMAL, lib.by_precision(0.01, 0.05)
        )

    @may_be_unreliable
    @pytest.mark.parametrize("method", ["pathfinder", "advi"])
    def test_the_draws_are_right_or_not_reliable(self, lib, problem, method):
        result = run(method, *problem)
        draws = lib.floats(result.draws)
        assert np.all(np.isfinite(draws))
        if result.reliable:
            assert_draws_match(draws, 0, self.NORMAL.sd)


def regression(theta, design, responses):
    """Take the coefficients, then the log of the noise's sd."""
    xp, log_sd = namespace(theta), theta[:, -1]
    squares = xp.sum((responses - theta[:, :-1] @ design.mT) ** 2, axis=-1)
    return -responses.shape[0] * log_sd - squares * xp.exp(-2 * log_sd) / 2


@pytest.mark.float64
class TestARegressionOnRawData:
    """Huge first gradients, then a long plateau."""

    YEARS = np.arange(1975.0, 2025)
    DESIGN = np.stack([np.ones(50), YEARS], axis=-1)
    RESPONSES = 1e5 + 300 * (YEARS - 2000) + np.random.default_rng(0).normal(0, 500, 50)

    @pytest.fixture
    def problem(self, lib):
        return lib.target(regression, self.DESIGN, self.RESPONSES), lib.array([0, 0, 0])

    @pytest.fixture
    def least_squares(self):
        """The mode, with the inverse of the Hessian there."""
        coefficients, (squares,), *_ = np.linalg.lstsq(self.DESIGN, self.RESPONSES)
        covariance = np.eye(3) / 100
        covariance[:2, :2] = squares / 50 * np.linalg.inv(self.DESIGN.T @ self.DESIGN)
        return Normal(np.append(coefficients, math.log(squares / 50) / 2), covariance)

    def test_the_mode(self, lib, problem, least_squares):
        mode = ag.map_estimate(*problem)
        assert mode.converged
        assert_near_mean(lib.floats(mode.position), least_squares, 0.01)

    @may_be_unreliable
    def test_the_curvature(self, lib, problem, least_squares):
        assert_gaussian_matches(
            lib, run("laplace", *problem).gaussian, least_squares, 0.01
        )

    @may_be_unreliable
    @pytest.mark.parametrize("method", ["pathfinder", "advi", "fit"])
    def test_the_draws(self, lib, problem, least_squares, method):
        result = run(method, *problem)
        assert result.reliable or method != "fit"
        if result.reliable:  # The coefficients are Student's t, of 48 degrees.
            mean, sd = least_squares.mean[:2], least_squares.sd[:2] * math.sqrt(50 / 46)
            assert_draws_match(lib.floats(result.draws)[:, :2], mean, sd)


def is_called_reliable(method, target, init):
    with contextlib.suppress(ag.AnyGaussError):
        return run(method, target, init).reliable
    return False


@may_be_unreliable
@may_not_converge
@pytest.mark.parametrize("method", APPROXIMATE)
class TestAnImproperDensityIsNeverReliable:
    @pytest.mark.long
    def test_a_slope(self, lib, method):
        target = polynomial_target(lib, linear=1.0)
        assert not is_called_reliable(method, target, lib.array(0))

    @pytest.mark.long
    def test_a_ridge(self, lib, method):
        target = lib.target(quadratic, np.zeros(2), np.ones((2, 2)), 0.0)
        assert not is_called_reliable(method, target, lib.array([1, 0.5]))


@may_be_unreliable
@pytest.mark.parametrize("method", APPROXIMATE)
@pytest.mark.parametrize("shape", [(), (1,), (2,)], ids=str)
def test_few_dimensions_and_collinear_steps_give_a_finite_fit(lib, method, shape):
    target = polynomial_target(lib, square=-0.5, quartic=-1.0)
    result = run(method, target, lib.array(np.ones(shape)))
    gaussian, draws = result.gaussian, lib.floats(result.draws)
    assert gaussian.rank <= gaussian.dim == math.prod(shape)
    assert lib.floats(gaussian.mean).shape == shape
    assert np.all(np.linalg.eigvalsh(lib.floats(gaussian.covariance())) > 0)
    assert np.isfinite(lib.floats(result.elbo))
    assert draws.shape == (1000, *shape)
    grid = np.linspace(-3, 3, 601)
    variance = np.average(grid**2, weights=np.exp(-(grid**4) - grid**2 / 2))
    assert_draws_match(draws, 0, math.sqrt(variance))


@pytest.mark.parametrize("method", ["pathfinder", "fit"])
@pytest.mark.parametrize("side", [-1, 1], ids=["three_left", "three_right"])
def test_modes_keep_their_masses_however_many_paths_reach_them(lib, method, side):
    starts = lib.array(side * np.array([3.5, 2.5, 3.2, -2.6]))
    result = run(method, lib.target(two_modes), starts=starts)
    assert np.mean(lib.floats(result.draws) < 0) == pytest.approx(0.3, abs=0.05)
    lib.assert_close(result.log_evidence, 0, 0.06)
