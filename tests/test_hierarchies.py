"""`fit` is right, and says so, where weights alone are not enough."""

import numpy as np
import pytest
from scipy import stats

import anygauss as ag
from tests.posteriors import (
    LEVELS,
    NORMAL,
    Hierarchy,
    assert_right,
    banana,
    funnel,
    kinds,
    with_gradient,
)
from tests.support import may_be_unreliable


def assert_evidence(post, expected):
    assert abs(post.log_evidence - expected) < 4 * post.log_evidence_se + 1e-3 < 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("dim", "children", "sd"), [(10, 9, 3), (200, 1, 2)])
def test_a_funnel(dim, children, sd, seed):
    post = ag.fit(funnel(children, sd), np.zeros(dim), rng=seed)
    standard = post.draws / np.append(sd, np.ones(dim - 1))
    standard[:, 1 : children + 1] /= np.exp(post.draws[:, :1] / 2)
    assert_right(standard, NORMAL)
    assert_evidence(post, dim * np.log(2 * np.pi) / 2 + np.log(sd))
    assert post.evaluations.rows < 30_000


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("power", [1, 2, -2], ids=["sd", "variance", "precision"])
def test_a_hierarchy_however_it_is_written(centred, power):
    model = Hierarchy(30, centred, power)
    post = ag.fit(model.target, model.init, rng=0)
    assert_right(post.draws[:, 0] / power, model.log_tau)
    assert_evidence(post, model.log_evidence)
    assert post.evaluations.rows < 25_000


def test_differenced_gradients_are_counted_in_full():
    model, calls = Hierarchy(4), []

    def log_density(x):
        calls.append(len(x))
        return model.target.log_density(x)

    post = ag.fit(ag.Target(log_density, batched=True), model.init, rng=0)
    assert_right(post.draws[:, 0], model.log_tau)
    assert post.evaluations.rows == sum(calls) > 6 * post.evaluations.gradient


def test_a_random_walk_whose_step_is_unknown():
    size, random = 60, np.random.default_rng(0)
    y = np.cumsum(0.2 * random.normal(size=size)) + random.normal(size=size)

    def both(p):
        u, x = p[:, 0], p[:, 1:]
        steps = np.diff(x, prepend=0)
        pulls = steps * np.exp(-2 * u)[:, None]
        squares = (steps * pulls).sum(-1)
        value = -(squares + ((y - x) ** 2).sum(-1) + (u + 1) ** 2) / 2 - size * u
        return value, np.column_stack(
            [squares - size - u - 1, y - x + np.diff(pulls, append=0)]
        )

    grid, shared = (
        np.linspace(-6, 2, 400),
        np.minimum.outer(*[np.arange(1, size + 1)] * 2),
    )
    marginal = [
        stats.multivariate_normal(cov=np.exp(2 * u) * shared + np.eye(size)).logpdf(y)
        for u in grid
    ]
    density = np.exp(marginal - (grid + 1) ** 2 / 2)
    post = ag.fit(with_gradient(both), np.zeros(size + 1), rng=0)
    assert_right(
        post.draws[:, 0],
        np.interp(LEVELS, (np.cumsum(density) - density / 2) / density.sum(), grid),
    )
    assert post.evaluations.rows < 30_000


@pytest.mark.parametrize("dim", [400, 401])
def test_there_is_no_cliff_where_the_covariance_stops_being_dense(dim):
    precision = np.linalg.inv(0.99 ** np.abs(np.arange(dim)[:, None] - np.arange(dim)))
    post = ag.fit(
        with_gradient(lambda x: (-np.vecdot(g := x @ precision, x) / 2, -g)),
        np.zeros(dim),
        rng=0,
    )
    assert_right(post.draws, NORMAL)
    assert_evidence(post, -np.linalg.slogdet(precision / (2 * np.pi)).logabsdet / 2)


def test_many_skewed_coordinates_raise_no_false_alarm():
    post = ag.fit(
        with_gradient(lambda x: ((3 * x - np.exp(x)).sum(-1), 3 - np.exp(x))),
        np.zeros(100),
        rng=0,
    )
    assert_right(post.draws, stats.loggamma(3).ppf(LEVELS))
    assert_evidence(post, 100 * np.log(2))


