"""`from_pymc`, and the hand-off to PyMC's NUTS."""

import pickle

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import Op
from scipy import stats

import anygauss as ag
from anygauss.interop import from_pymc, to_pymc
from tests.interop import models
from tests.interop.models import AGREEMENT, GROUPS, error_between

GROUP, X, Y = models.regression()
NAMES = list("abcdef")


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"group": NAMES}) as model:
        tau = pm.LogNormal("tau", -1, 0.5)
        mu = pm.Normal("mu", 0, 2)
        z = pm.Normal("z", dims="group")
        intercept = pm.Deterministic("intercept", mu + tau * z, dims="group")
        slope = pm.Normal("slope")
        sigma = pm.HalfNormal("sigma", 2)
        share = pm.Dirichlet("share", np.ones(GROUPS), dims="group")
        pm.Uniform("cut", 0, tau)
        pm.Potential("membership", pt.log(share[GROUP]).sum())
        mean = intercept[GROUP] + slope * X
        pm.Normal("y", mean, sigma, observed=pm.Data("outcome", Y))
    return model


@pytest.fixture(scope="module")
def adapted(model):
    with model:
        return from_pymc()


@pytest.fixture(scope="module")
def post(adapted):
    return ag.fit(*adapted, rng=0)


def sample(model, draws, **options):
    """Run NUTS, and give its draws with the chains merged, and its statistics."""
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    data = pm.sample(draws, model=model, cores=1, random_seed=0, **quiet, **options)
    merged = {k: np.concatenate(x.values) for k, x in data.posterior.data_vars.items()}
    return merged, data.sample_stats


@pytest.fixture(scope="module")
def reference(model):
    return sample(model, 2000, tune=500, chains=1)[0]


