"""Results that would look sound and be wrong: each is right, or says what is the matter."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

import anygauss as ag
from anygauss import ConcernKind, constraints
from tests.posteriors import kinds, with_gradient
from tests.support import each_method, may_be_unreliable

pytestmark = may_be_unreliable

Y = np.array([28, 8, -3, 7, -1, 1, 18, 12.0])
SE = np.array([15, 10, 16, 11, 9, 11, 10, 18.0])


def schools_with_an_improper_prior(p):
    variances = SE**2 + p["tau"][:, None] ** 2
    return -((Y - p["mu"][:, None]) ** 2 / variances + np.log(variances)).sum(
        -1
    ) / 2 - np.log(p["tau"])


CUT_BY_UNDERFLOW = {
    "1/tau": (
        schools_with_an_improper_prior,
        {"tau": constraints.positive},
        {"mu": 0.0, "tau": 1.0},
    ),
    "Haldane": (
        lambda q: 9 * np.log1p(-q) - np.log(q),
        constraints.interval(0, 1),
        0.5,
    ),
    "Gamma(0.001)": (lambda x: -0.999 * np.log(x) - x, constraints.positive, 1.0),
}


@pytest.mark.parametrize(
    ("density", "marks", "init"), CUT_BY_UNDERFLOW.values(), ids=CUT_BY_UNDERFLOW
)
@pytest.mark.parametrize("seed", range(3))
def test_a_tail_that_underflow_cuts_off(density, marks, init, seed):
    post = ag.fit(ag.Target(density, batched=True, constraints=marks), init, rng=seed)
    assert ConcernKind.IMPROPER in kinds(post)


@pytest.mark.parametrize("method", [ag.fit, ag.pathfinder])
def test_a_posterior_narrower_than_its_dtype(method):
    post = method(
        lambda p: -(((p["t0"] - 2459000.5) / 0.01) ** 2) / 2,
        {"t0": torch.tensor(2459000.0)},
        rng=0,
    )
    assert post.concerns[0] == (ConcernKind.RESOLUTION, ("t0",))
    assert "float64" in post.verdict


def raising_above(edge):
    def log_density(x):
        if x > edge:
            raise ValueError("a bug")
        return -x * x / 2

    return log_density


@pytest.mark.parametrize("method", [ag.fit, ag.laplace, ag.pathfinder])
def test_exceptions_that_cut_off_mass_are_quoted(method):
    post = method(raising_above(0.5), 0.0, rng=0)
    assert ConcernKind.EXCEPTIONS in kinds(post)
    assert "ValueError: a bug" in post.verdict


def test_a_sliver_a_vanishing_density_and_minus_infinity_are_no_concern():
    def gamma(x):
        if x <= 0:
            raise ValueError("a scale must be positive")
        return 3 * np.log(x) - x

    for density in (
        raising_above(4),
        gamma,
        lambda x: -x * x / 2 if x < 1.5 else -np.inf,
    ):
        assert ag.fit(density, 0.5, rng=0).reliable


def test_laplace_does_not_pass_a_cauchy():
    cauchy = ag.Target(lambda x: -np.log1p(x * x), batched=True)
    assert not any(ag.laplace(cauchy, 1.0, rng=seed).reliable for seed in range(40))


def test_laplaces_evidence_knows_its_own_error():
    post = ag.laplace(lambda x: -(x**4) - 0.005 * x * x, 1.0, rng=0)
    assert abs(post.log_evidence - 0.593) < 1.2 * post.log_evidence_se


def test_advi_does_not_pass_a_missing_correlation():
    precision = np.linalg.inv((np.eye(30) + 1) / 2)
    target = with_gradient(lambda x: (-np.vecdot(x @ precision, x) / 2, -x @ precision))
    assert not any(
        ag.advi(target, np.ones(30), steps=500, gradient_draws=8, rng=seed).reliable
        for seed in range(20)
    )


@pytest.mark.parametrize(
    ("offset", "unit"), [(0, 1e4), (2000, 1)], ids=["outcome", "year"]
)
def test_advi_finds_its_own_scales(offset, unit):
    random = np.random.default_rng(0)
    design = np.column_stack([np.ones(50), offset + random.uniform(-10, 10, 50)])
    y = unit * (5 + 0.3 * (design[:, 1] - offset) + random.normal(size=50))

    def both(p):
        misses, precision = y - p[:, :2] @ design.T, np.exp(-2 * p[:, 2])
        squares = np.vecdot(misses, misses) * precision
        return -squares / 2 - 50 * p[:, 2], np.column_stack(
            [misses @ design * precision[:, None], squares - 50]
        )

    best, (squares,), *_ = np.linalg.lstsq(design, y)
    sds = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / 48)
    mean = ag.advi(with_gradient(both), np.zeros(3), steps=1000, rng=0).gaussian.mean
    assert np.abs((mean[:2] - best) / sds).max() < 0.3
    assert mean[2] == pytest.approx(np.log(squares / 48) / 2, abs=0.05)


def test_later_draws_use_the_data_and_variables_of_the_fit():
    y, posts = np.random.default_rng(0).normal(3, 1, 50), []
    for factor in 1, 10:
        target = ag.Target(
            lambda mu, y: -((y - mu) ** 2).sum() / 2,
            args=y,
            postprocess=lambda mu, y: factor * (1 + mu - y.mean()),  # noqa: B023
        )
        posts.append(ag.fit(target, 0.0, rng=0))
    y += 100
    for mean in (
        posts[0].weighted.summary().mean,
        posts[0].sample(400, rng=0).mean(),
        posts[0].inits(400, rng=0).mean(),
    ):
        assert mean == pytest.approx(1, abs=0.03)


def test_later_draws_are_refused_if_what_cannot_be_copied_has_changed():
    settings = {"factor": 1}
    post = ag.laplace(
        ag.Target(lambda x: -x * x, postprocess=lambda x: settings["factor"] * x),
        1.0,
        rng=0,
    )
    settings["factor"] = 10
    with pytest.raises(RuntimeError, match="changed"):
        post.sample(10)


def test_numpys_noise_in_a_jax_postprocess_differs_between_draws():
    random = np.random.default_rng(0)
    target = ag.Target(lambda m: -50 * m**2, postprocess=lambda m: m + random.normal())
    assert ag.laplace(
        target, jnp.zeros(()), draws=300, rng=0
    ).draws.std() == pytest.approx(1.005, abs=0.15)


def test_fit_many_reads_pandas_columns_and_lists_by_data_set():
    table = pd.DataFrame({"y": [0.0, 1, 2, 3], "se": [1.0, 2, 3, 4]})
    posts = ag.fit_many(
        lambda mu, y, se: -(((y - mu) / se) ** 2) / 2,
        0.0,
        (table.y.to_numpy(), table.se),
        draws=0,
        rng=0,
    )
    assert posts.gaussian.variance == pytest.approx(table.se**2, rel=1e-3)
    sets = list(np.random.default_rng(0).normal(np.arange(4)[:, None], size=(4, 30)))
    posts = ag.fit_many(
        lambda mu, y: -((y - mu) ** 2).sum() / 2, 0.0, (sets,), draws=0, rng=0
    )
    assert posts.gaussian.mean == pytest.approx(np.mean(sets, axis=1), abs=1e-3)
    with pytest.raises(ValueError, match="shapes differ"):
        ag.fit_many(
            lambda mu, y: -((y - mu) ** 2).sum(), 0.0, ([np.ones(2), np.ones(3)],)
        )


@pytest.mark.parametrize("seed", range(3))
def test_an_unidentified_model_is_not_blamed_on_its_gradient(seed):
    random = np.random.default_rng(0)
    x = random.normal(size=100)
    y, design = (
        random.random(100) < special.expit(x),
        np.column_stack([np.ones(100), x, x]),
    )

    def both(beta):
        logits = beta @ design.T
        return (logits * y - np.logaddexp(0, logits)).sum(-1), (
            y - special.expit(logits)
        ) @ design

    assert ag.fit(with_gradient(both), np.zeros(3), rng=seed).concerns[0] == (
        ConcernKind.IMPROPER,
        ("x[1]", "x[2]"),
    )


@pytest.mark.parametrize("method", [ag.fit, ag.laplace, ag.pathfinder, ag.advi])
def test_a_flipped_sign_is_named(method):
    with pytest.raises(ag.NoApproximationError, match="sign"):
        method(ag.Target(lambda x: (x**2).sum(-1), batched=True), np.ones(2), rng=0)


def test_a_density_that_is_mostly_minus_infinity_is_not_blamed_on_modes():
    def holed(x):
        return np.where(np.sin(1e7 * x.sum(-1)) > -0.5, -np.inf, -np.vecdot(x, x) / 2)

    post = ag.fit(
        ag.Target(holed, batched=True, value_and_grad=lambda x: (holed(x), -x)),
        np.array([-1.5e-7, 0]),
        max_evaluations=30_000,
        rng=0,
    )
    assert ConcernKind.OTHER_MODES not in kinds(post)


@pytest.mark.parametrize("kernels", ["host", "device"])
def test_a_huge_finite_gradient_in_single_precision(kernels):
    target = ag.Target(lambda x: 3 * x - torch.exp(x), kernels=kernels)
    assert ag.map_estimate(target, torch.tensor(46.0)).position == pytest.approx(
        np.log(3), abs=1e-2
    )


@pytest.mark.parametrize("init", [[72.9], [83.8, 0.2], [38.0, 47.0]], ids=str)
def test_a_walls_curvature_does_not_vouch_for_the_plain_below_it(init):
    def value_and_grad(x):
        return np.sum(3 * x - np.exp(x)), 3 - np.exp(x)

    target = ag.Target(
        lambda x: value_and_grad(x)[0], value_and_grad=value_and_grad, kernels="device"
    )
    mode = ag.map_estimate(target, np.array(init, np.float32))
    assert mode.status == ag.Status.CONVERGED
    assert mode.position == pytest.approx(np.log(3), abs=1e-2)


def test_scipys_batched_logpdf():
    normal = stats.multivariate_normal([1, 2], [[1, 0.5], [0.5, 1]])
    post = ag.fit(ag.Target(normal.logpdf, batched=True), np.zeros(2), rng=0)
    assert post.log_evidence == pytest.approx(0, abs=0.03)


def test_a_pandas_series_from_postprocess():
    weights = pd.Series([1.0, 2.0])
    post = ag.fit(
        ag.Target(
            lambda x: -x * x, postprocess=lambda x: {"x": x, "both": weights * x}
        ),
        0.0,
        draws=50,
        rng=0,
    )
    assert post.draws["both"] == pytest.approx(np.outer(post.draws["x"], weights))


def test_psis_takes_an_efficiency_for_each_row():
    ratios, efficiencies = (
        np.random.default_rng(0).normal(size=(3, 1000)),
        np.array([0.5, 0.9, 0.5]),
    )
    together = ag.psis(ratios, r_eff=efficiencies)
    for row, (x, r_eff) in enumerate(zip(ratios, efficiencies, strict=True)):
        alone = ag.psis(x, r_eff=r_eff)
        assert together.pareto_k[row] == pytest.approx(float(alone.pareto_k))
        assert together.ess[row] == pytest.approx(float(alone.ess))


@each_method
@pytest.mark.filterwarnings("ignore::anygauss.ConvergenceWarning")
@pytest.mark.parametrize("limit", [25, 150, 700])
def test_no_method_exceeds_its_budget(method, limit):
    calls = []

    def log_density(x):
        calls.append(len(x))
        if (x > 2.5).any():  # The halves that are tried again count too.
            raise ValueError("too far")
        return -(100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(-1)

    result = method(
        ag.Target(log_density, batched=True), -np.ones(8), max_evaluations=limit
    )
    assert result.evaluations.rows == sum(calls) <= limit
    if isinstance(result, ag.Mode):
        assert result.status is ag.Status.MAX_EVALUATIONS
    else:
        assert ConcernKind.BUDGET in kinds(result)
        assert np.isfinite(result.draws).all()


@pytest.mark.parametrize("seed", [0, 5, 12])
def test_draws_that_pile_up_at_an_overflow_are_improper(seed):
    target = ag.Target(
        lambda x: 0 * x.sum(-1),
        batched=True,
        constraints=ag.constraints.positive_ordered,
    )
    with pytest.warns(ag.UnreliableWarning, match="improper"):
        ag.fit(target, np.array([1.0, 2.0]), max_evaluations=30_000, rng=seed)


def test_a_proper_posterior_may_end_at_the_log_of_the_largest_number():
    centre = np.log(np.finfo(float).max) - 0.3
    post = ag.fit(lambda x: -50 * (x - centre) ** 2, centre - 1, rng=0)
    assert post.reliable
