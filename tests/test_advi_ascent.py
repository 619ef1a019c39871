"""How ADVI pools its steps, and where they lead."""

import numpy as np
import pytest

import anygauss as ag
from anygauss._backend.ops import host_ops
from anygauss._inference import elbo

SD = np.array([0.3, 1, 2, 3])


def normal(mean, precision, sizes=None):
    """Make a normal target, which notes the size of each batch of gradients in `sizes`."""

    def both(x):
        if sizes is not None:
            sizes.append(len(x))
        return log_density(x), (mean - x) @ precision

    def log_density(x):
        return -np.vecdot((x - mean) @ precision, x - mean) / 2

    return ag.Target(log_density, value_and_grad=both, batched=True)


def divergence(gaussian, mean, precision):
    """Give KL(gaussian ‖ target)."""
    ratio, gap = precision @ gaussian.covariance(), gaussian.mean - mean
    spread = np.trace(ratio) - len(gap) - np.linalg.slogdet(ratio).logabsdet
    return (spread + gap @ precision @ gap) / 2


@pytest.mark.parametrize(
    ("steps", "draws", "pooled"),
    [(1000, 1, 10), (1000, 2, 5), (1000, 3, 2), (1000, 12, 1), (250, 1, 5)],
)
def test_steps_are_pooled_up_to_ten_draws_and_down_to_fifty_updates(
    steps, draws, pooled
):
    sizes = []
    target = normal(np.ones(4), np.diag(SD**-2), sizes)
    ag.advi(target, np.zeros(4), steps=steps, gradient_draws=draws, draws=0, rng=0)
    # Early on, several runs share a batch. The climbs have a few batches of any size.
    updates = (steps - max(50, steps // 10)) // pooled
    assert updates <= sizes.count(pooled * draws) <= updates + 10


@pytest.mark.parametrize("steps", [1, 7, 51, 149, 503])
def test_any_number_of_steps_keeps_an_exact_start(steps):
    mean, precision = np.ones(4), np.diag(SD**-2)
    start = ag.Gaussian.diagonal(mean, SD)
    post = ag.advi(normal(mean, precision), start, steps=steps, draws=0, rng=0)
    assert divergence(post.gaussian, mean, precision) < 1e-3
    assert post.paths.trace.shape == (1, -(-steps // 50))


@pytest.mark.parametrize("distance", [20, 2000])
@pytest.mark.parametrize("draws", [1, 16])
def test_it_arrives_from_a_far_gaussian(distance, draws):
    mean, precision = distance * np.array([1, -1, 1, 1]), np.diag(SD**-2)
    starts = ag.Gaussian.stack([ag.Gaussian.diagonal(np.zeros(4), 1.0)] * 10)
    post = ag.advi(
        normal(mean, precision), starts, steps=600, gradient_draws=draws, draws=0, rng=0
    )
    assert max(divergence(g, mean, precision) for g in post.paths.gaussian) < 0.02


@pytest.mark.filterwarnings("ignore::anygauss.UnreliableWarning")  # Of the funnel.
def test_it_crosses_to_a_far_hierarchy_whose_mode_is_no_guide():
    y = 240 + np.random.default_rng(0).normal(0, 15, (30, 1)) + [-6, 0, 6]

    def both(x):
        effects, (mean, log_tau, log_sigma) = x[:, :30], x[:, 30:].T
        gaps, misses = effects - mean[:, None], y - effects[..., None]
        prior, noise = np.exp(-2 * log_tau), np.exp(-2 * log_sigma)
        between, within = prior * np.vecdot(gaps, gaps), noise * (misses**2).sum((1, 2))
        value = -(between + within) / 2 - 29 * log_tau - 90 * log_sigma
        slopes = noise[:, None] * misses.sum(-1) - prior[:, None] * gaps
        hubs = prior * gaps.sum(-1), between - 29, within - 90
        return value, np.column_stack([slopes, *hubs])

    target = ag.Target(lambda x: both(x)[0], value_and_grad=both, batched=True)
    post = ag.advi(target, starts=np.zeros((3, 33)), draws=0, rng=0)
    # The posterior's sds are about 3.
    np.testing.assert_allclose(post.paths.gaussian.mean[:, 30], y.mean(), atol=1)


def test_a_rough_iterate_does_not_beat_a_nearly_exact_one_by_luck():
    precision = np.linalg.inv((np.eye(4) + 1) / 2)
    post = ag.advi(
        normal(0, precision),
        starts=np.ones((40, 4)),
        rank=4,
        steps=3000,
        draws=0,
        rng=0,
    )
    # A chain may still be leaving a saddle, but most have arrived.
    divergences = [divergence(g, 0, precision) for g in post.paths.gaussian]
    assert np.quantile(divergences, 0.9) < 1e-3


@pytest.mark.parametrize("count", [2, 10])
def test_centred_normals_sum_to_zero_and_keep_unit_variance(count):
    # The rows of the identity stand for independent normals.
    weights = elbo.centred(host_ops(), np.eye(count))
    np.testing.assert_allclose(weights.sum(axis=0), 0, atol=1e-15)
    np.testing.assert_allclose(np.vecdot(weights, weights), 1)


def test_the_elbos_standard_error_leaves_out_draws_beyond_the_support():
    ratios = np.array([[1, 2, 6, -np.inf], [-np.inf] * 4])
    with np.errstate(invalid="ignore"):
        errors = elbo.standard_error(host_ops(), ratios)
    np.testing.assert_allclose(errors, [np.std([1, 2, 6]) / np.sqrt(3), np.inf])
