"""What NumPyro's, PyMC's and Pyro's adapters all promise, on one model in each.

Its parts are independent: rate ~ Gamma(3, 2); an angle ~ von Mises, whose bulk lies
across the cut at ±π; share ~ Dirichlet; and mu ~ N(0, 1), with y ~ N(mu, noise).
"""

import pickle
from functools import cache

import arviz as az
import numpy as np
import numpyro
import pymc as pm
import pyro
import pyro.distributions
import pytensor
import pytest
import torch
from scipy import special, stats

import anygauss as ag

Y, WEIGHTS = np.array([0.3, 1.9, -0.4, 1.2, 0.8, 0.1]), np.array([4.0, 6.0, 10.0])


def in_numpyro(y):
    def model(y):
        dist = numpyro.distributions
        rate = numpyro.sample("rate", dist.Gamma(3.0, 2.0))
        numpyro.deterministic("wait", 1 / rate)
        numpyro.sample("angle", dist.VonMises(3.0, 8.0))
        numpyro.sample("share", dist.Dirichlet(WEIGHTS))
        mu = numpyro.sample("mu", dist.Normal())
        numpyro.factor("nothing", 0.0)
        numpyro.sample("visits", dist.Normal(mu), obs=y)

    return ag.interop.from_numpyro(model, y)


def in_pyro(y):
    def model(y):
        dist, one = pyro.distributions, y.new_ones(())
        rate = pyro.sample("rate", dist.Gamma(3 * one, 2))
        pyro.deterministic("wait", 1 / rate)
        pyro.sample("angle", dist.VonMises(3 * one, 8))
        pyro.sample("share", dist.Dirichlet(torch.tensor(WEIGHTS)))
        mu = pyro.sample("mu", dist.Normal(0, one))
        pyro.factor("nothing", 0 * one)
        with pyro.plate("rows", len(y)):
            pyro.sample("visits", dist.Normal(mu, 1), obs=y)

    return ag.interop.from_pyro(model, torch.tensor(y))


def in_pymc(y):
    with pm.Model() as model:
        pm.Deterministic("wait", 1 / pm.Gamma("rate", 3, 2))
        pm.VonMises("angle", 3, 8)
        pm.Dirichlet("share", WEIGHTS)
        pm.Normal("visits", pm.Normal("mu"), shape=len(y))
    return ag.interop.from_pymc(pm.observe(model, {"visits": y}))


@pytest.fixture(autouse=True)
def interpreted():
    """Spare PyMC's model a compiler, which would take most of its time."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.fixture(params=[in_numpyro, in_pymc, in_pyro])
def adapt(request):
    return request.param


@cache
def adapted(adapt):
    return adapt(Y)


@cache
def fitted(adapt):
    return ag.fit(*adapted(adapt), rng=0)


def test_an_angle_is_one_mode_with_the_evidence_of_one_turn(adapt):
    post, exact = fitted(adapt), stats.multivariate_normal(cov=np.eye(6) + 1).logpdf(Y)
    assert float(post.log_evidence) == pytest.approx(exact, abs=0.1)
    angle = np.asarray(post.draws["angle"])
    assert np.abs(angle).max() <= np.pi
    resultant = special.i1(8) / special.i0(8)
    assert np.cos(angle - 3).mean() == pytest.approx(resultant, abs=0.02)


@pytest.mark.parametrize(("jacobian", "rate"), [(False, 1.0), (True, 1.5)])
def test_the_mode_is_in_the_models_own_variables(adapt, jacobian, rate):
    target, init = adapted(adapt)
    mode = ag.map_estimate(target, init, jacobian=jacobian)
    assert set(mode.position) == set(init) == {"rate", "angle", "share", "mu"}
    assert mode.position["rate"] == pytest.approx(rate, abs=1e-5)
    assert mode.position["angle"] == pytest.approx(3, abs=1e-5)
    share = WEIGHTS - (not jacobian)
    np.testing.assert_allclose(mode.position["share"], share / share.sum(), atol=1e-5)
    again = target.constrain(mode.unconstrained)
    assert again["rate"] == pytest.approx(rate, abs=1e-5)


def test_the_targets_density_is_the_models(adapt):
    target, _ = adapted(adapt)
    position = {"rate": 0.7, "angle": -3.0, "share": [0.2, 0.3, 0.5], "mu": 0.4}
    expected = (
        stats.gamma.logpdf(0.7, 3, scale=0.5)
        + stats.vonmises.logpdf(-3, 8, 3)
        + stats.dirichlet.logpdf(position["share"], WEIGHTS)
        + stats.norm.logpdf(np.r_[0, Y], 0.4).sum()
    )
    assert target.log_density(position, *target.args) == pytest.approx(expected)
    assert target.postprocess(position, *target.args)["wait"] == pytest.approx(1 / 0.7)


def test_draws_serve_as_starts(adapt):
    modes = ag.map_estimate(adapted(adapt)[0], starts=fitted(adapt).inits(2, rng=0))
    np.testing.assert_allclose(modes.position["rate"], [1, 1], atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rate": -1.0}, r"init\['rate'\] must lie strictly inside"),
        ({"share": [0.5, 0.4, 0.3]}, r"init\['share'\] must lie strictly inside"),
        ({"share": [0.5, 0.5]}, r"init\['share'\] must have shape \(3,\)"),
        ({"sigma": 1.0}, r"init\['sigma'\] is not one of the model's own"),
        ({"mu": None}, "init has no value for 'mu'"),
        ({"mu": 1e200}, "density of 'mu', 'visits' is not finite at the start, init"),
    ],
)
def test_a_bad_start_is_blamed_on_its_variable(adapt, change, message):
    target, init = adapted(adapt)
    start = {name: x for name, x in (init | change).items() if x is not None}
    with pytest.raises(ValueError, match=message):
        ag.fit(target, start)


@pytest.mark.filterwarnings("ignore:Out-of-support values")
def test_a_missing_value_is_blamed_on_its_variable(adapt):
    with pytest.raises(ValueError, match=r"holds NaN") as error:
        adapt(np.where(Y < 0, np.nan, Y))
    assert "'visits'" in str(error.value)


def test_loo_is_that_of_the_closed_form(adapt):
    data = fitted(adapt).to_arviz(log_likelihood=True)
    assert list(data.observed_data.data_vars) == ["visits"]
    np.testing.assert_equal(data.observed_data["visits"].values, Y)
    pointwise = stats.norm.logpdf(Y, data.posterior["mu"].values[..., None])
    np.testing.assert_allclose(data.log_likelihood["visits"], pointwise)
    exact = stats.norm.logpdf(Y, (Y.sum() - Y) / 6, np.sqrt(1 + 1 / 6)).sum()
    loo = az.loo(data)
    elpd = loo.elpd_loo if az.__version__.startswith("0.") else loo.elpd
    assert elpd == pytest.approx(exact, abs=0.15)
    assert float(az.summary(data, var_names="mu")["r_hat"].iloc[0]) < 1.02


def test_a_pickled_result_keeps_its_data(adapt):
    copy = pickle.loads(pickle.dumps(fitted(adapt)))
    np.testing.assert_equal(copy.to_arviz().observed_data["visits"].values, Y)
    with pytest.raises(ValueError, match="not pickled with a result"):
        copy.to_arviz(log_likelihood=True)