@pytest.fixture
def interpreted():
    """Spare the small models a compiler, which would take most of their time."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def test_fit_agrees_with_nuts(post, reference):
    assert set(post.draws) == set(reference) == models.SITES | {"cut"}
    assert error_between(post.draws, reference) < AGREEMENT


def test_draws_are_constrained_and_consistent(post):
    draws = post.draws
    assert post.gaussian.mean["share_simplex__"].shape == (GROUPS - 1,)
    np.testing.assert_allclose(draws["share"].sum(axis=1), 1)
    assert np.all(draws["cut"] < draws["tau"])
    expected = draws["mu"][:, None] + draws["tau"][:, None] * draws["z"]
    np.testing.assert_allclose(draws["intercept"], expected)


def test_dims_and_coords_reach_arviz(post):
    intercept = post.to_arviz().posterior["intercept"]
    assert intercept.dims == ("chain", "draw", "group")
    chosen = np.sort(intercept.sel(group="c").values, axis=None)
    np.testing.assert_equal(chosen, np.sort(post.draws["intercept"][:, 2]))


def test_a_result_can_be_pickled(post):
    copy = pickle.loads(pickle.dumps(post))
    np.testing.assert_equal(copy.draws, post.draws)


def test_set_data_reaches_an_existing_target(model, adapted, post):
    pm.set_data({"outcome": Y + 0.5 * X}, model=model)
    try:
        again = ag.fit(*adapted, rng=0)
    finally:
        pm.set_data({"outcome": Y}, model=model)
    shift = again.draws["slope"].mean() - post.draws["slope"].mean()
    assert shift == pytest.approx(0.5, abs=0.02)


def test_set_data_may_resize_the_data_but_not_a_variable(interpreted):
    with pm.Model(coords={"row": [0, 1], "group": ["a", "b"]}):
        y = pm.Data("y", [1.0, 2.0], dims="row")
        centre = pm.Data("centre", [0.0, 0.0], dims="group")
        mu = pm.Normal("mu", centre, dims="group")
        pm.Potential("fit", -(pm.Deterministic("gap", y - mu[0], dims="row") ** 2) / 2)
        target, init = from_pymc()

        pm.set_data({"y": [1.0, 2.0, 5.0]}, coords={"row": [7, 8, 9]})
        post = ag.laplace(target, init, draws=200, proposals=1000, rng=0)
        np.testing.assert_allclose(post.gaussian.mean["mu"], [2, 0], atol=1e-4)
        assert post.to_arviz().posterior["gap"]["row"].values.tolist() == [7, 8, 9]

        pm.set_data({"centre": [0.0] * 3}, coords={"group": ["a", "b", "c"]})
        with pytest.raises(ValueError, match=r"'mu' from \(2,\) to \(3,\)"):
            ag.fit(target, init)


def test_a_support_follows_another_variable(interpreted):
    with pm.Model():
        pm.Uniform("low", 0, pm.Exponential("high", 1))
        target, _ = from_pymc()
    high, low = np.array([1.5, -1.0]), np.array([-0.7, 2.0])
    theta = {"high_log__": high, "low_interval__": low}
    values = target.unconstrained_log_density(theta)
    np.testing.assert_allclose(values, models.nested_log_density(high, low))
    position = target.constrain(theta)
    np.testing.assert_allclose(position["low"], models.nested_low(high, low))
    np.testing.assert_allclose(target.unconstrain(position)["low_interval__"], low)
    with pytest.raises(ValueError, match=r"init\['low'\] must lie strictly inside"):
        ag.fit(target, {"high": 1.0, "low": 2.0})
    with pytest.raises(ValueError, match=r"'high_log__'.* is not one of .* 'high'"):
        ag.fit(target, {"high_log__": 1.0, "low_interval__": 2.0})


def test_a_result_outlives_set_data(model, post):
    pm.set_data({"outcome": Y + 1}, model=model)
    try:
        data = post.to_arviz(log_likelihood=True)
    finally:
        pm.set_data({"outcome": Y}, model=model)
    draws = {k: np.concatenate(x.values) for k, x in data.posterior.data_vars.items()}
    mean = draws["intercept"][:, GROUP] + draws["slope"][:, None] * X
    expected = stats.norm.logpdf(Y, mean, draws["sigma"][:, None])
    np.testing.assert_allclose(
        np.concatenate(data.log_likelihood["y"].values), expected
    )
    np.testing.assert_equal(data.observed_data["y"].values, Y)


def test_predictions_keep_the_posterior_of_a_prior_that_reads_data(interpreted):
    with pm.Model():
        slope = pm.Normal("slope", pm.Data("guess", 0.0), 10)
        x = pm.Data("x", np.array([1.0, 2.0]))
        pm.Normal("y", slope * x, 0.01, observed=[3.0, 6.0], shape=x.shape)
        data = ag.laplace(*from_pymc(), draws=100, proposals=400, rng=0).to_arviz()
        pm.set_data({"x": [10.0]})
        new = pm.sample_posterior_predictive(data, predictions=True, progressbar=False)
    np.testing.assert_allclose(new.predictions["y"], 30, atol=0.3)


def test_noise_in_a_deterministic_follows_the_seed(interpreted):
    with pm.Model():
        pm.Deterministic("new", pm.Normal.dist(pm.Normal("mu")))
        adapted = from_pymc()
    first, again, other = (
        ag.laplace(*adapted, draws=200, proposals=400, rng=s).draws for s in (1, 1, 2)
    )
    np.testing.assert_equal(first, again)
    noises = [draws["new"] - draws["mu"] for draws in (first, other)]
    assert stats.kstest(noises[0], "norm").pvalue > 0.001
    assert abs(np.corrcoef(noises)[0, 1]) < 0.3


def test_the_initial_point_may_be_a_kink(interpreted):
    with pm.Model():
        source = pm.Normal("source", shape=2)
        pm.Normal("range", pt.sqrt((source**2).sum()), 1.0, observed=0.5)
        mode = ag.map_estimate(*from_pymc())
    assert np.linalg.norm(mode.position["source"]) == pytest.approx(0.25)


def test_an_ordered_variable_needs_no_initval(interpreted):
    with pm.Model():
        pm.Normal("cuts", shape=2, transform=pm.distributions.transforms.ordered)
        mode = ag.map_estimate(*from_pymc(), jacobian=True)
    np.testing.assert_allclose(mode.position["cuts"], np.array([-1, 1]) / np.sqrt(2))


def test_a_missing_predictor_is_named(interpreted):
    with pm.Model():
        age = pm.Data("age", np.array([1.0, 2.0]))
        pm.Normal("y", pm.Normal("slope") * age, observed=[1.0, 2.0])
        adapted = from_pymc()
        age.set_value(np.array([1.0, np.nan]))
    with pytest.raises(ValueError, match=r"density of 'y' .* data 'age' holds NaN"):
        ag.fit(*adapted)


def test_an_op_without_a_gradient_is_differenced(interpreted):
    class BlackBox(Op):
        itypes, otypes = [pt.dscalar], [pt.dscalar]

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(-((inputs[0] - 3) ** 2) / 2)

    with pm.Model():
        pm.Potential("likelihood", BlackBox()(pm.Normal("x")))
        mode = ag.map_estimate(*from_pymc())
    assert mode.position["x"] == pytest.approx(1.5)


def test_no_global_random_state_changes(interpreted):
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    with pm.Model():
        pm.Normal("x", initval="prior")
        (target, init), (_, again) = from_pymc(), from_pymc()
    ag.map_estimate(target, init)
    assert init == again
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def discrete():
    pm.Normal("x", pm.Poisson("count", 3))


def minibatch():
    batch = pm.Minibatch(Y, batch_size=5)
    pm.Normal("y", pm.Normal("mu"), observed=batch, total_size=len(Y))


def observed_only():
    pm.Normal("y", observed=Y)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (discrete, "'count' is discrete"),
        (minibatch, "density of 'y' is random"),
        (observed_only, "no latent"),
    ],
)
def test_refusals_name_the_variable(build, message, interpreted):
    with pm.Model(), pytest.raises(ValueError, match=message):
        build()
        from_pymc()


def test_there_must_be_a_model():
    with pytest.raises(TypeError, match="No model"):
        from_pymc()
    with pytest.raises(TypeError, match=r"pymc\.Model, got function"):
        from_pymc(discrete)


def test_hand_off(model, post, reference):
    options = to_pymc(post, chains=2, model=model, rng=0)
    draws, statistics = sample(model, 500, tune=100, **options)
    assert statistics["n_steps"].mean() < 16
    assert error_between(draws, reference) < AGREEMENT


def test_the_hand_off_is_in_model_order_with_constrained_starts(model, post):
    options = to_pymc(post, 3, model=model, dense=False, rng=0, target_accept=0.9)
    variance, step = post.gaussian.variance, options["step"]
    expected = np.hstack([variance[value.name] for value in model.value_vars])
    np.testing.assert_allclose(
        step.potential.velocity(np.ones(len(expected))), expected
    )
    assert step.target_accept == 0.9
    starts = [start["tau"] for start in options["initvals"]]
    assert len(set(starts)) == 3 and np.isin(starts, post.draws["tau"]).all()


def test_the_hand_off_refuses_another_models_fit(model, posterior):
    with pytest.raises(ValueError, match="must be a fit of from_pymc"):
        to_pymc(posterior, model=model)
