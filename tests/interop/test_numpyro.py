"""`from_numpyro`, and the hand-offs to NumPyro's and BlackJAX's NUTS."""

import copy

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.flatten_util import ravel_pytree
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.reparam import CircularReparam, LocScaleReparam
from scipy import stats

import anygauss as ag
from anygauss.interop import from_numpyro, to_blackjax, to_numpyro
from tests.interop import models
from tests.interop.models import AGREEMENT, GROUPS, error_between

GROUP, X, Y = models.regression()


def hierarchical(groups, group, x, y=None):
    tau = numpyro.sample("tau", dist.LogNormal(-1, 0.5))
    mu = numpyro.sample("mu", dist.Normal(0, 2))
    with numpyro.plate("groups", groups):
        z = numpyro.sample("z", dist.Normal())
        intercept = numpyro.deterministic("intercept", mu + tau * z)
    slope = numpyro.sample("slope", dist.Normal())
    sigma = numpyro.sample("sigma", dist.HalfNormal(2))
    share = numpyro.sample("share", dist.Dirichlet(jnp.ones(groups)))
    numpyro.sample("cut", dist.Uniform(0, tau))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("group", dist.Categorical(share), obs=group)
        numpyro.sample("y", dist.Normal(intercept[group] + slope * x, sigma), obs=y)


@pytest.fixture(scope="module")
def adapted():
    return from_numpyro(hierarchical, GROUPS, GROUP, X, y=Y)


@pytest.fixture(scope="module")
def post(adapted):
    return ag.fit(*adapted, rng=0)


@pytest.fixture(scope="module")
def reference():
    mcmc = MCMC(
        NUTS(hierarchical), num_warmup=500, num_samples=4000, progress_bar=False
    )
    mcmc.run(jax.random.key(0), GROUPS, GROUP, X, y=Y)
    return mcmc.get_samples()


def test_fit_agrees_with_nuts(post, reference):
    assert set(post.draws) == set(reference) == models.SITES | {"cut"}
    assert error_between(post.draws, reference) < AGREEMENT


def test_draws_are_constrained_and_consistent(post):
    draws = {name: np.asarray(value) for name, value in post.draws.items()}
    assert post.gaussian.mean["share"].shape == (GROUPS - 1,)
    np.testing.assert_allclose(draws["share"].sum(axis=1), 1)
    assert np.all(draws["cut"] < draws["tau"])
    expected = draws["mu"][:, None] + draws["tau"][:, None] * draws["z"]
    np.testing.assert_allclose(draws["intercept"], expected)


def test_new_data_compiles_nothing_and_is_not_stale(post, compilations):
    again = ag.fit(*from_numpyro(hierarchical, GROUPS, GROUP, X, y=Y + 0.5 * X), rng=0)
    assert not compilations
    shift = np.mean(again.draws["slope"]) - np.mean(post.draws["slope"])
    assert shift == pytest.approx(0.5, abs=0.02)


def test_a_support_follows_another_site():
    def nested():
        high = numpyro.sample("high", dist.Exponential())
        numpyro.sample("low", dist.Uniform(0, high))

    target, _ = from_numpyro(nested)
    theta = {"high": 1.5, "low": -0.7}
    value = jax.jit(target.unconstrained_log_density)(theta)
    assert value == pytest.approx(models.nested_log_density(1.5, -0.7))
    position = target.constrain(theta)
    assert position["low"] == pytest.approx(models.nested_low(1.5, -0.7))
    assert target.unconstrain(position)["low"] == pytest.approx(-0.7)
    with pytest.raises(ValueError, match=r"init\['low'\] must lie strictly inside"):
        ag.fit(target, {"high": 1.0, "low": 2.0})


def test_adapting_compiles_one_program(compilations):
    def model(y):
        scale = numpyro.sample("scale", dist.Gamma(2.7, 1.3))
        numpyro.sample("y", dist.Cauchy(0, scale), obs=y)

    target, init = from_numpyro(model, Y[:7])
    target._lower(init, "init", True, 0)
    assert len(compilations) == 1


def edits_its_arguments(data, x):
    x[0] = 0.0
    x *= 2
    group, _ = data.values()  # In the order given.
    b = numpyro.sample("b", dist.Normal(jnp.zeros(2)))
    numpyro.sample("y", dist.Normal(b[group] + x[0] + x[1] - 2), obs=data.pop("a"))


def counts_by(count):
    def model(data, x):
        b = numpyro.sample("b", dist.Normal(jnp.zeros(count(data["group"]))))
        numpyro.sample("y", dist.Normal(b[data["group"]]), obs=data["a"])

    return model


