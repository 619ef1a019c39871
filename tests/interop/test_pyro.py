"""`from_pyro`."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive
from pyro.infer.reparam import LocScaleReparam
from pyro.nn import PyroModule, PyroSample
from scipy import stats

import anygauss as ag
from anygauss.interop import from_pyro
from tests.interop import models
from tests.interop.models import AGREEMENT, GROUPS, error_between

GROUP, X, Y = map(torch.tensor, models.regression())
ZERO, ONE = torch.tensor([0.0, 1.0], dtype=torch.float64)


def hierarchical(group, x, y=None):
    tau = pyro.sample("tau", dist.LogNormal(-ONE, 0.5))
    mu = pyro.sample("mu", dist.Normal(ZERO, 2))
    with pyro.plate("groups", GROUPS):
        z = pyro.sample("z", dist.Normal(ZERO, 1))
    intercept = pyro.deterministic("intercept", mu + tau * z)
    slope = pyro.sample("slope", dist.Normal(ZERO, 1))
    sigma = pyro.sample("sigma", dist.HalfNormal(2 * ONE))
    share = pyro.sample("share", dist.Dirichlet(ONE.expand(GROUPS)))
    with pyro.plate("rows", len(x)):
        pyro.sample("group", dist.Categorical(share), obs=group)
        pyro.sample("y", dist.Normal(intercept[group] + slope * x, sigma), obs=y)


@pytest.fixture(autouse=True)
def empty_param_store():
    with pyro.get_param_store().scope():
        yield


@pytest.fixture(scope="module")
def post():
    return ag.fit(*from_pyro(hierarchical, GROUP, X, y=Y), rng=0)


def test_the_density_is_pyros_own(post):
    assert set(post.draws) == models.SITES
    target, init = from_pyro(hierarchical, GROUP, X, y=Y)
    for index in range(3):
        position = {name: post.draws[name][index] for name in init}
        trace = poutine.trace(poutine.condition(hierarchical, position))
        expected = trace.get_trace(GROUP, X, y=Y).log_prob_sum().item()
        assert target.log_density(position, *target.args) == pytest.approx(expected)


def test_draws_are_constrained_and_consistent(post):
    draws = post.draws
    assert post.gaussian.mean["share"].shape == (GROUPS - 1,)
    np.testing.assert_allclose(draws["share"].sum(dim=1), 1)
    expected = draws["mu"][:, None] + draws["tau"][:, None] * draws["z"]
    np.testing.assert_allclose(draws["intercept"], expected)


def test_the_density_can_be_vectorised():
    target, init = from_pyro(hierarchical, GROUP, X, y=Y)
    theta = target.unconstrain(init)
    rows = {name: torch.stack([leaf, leaf + 1]) for name, leaf in theta.items()}
    values = torch.vmap(target.unconstrained_log_density)(rows)
    assert values[0] == pytest.approx(target.unconstrained_log_density(theta))


def test_a_support_follows_another_site():
    def nested():
        pyro.sample("low", dist.Uniform(0, pyro.sample("high", dist.Exponential(ONE))))

    target, init = from_pyro(nested)
    value = target.unconstrained_log_density({"high": 1.5 * ONE, "low": -0.7 * ONE})
    assert value == pytest.approx(models.nested_log_density(1.5, -0.7))

    rng = np.random.default_rng(0)
    high = rng.exponential(size=20_000)
    exact = {"high": high, "low": rng.uniform(0, high)}
    assert error_between(ag.fit(target, init, rng=0).draws, exact) < AGREEMENT


def test_scale_mask_factor_condition_and_reparam():
    def model():
        x = pyro.sample("x", dist.Normal(3 * ONE, 2))
        pyro.factor("penalty", -(x**4))
        with (
            poutine.scale(scale=0.5),
            poutine.mask(mask=Y > 0),
            pyro.plate("n", len(Y)),
        ):
            pyro.sample("y", dist.Normal(x, 1))

    wrapped = poutine.reparam(
        poutine.condition(model, {"y": Y}), {"x": LocScaleReparam(0.0)}
    )
    target, init = from_pyro(wrapped)
    z = init["x_decentered"].item()
    x, likelihood = 3 + 2 * z, stats.norm.logpdf(Y[Y > 0], 3 + 2 * z).sum()
    expected = stats.norm.logpdf(z) - x**4 + likelihood / 2
    assert target.log_density(init) == pytest.approx(expected)
    assert target.postprocess(init)["x"] == pytest.approx(x)


def test_the_param_store_and_random_state_are_left_alone():
    layer = PyroModule[torch.nn.Linear](1, 1)
    layer.weight = PyroSample(dist.Normal(0.0, 1.0).expand([1, 1]).to_event(2))
    trained = pyro.param("trained", torch.tensor(3.0))

    def model():
        offset = 1e-6 * pyro.param("new", torch.randn(())) + pyro.param("trained")
        mean = layer(torch.ones(1))[0] - layer.bias[0]
        pyro.sample("y", dist.Normal(mean, 1), obs=offset)

    before = torch.get_rng_state()
    target, init = from_pyro(model)
    post = ag.laplace(target, init, draws=100, rng=0)
    assert post.gaussian.mean["weight"].item() == pytest.approx(1.5, abs=1e-2)
    assert post.draws["weight"].dtype == torch.float32
    assert torch.equal(torch.get_rng_state(), before)
    assert list(pyro.get_param_store().keys()) == ["trained"]
    assert pyro.param("trained") is trained and trained.grad is None

    pyro.get_param_store()["trained"] = torch.tensor(-2.0)
    mode = ag.map_estimate(target, init)
    assert mode.unconstrained["weight"].item() == pytest.approx(-1, abs=1e-2)


def test_threads_fit_apart_and_leave_validation_on():
    def model(y):
        with pytest.raises(ValueError):
            torch.distributions.Normal(0.0, -1.0)
        time.sleep(1e-4)  # Lets another thread in.
        pyro.sample("y", dist.Normal(pyro.sample("mu", dist.Normal(ZERO, 1)), 1), obs=y)

    def mean(y):
        post = ag.laplace(*from_pyro(model, y * ONE), draws=100, rng=0)
        return post.gaussian.mean["mu"].item()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(mean, [2, 4, 6])) == pytest.approx([1, 2, 3])


def test_a_site_may_be_valid_only_away_from_zero():
    def model():  # A scale that nothing keeps positive.
        scale = pyro.sample("scale", dist.Normal(10 * ONE, 1)) - 1
        pyro.sample("y", dist.Normal(0, scale), obs=ONE)

    target, init = from_pyro(model)
    assert init["scale"] > 1
    assert target.log_density({"scale": 0.5}) == -np.inf
    post = ag.laplace(target, init, rng=0)
    assert post.draws["scale"].mean() == pytest.approx(9.89, abs=0.1)


def test_noise_in_a_deterministic_site_differs_from_draw_to_draw():
    def model():
        pyro.deterministic(
            "new", pyro.sample("mu", dist.Normal(ZERO, 1)) + torch.randn(())
        )

    draws = ag.laplace(*from_pyro(model), draws=100, proposals=1000, rng=0).draws
    assert (draws["new"] - draws["mu"]).std() == pytest.approx(1, abs=0.25)


def test_data_may_cut_off_part_of_a_prior():
    def model():
        high = pyro.sample("high", dist.LogNormal(ZERO, 1))
        pyro.sample("y", dist.Uniform(0, high), obs=0.05 * ONE)

    post = ag.fit(*from_pyro(model), rng=0)
    exact = 0.5 + stats.norm.logsf(np.log(0.05), -1)
    assert post.log_evidence == pytest.approx(exact, abs=0.03)


def test_the_log_likelihood_refuses_data_that_has_changed():
    def model(y):
        pyro.sample("y", dist.Normal(pyro.sample("mu", dist.Normal(ZERO, 1)), 1), obs=y)

    y = ONE.clone()
    post = ag.laplace(*from_pyro(model, y), rng=0)
    y += 1
    assert post.to_arviz().observed_data["y"] == 1
    with pytest.raises(ValueError, match="'y' have changed since the fit"):
        post.to_arviz(log_likelihood=True)


def test_predictive_takes_the_latent_sites(post):
    group, x = torch.tensor([0, 5]), torch.tensor([-20.0, 20.0])
    draws = {k: v[:200] for k, v in post.draws.items() if k != "intercept"}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        new = Predictive(hierarchical, draws)(group, x)["y"]
    mean = post.draws["intercept"][:200, group] + draws["slope"][:, None] * x
    assert stats.kstest(((new - mean).T / draws["sigma"]).ravel(), "norm").pvalue > 1e-3


def test_the_start_is_inside_a_support_that_excludes_zero():
    def model():
        high = pyro.sample("high", dist.HalfNormal(5.0))
        pyro.sample("y", dist.Uniform(0, high), obs=torch.tensor(4.0))

    assert from_pyro(model)[1]["high"] > 4


@pytest.mark.parametrize("there_at_first", [False, True])
def test_a_site_that_comes_and_goes_is_named(there_at_first):
    def model():
        if (pyro.sample("x", dist.Normal(ZERO, 1)) < 0.5) == there_at_first:
            pyro.sample("extra", dist.Normal(ZERO, 1))

    with pytest.raises(ag.AnyGaussError, match="'extra'"):
        ag.fit(*from_pyro(model), rng=0)


def discrete():
    pyro.sample("switch", dist.Bernoulli(0.5))


def subsampled():
    mu = pyro.sample("mu", dist.Normal(ZERO, 1))
    with pyro.plate("rows", len(Y), subsample_size=5) as rows:
        pyro.sample("y", dist.Normal(mu, 1), obs=Y[rows])


def dropout():
    mean = torch.dropout(pyro.sample("mu", dist.Normal(ZERO, 1)) * X, 0.5, train=True)
    pyro.sample("y", dist.Normal(mean, 1).to_event(1), obs=Y)


def point_mass():
    pyro.sample("copy", dist.Delta(ONE))


def spherical():
    pyro.sample("direction", dist.ProjectedNormal(torch.ones(3)))


def partly_observed():
    with pyro.plate("rows", len(Y)):
        pyro.sample("y", dist.Normal(ZERO, 1), obs=Y, obs_mask=Y > 0)


def impossible():
    pyro.sample("y", dist.Exponential(pyro.sample("a", dist.HalfNormal(ONE))), obs=-ONE)


def repeated():
    for _ in range(2):
        pyro.sample("x", dist.Normal(ZERO, 1))


def observed_only():
    pyro.sample("y", dist.Normal(ZERO, 1), obs=ONE)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (discrete, "'switch' is discrete"),
        (subsampled, "'rows' is subsampled"),
        (dropout, "density of 'y' is random"),
        (point_mass, "'copy' has a Delta"),
        (spherical, "'direction'.* has no unconstrained"),
        (partly_observed, "'y' has an obs_mask"),
        (impossible, "at the site 'y'"),
        (repeated, "two sites named 'x'"),
        (observed_only, "no latent"),
    ],
)
def test_refusals_name_the_site(model, message):
    with pytest.raises(ValueError, match=message):
        from_pyro(model)