def test_cauchys_get_their_tails():
    post = ag.fit(
        with_gradient(lambda x: (-np.log1p(x * x).sum(-1), -2 * x / (1 + x * x))),
        np.zeros(2),
        rng=0,
    )
    assert_right(stats.norm.ppf(stats.cauchy.cdf(post.draws)), NORMAL)


def test_standard_errors_are_honest():
    model = Hierarchy(8)
    posts = [
        ag.fit(model.target, model.init, draws=400, rng=seed) for seed in range(20)
    ]
    means = [
        (p.draws[:, 0].mean() - model.log_tau.mean()) / p.summary().mcse_mean[0]
        for p in posts
    ]
    evidences = [
        (p.log_evidence - model.log_evidence) / p.log_evidence_se for p in posts
    ]
    # The root mean square of 20 standard normals is within these, 999 times in 1000.
    assert 0.52 < np.sqrt(np.mean(np.square(means))) < 1.54
    assert np.sqrt(np.mean(np.square(evidences))) < 1.54


@may_be_unreliable
@pytest.mark.parametrize(
    "both",
    [
        lambda x: (-(x.sum(-1) ** 2) / 2, -x.sum(-1, keepdims=True) + 0 * x),
        lambda x: (
            -np.logaddexp(0, x[:, 0]) - x[:, 1] ** 2 / 2,
            -np.column_stack([stats.logistic.cdf(x[:, 0]), x[:, 1]]),
        ),
    ],
    ids=["ridge", "flat tail"],
)
def test_an_improper_target_is_given_up_early(both):
    post = ag.fit(with_gradient(both), np.zeros(2), rng=0)
    assert post.concerns[0].kind is ag.ConcernKind.IMPROPER
    assert "x[0]" in post.concerns[0].parameters
    assert post.evaluations.rows < 20_000
    assert post.log_evidence_se == np.inf


@may_be_unreliable
def test_a_budget_that_runs_out_gives_the_best_draws_and_can_be_topped_up():
    target = with_gradient(banana)
    post = ag.fit(target, np.zeros(2), max_evaluations=4500, rng=0)
    assert ag.ConcernKind.BUDGET in kinds(post)
    assert post.evaluations.rows <= 4500
    assert "max_evaluations=" in post.verdict
    assert abs(post.draws[:, 0].std() - 1) < 0.4
    later = ag.fit(target, post, rng=0)
    assert later.reliable
    assert_right(later.draws[:, 0], NORMAL)


def test_going_on_gives_more_for_less_and_leaves_the_earlier_fit_alone():
    model = Hierarchy(8)
    first = ag.fit(model.target, model.init, rng=0)
    more, again = (
        ag.fit(model.target, first, draws=2000, min_ess=1000, rng=0) for _ in range(2)
    )
    afresh = ag.fit(model.target, model.init, draws=2000, min_ess=1000, rng=0)
    assert more.ess >= 1000
    assert more.evaluations.rows < afresh.evaluations.rows
    np.testing.assert_array_equal(more.draws, again.draws)
    assert_right(more.draws[:, 0], model.log_tau)


def test_min_ess_cannot_pass_the_draws():
    with pytest.raises(ValueError, match="draws=5000"):
        ag.fit(lambda x: -x * x, 0.0, min_ess=2000)


def test_fit_many_finishes_the_rows_that_need_chains():
    def log_density(p, slope):
        return (
            -(p[:, 0] ** 2 + (p[:, 1] * np.exp(-slope * p[:, 0])) ** 2) / 2
            - slope * p[:, 0]
        )

    posts = ag.fit_many(
        ag.Target(log_density, batched=True), np.zeros(2), np.array([0.0, 1.0]), rng=0
    )
    assert posts.reliable.all()
    assert ["chains" in post.verdict for post in posts] == [False, True]
    assert_right(posts.draws[..., 0].T, NORMAL)
    assert posts[1].weighted.log_evidence == pytest.approx(np.log(2 * np.pi), abs=0.1)
