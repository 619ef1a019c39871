"""Running any method by name, and judging what it gives."""

import numpy as np
import pytest

import anygauss as ag

APPROXIMATE = ("laplace", "pathfinder", "advi", "fit")
ALL = ("map_estimate", *APPROXIMATE)

may_be_unreliable = pytest.mark.filterwarnings("ignore::anygauss.UnreliableWarning")
may_not_converge = pytest.mark.filterwarnings("ignore::anygauss.ConvergenceWarning")


def run(method, target, init=None, **options):
    """Call a method with a seed, and ADVI with few but precise steps."""
    if method != "map_estimate":
        options.setdefault("rng", 0)
    if method == "advi":
        options = {"steps": 200, "gradient_draws": 16, **options}
    return getattr(ag, method)(target, init, **options)


def assert_draws_match(draws, mean, sd):
    """Check 1000 NumPy draws' margins, to about five Monte Carlo standard errors."""
    assert len(draws) == 1000
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.2)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.15)


def assert_covariance_matches(covariance, normal, tolerance):
    """Check a NumPy covariance's variance in every direction, relatively."""
    root = np.linalg.cholesky(normal.precision)
    ratios = np.linalg.eigvalsh(root.T @ covariance @ root)
    np.testing.assert_allclose(ratios, 1, atol=tolerance, rtol=0)


def assert_near_mean(point, normal, sds):
    """Check that NumPy points are within so many sds of the mean, in any direction."""
    distance = np.sqrt(
        np.vecdot(point - normal.mean, (point - normal.mean) @ normal.precision)
    )
    np.testing.assert_array_less(distance, sds)


def assert_gaussian_matches(lib, gaussian, normal, tolerance):
    """Check a fitted Gaussian's mean, in sds, and its covariance."""
    assert_near_mean(np.atleast_1d(lib.floats(gaussian.mean)), normal, tolerance)
    assert_covariance_matches(lib.floats(gaussian.covariance()), normal, tolerance)