@pytest.mark.parametrize(
    "model",
    [
        counts_by(lambda g: len(set(g))),
        counts_by(lambda g: g.max() + 1),
        edits_its_arguments,
    ],
    ids=["set", "max", "edit"],
)
def test_a_model_may_read_and_edit_its_arguments(model):
    data, x = {"group": np.array([0, 1, 0]), "a": np.array([1.0, 4, 2])}, np.ones(2)
    mode = ag.map_estimate(*from_numpyro(model, data, x))
    assert mode.position["b"] == pytest.approx([1, 2], abs=1e-4)
    assert list(data) == ["group", "a"] and x.tolist() == [1, 1]


def test_the_start_has_a_gradient():
    def model():  # As a Gaussian process's spectrum does, this underflows near 1.
        length = numpyro.sample("length", dist.LogNormal())
        spectrum = jnp.sqrt(jnp.exp(-2000 * length**2))
        numpyro.sample("y", dist.Normal(spectrum), obs=0.0)

    assert 2000 * from_numpyro(model)[1]["length"] ** 2 < 745


def test_the_start_does_not_overflow_beside_unscaled_data():
    def model(income):
        rate = jnp.exp(numpyro.sample("b", dist.Normal(jnp.zeros(1))) * income)
        numpyro.sample("y", dist.Poisson(rate), obs=np.array([3, 3]))

    mode = ag.map_estimate(*from_numpyro(model, np.full(2, 4e4)))
    assert mode.position["b"] == pytest.approx([np.log(3) / 4e4], rel=1e-4)


def test_circular_reparam_gives_an_angle():
    @numpyro.handlers.reparam(config={"angle": CircularReparam()})
    def model():
        numpyro.sample("angle", dist.VonMises(3.0, 8.0))

    post = ag.fit(*from_numpyro(model), rng=0)
    assert post.log_evidence == pytest.approx(0, abs=0.05)


def conjugate(y):
    rate = numpyro.sample("rate", dist.Gamma(20.0, 2.0))
    numpyro.sample("y", dist.Poisson(rate), obs=y)


def test_fit_many_and_the_callers_jit_take_other_data():
    target, init = from_numpyro(conjugate, np.array([9, 12]))
    counts = np.array([[2, 3], [30, 40]])
    many = ag.fit_many(target, {"rate": 8.0}, (counts,), rng=0)
    exact = (20 + counts.sum(axis=1)) / 4
    np.testing.assert_allclose(many.draws["rate"].mean(axis=1), exact, rtol=0.03)
    with pytest.raises(ValueError, match="fit_many keeps no data"):
        many[0].to_arviz(log_likelihood=True)

    @jax.jit
    def mode(y, start):
        other = copy.copy(target)
        other.args = (y,)
        return ag.map_estimate(other, start).position["rate"]

    assert mode(counts[1], init) == pytest.approx(89 / 4)


def test_the_log_likelihood_is_of_the_data_that_was_fitted():
    y = np.array([9.0, 12.0])
    post = ag.laplace(*from_numpyro(lambda: conjugate(y)), rng=0)
    y += 5
    data = post.to_arviz(log_likelihood=True)
    expected = stats.poisson.logpmf([9, 12], data.posterior["rate"].values[..., None])
    np.testing.assert_allclose(data.log_likelihood["y"], expected)


def test_predictive_takes_the_draws(post):
    group, x = np.array([0, 5]), np.array([-20.0, 20.0])
    new = jax.jit(
        lambda key: Predictive(hierarchical, post.draws)(key, GROUPS, group, x)["y"]
    )(jax.random.key(0))
    draws = jax.device_get(post.draws)
    mean = draws["intercept"][:, group] + draws["slope"][:, None] * x
    assert stats.kstest(np.ravel((new - mean).T / draws["sigma"]), "norm").pvalue > 1e-3


def test_an_argument_that_is_read_in_python_is_compiled_in():
    def model(group, y):
        with numpyro.plate("groups", len(np.unique(group))):
            mean = numpyro.sample("mean", dist.Normal())
        numpyro.sample("y", dist.Normal(mean[group]), obs=y)

    target, init = from_numpyro(model, GROUP, Y)
    assert len(target.args) == 1 and target.args[0] is Y
    mean = np.asarray(init["mean"])
    expected = stats.norm.logpdf(np.r_[mean, Y - mean[GROUP]]).sum()
    assert jax.jit(target.unconstrained_log_density)(init) == pytest.approx(expected)


def test_data_that_the_model_closes_over_is_not_stale():
    y = np.zeros(3)

    def model():
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=y)

    from_numpyro(model)
    y[0] = np.nan
    with pytest.raises(ValueError, match="'y' is not finite"):
        from_numpyro(model)


