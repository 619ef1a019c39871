"""The chains' metric, and what they remember, in more dimensions than there are draws."""

import numpy as np
import pytest

from anygauss._backend.ops import host_ops
from anygauss._chains.flow import Linear
from anygauss._chains.lessons import Notebook
from anygauss._chains.metric import fit_metric
from anygauss._distributions import factored
from tests.support import assert_close

DIM, ROWS = 10_000, 200


def chain_scores(x):
    """Give those of a chain whose precision has eigenvalues from 0.4 to 1.6."""
    return 0.3 * (np.roll(x, 1, axis=1) + np.roll(x, -1, axis=1)) - x


def test_mild_coupling_everywhere_gives_no_directions():
    draws = np.random.default_rng(0).standard_normal((ROWS, DIM))
    gaussian = fit_metric(draws, chain_scores(draws))
    assert len(gaussian.variances) == 0
    # The scale is √(sd of the draws / sd of the scores).
    np.testing.assert_allclose(gaussian.scale, (1 + 2 * 0.3**2) ** -0.25, rtol=0.1)


def test_a_stiff_direction_stands_out_of_it():
    draws = np.random.default_rng(0).standard_normal((ROWS, 2000))
    stiff = np.resize([1.0, 1.0, -1.0, -1.0], 2000) / np.sqrt(2000)
    draws -= 0.95 * np.outer(draws @ stiff, stiff)  # Its sd is now 1/20.
    scores = chain_scores(draws) - 399 * np.outer(draws @ stiff, stiff)
    gaussian = fit_metric(draws, scores)
    assert abs(gaussian.directions[np.argmin(gaussian.variances)] @ stiff) > 0.9
    assert gaussian.variances.min() < 0.1
    overlaps = gaussian.directions @ gaussian.directions.T
    np.testing.assert_allclose(overlaps, np.eye(len(overlaps)), atol=1e-12)


@pytest.mark.parametrize(("dim", "rank"), [(5, 2), (100, 0), (100, 3), (100, 100)])
def test_each_form_of_the_linear_map_is_the_gaussians(dim, rank):
    random = np.random.default_rng(0)
    directions = np.linalg.qr(random.standard_normal((dim, rank))).Q.T
    sizes = random.uniform(0.5, 2, dim), random.uniform(0.1, 9, rank)
    g = factored.Factored(random.standard_normal(dim), sizes[0], directions, sizes[1])
    linear, z = Linear.of(host_ops(), g), random.standard_normal((3, dim))
    assert_close(linear.push(z), factored.color(g, z))
    assert_close(linear.pull(z), factored.whiten_gradient(g, z))


def test_a_full_notebook_keeps_its_latest_pages_and_thins_the_rest():
    notebook = Notebook()
    for block in np.arange(400.0).reshape(40, 10):
        pages = np.broadcast_to(block[:, None, None], (10, 8, 3))
        notebook = notebook.extended(pages, -pages)
    draws, scores = notebook.read()
    ages = draws[::8, 0]
    assert len(draws) == 2000
    assert_close(scores, -draws)
    assert np.all(np.diff(ages) > 0)
    assert ages[0] < 20
    assert_close(ages[-60:], np.arange(340.0, 400))
    assert_close(notebook.latest(20).read().draws, draws[-24:])
