"""`from_bambi`."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytensor
import pytest

import anygauss as ag
from anygauss.interop import from_bambi, from_pymc

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RNG.uniform(10, 20, 60),  # Far from 0, so centring moves the intercept.
        "kind": RNG.choice(list("abc"), 60),
        "site": RNG.choice(list("pqrs"), 60),
    }
)
FRAME["y"] = RNG.normal(3 + 2 * FRAME.x + 4 * (FRAME.kind == "b"))


@pytest.fixture(autouse=True)
def interpreted():
    """Spare the models a compiler, which would take most of their time."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def test_the_mode_under_flat_priors_is_least_squares():
    flat = {"Intercept": bmb.Prior("Normal", mu=0, sigma=1e6), "sigma": 1.0}
    priors = flat | dict.fromkeys(["x", "kind"], flat["Intercept"])
    target, init = from_bambi(bmb.Model("y ~ x + kind", FRAME, priors=priors))
    position = ag.map_estimate(target, init).position
    design = np.c_[np.ones(60), FRAME.x, FRAME.kind == "b", FRAME.kind == "c"]
    found = np.hstack([position[name] for name in ("Intercept", "x", "kind")])
    np.testing.assert_allclose(found, np.linalg.lstsq(design, FRAME.y)[0], atol=1e-4)
    back = target.constrain(target.unconstrain(position))
    assert back["Intercept"] == pytest.approx(position["Intercept"])


def mixed():
    formula = bmb.Formula("y ~ x + kind + (kind | site)", "sigma ~ x")
    model = bmb.Model(formula, FRAME)
    model.set_alias({"mu": {"Intercept": "level", "x": "slope"}})
    return model


def categorical():
    return bmb.Model("kind ~ x + site", FRAME, family="categorical")


@pytest.mark.filterwarnings("ignore::anygauss.UnreliableWarning")
@pytest.mark.filterwarnings("ignore::anygauss.ConvergenceWarning")
@pytest.mark.parametrize("build", [mixed, categorical])
def test_bambi_reads_the_draws_as_its_own(build):
    model = build()
    few = {"draws": 20, "proposals": 100, "max_iterations": 15, "paths": 1}
    post = ag.pathfinder(*from_bambi(model), rng=0, **few)
    ours = post.to_arviz(log_likelihood=True)
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    shallow = {"max_treedepth": 1, "early_max_treedepth": 1}
    theirs = model.fit(2, tune=0, chains=1, nuts=shallow, **quiet)
    for group in ("posterior", "observed_data"):
        assert {k: v.dims for k, v in ours[group].data_vars.items()} == {
            k: v.dims for k, v in theirs[group].data_vars.items()
        }
    # Bambi works this out from its own predictions, and we from the sampled density.
    expected = model.compute_log_likelihood(post.to_arviz(), inplace=False)
    (name,) = expected.log_likelihood.data_vars
    np.testing.assert_allclose(ours.log_likelihood[name], expected.log_likelihood[name])


def test_the_route_through_pymc_is_refused():
    model = bmb.Model("y ~ x", FRAME)
    model.build()
    for given in (model, model.backend.model):
        with pytest.raises(TypeError, match=r"from_bambi\(model\)"):
            from_pymc(given)
    with pytest.raises(TypeError, match=r"must be a bambi\.Model"):
        from_bambi(model.backend.model)