def test_scan_reparam_and_params():
    def walk():
        drift = numpyro.param("drift", 0.5)
        with numpyro.handlers.reparam(config={"first": LocScaleReparam(0)}):
            first = numpyro.sample("first", dist.Normal(3.0, 2.0))

        def step(x, _):
            x = numpyro.sample("x", dist.Normal(x + drift))
            return x, x

        scan(step, first, None, length=4)

    target, init = from_numpyro(walk)
    assert set(init) == {"first_decentered", "x"}
    z, x = np.asarray(init["first_decentered"]), np.asarray(init["x"])
    steps = np.diff(np.r_[3 + 2 * z, x]) - 0.5
    expected = stats.norm.logpdf(np.r_[z, steps]).sum()
    assert jax.jit(target.log_density)(init) == pytest.approx(expected)
    assert jax.jit(target.postprocess)(init)["first"] == pytest.approx(3 + 2 * z)


def test_the_start_is_inside_a_support_that_excludes_zero():
    def model():
        high = numpyro.sample("high", dist.HalfNormal(5))
        numpyro.sample(
            "y", dist.Uniform(0, high, validate_args=True), obs=jnp.array(4.0)
        )

    assert from_numpyro(model)[1]["high"] > 4


def discrete():
    if numpyro.sample("switch", dist.Bernoulli(0.5)):
        numpyro.sample("x", dist.Normal())


def subsampled():
    mu = numpyro.sample("mu", dist.Normal())
    with numpyro.plate("rows", len(Y), subsample_size=5):
        numpyro.sample("y", dist.Normal(mu), obs=numpyro.subsample(jnp.array(Y), 0))


def point_mass():
    with numpyro.plate("rows", 3):
        numpyro.sample("copy", dist.Delta(1.0))


def partly_observed():
    with numpyro.plate("rows", len(Y)):
        numpyro.sample("y", dist.Normal(), obs=Y, obs_mask=Y > 0)


def observed_only():
    numpyro.sample("y", dist.Normal(), obs=1.0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (discrete, "'switch' is discrete"),
        (subsampled, "'rows' is subsampled"),
        (point_mass, "'copy' has a Delta"),
        (partly_observed, "'y' has an obs_mask"),
        (observed_only, "no latent"),
    ],
)
def test_refusals_name_the_site(model, message):
    with pytest.raises(ValueError, match=message):
        from_numpyro(model)


def test_hand_off_to_numpyro(post, reference):
    starts, options = to_numpyro(post, chains=1, rng=0)
    kernel = NUTS(hierarchical, **options)
    mcmc = MCMC(kernel, num_warmup=100, num_samples=1000, progress_bar=False)
    data = GROUPS, GROUP, X, Y
    mcmc.run(jax.random.key(0), *data, init_params=starts, extra_fields=["num_steps"])
    assert np.mean(mcmc.get_extra_fields()["num_steps"]) < 16
    assert error_between(mcmc.get_samples(), reference) < AGREEMENT


def test_hand_off_to_blackjax(adapted, post, reference):
    target, _ = adapted
    starts, matrix = to_blackjax(post, chains=4, rng=0)
    nuts = blackjax.nuts(target.unconstrained_log_density, 0.4, matrix)

    def chain(start, keys):
        def step(state, key):
            state, info = nuts.step(key, state)
            return state, (state.position, info)

        return jax.lax.scan(step, nuts.init(start), keys)[1]

    keys = jax.random.split(jax.random.key(0), (4, 300))
    theta, info = jax.jit(jax.vmap(chain))(starts, keys)
    draws = target.constrain(theta)
    assert np.mean(info.acceptance_rate) > 0.7  # With no warm-up at all.
    merged = {name: np.concatenate(np.asarray(x)) for name, x in draws.items()}
    assert error_between(merged, {k: reference[k] for k in merged}) < AGREEMENT


def test_a_diagonal_matrix_is_in_the_order_of_ravel_pytree(post):
    starts, options = to_numpyro(post, chains=3, dense=False, rng=0)
    assert starts["share"].shape == (3, GROUPS - 1)
    assert not options["dense_mass"]
    expected = ravel_pytree(post.gaussian.variance)[0]
    np.testing.assert_allclose(options["inverse_mass_matrix"], expected)
    np.testing.assert_allclose(np.diag(to_blackjax(post, dense=True)[1]), expected)


def test_the_hand_off_puts_an_angle_in_numpyros_coordinates():
    adapted = from_numpyro(lambda: numpyro.sample("a", dist.VonMises(2.0, 100.0)))
    post = ag.laplace(*adapted, rng=0)
    starts, options = to_numpyro(post, chains=100, rng=0)
    angles = dist.biject_to(dist.constraints.circular)(starts["a"])
    assert np.abs(angles - 2).max() < 0.6
    slope = 1 / (np.pi + 2) + 1 / (np.pi - 2)
    assert options["inverse_mass_matrix"] == pytest.approx([slope**2 / 100], rel=0.1)


def test_a_hand_off_needs_a_fit_on_jax(posterior):
    with pytest.raises(TypeError, match="a fit on jax, but it was made on numpy"):
        to_blackjax(posterior)
    with pytest.raises(TypeError, match="must be an Approximation"):
        to_numpyro(posterior.gaussian)
