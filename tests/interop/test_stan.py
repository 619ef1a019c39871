"""`from_stan`, on real programs or on a stand-in: see `stan_stand_in`."""

import json
import pickle
import shutil
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import anygauss as ag
from anygauss.interop import _stan_rows, from_stan
from anygauss.interop._stan_names import columns_of, unconstrained_shapes
from tests.interop import stan_stand_in

Y, CENTRE = np.array([0.3, 1.9, -0.4, 1.2]), 10.0 * np.arange(6).reshape(2, 3)
DATA = {"N": 4, "y": Y, "centre": CENTRE}


@pytest.fixture(scope="module", autouse=True)
def bridgestan():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "bridgestan", stan_stand_in.module())
        yield sys.modules["bridgestan"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    source = Path(__file__).with_name("everything.stan")
    return Path(shutil.copy(source, tmp_path_factory.mktemp("stan")))


@pytest.fixture(scope="module")
def adapted(path):
    return from_stan(path, DATA)


@pytest.fixture(scope="module")
def post(adapted):
    return ag.fit(*adapted, rng=0)


def test_draws_have_stans_names_and_shapes(post):
    draws = post.draws
    assert {name: value.shape[1:] for name, value in draws.items()} == {
        **dict.fromkeys(["mu", "rate", "angle", "wait", "y_new"], ()),
        **{"grid": (2, 3), "table": (2, 3), "share": (3,), "log_lik": (4,)},
    }
    np.testing.assert_allclose(draws["grid"].mean(0), CENTRE, atol=0.2)
    np.testing.assert_allclose(draws["share"].mean(0), [0.2, 0.3, 0.5], atol=0.02)
    np.testing.assert_equal(draws["table"], draws["grid"])
    np.testing.assert_allclose(draws["wait"], 1 / draws["rate"])


def test_the_evidence_keeps_every_constant_and_one_turn_of_the_angle(post):
    exact = stats.multivariate_normal(cov=np.eye(4) + 1).logpdf(Y)
    assert post.log_evidence == pytest.approx(exact, abs=0.1)
    assert np.abs(post.draws["angle"]).max() <= np.pi
    resultant = np.cos(post.draws["angle"] - 3).mean()
    assert resultant == pytest.approx(special.i1(8) / special.i0(8), abs=0.02)


def test_generated_quantities_follow_the_seed(adapted, post):
    def noise(post):
        return post.draws["y_new"] - post.draws["mu"]

    assert stats.kstest(noise(post), "norm").pvalue > 0.001
    first, again, other = (noise(ag.fit(*adapted, draws=200, rng=s)) for s in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.3


def test_arviz_gets_the_data_and_log_lik(post):
    data = pickle.loads(pickle.dumps(post)).to_arviz(log_likelihood=True)
    np.testing.assert_equal(data.observed_data["y"].values, Y)
    expected = stats.norm.logpdf(Y, data.posterior["mu"].values[..., None])
    np.testing.assert_allclose(data.log_likelihood["log_lik"], expected)
    assert "log_lik" not in data.posterior


@pytest.mark.parametrize(("jacobian", "rate"), [(False, 1.0), (True, 1.5)])
def test_the_mode_is_in_the_programs_own_variables(adapted, jacobian, rate):
    mode = ag.map_estimate(*adapted, jacobian=jacobian)
    assert mode.position["rate"] == pytest.approx(rate, abs=1e-5)
    assert mode.unconstrained["rate"] == pytest.approx(np.log(rate), abs=1e-5)
    np.testing.assert_allclose(mode.position["grid"], CENTRE, atol=1e-5)


def test_draws_serve_as_starts(adapted, post):
    target, _ = adapted
    starts = post.inits(3, rng=0)
    back = target.constrain(target.unconstrain(starts))
    for name, value in back.items():
        np.testing.assert_allclose(value, starts[name])
    modes = ag.map_estimate(target, starts=starts)
    np.testing.assert_allclose(modes.position["mu"], [Y.sum() / 5] * 3, atol=1e-5)


def test_a_rejection_is_outside_the_support(adapted):
    target, init = adapted
    assert target.log_density(init | {"mu": 5.0}) == -np.inf
    with pytest.raises(ValueError, match=r"at the start, init.*mu is too large"):
        ag.fit(target, init | {"mu": 5.0})


@pytest.mark.parametrize(
    ("name", "value"), [("rate", -1.0), ("rate", 0.0), ("share", [0.5, 0.5, 0.5])]
)
def test_a_bad_start_is_named(adapted, name, value):
    target, init = adapted
    with pytest.raises(ValueError, match=rf"init\['{name}'\] must lie strictly inside"):
        ag.fit(target, init | {name: value})


def test_a_missing_value_is_named(path):
    with pytest.raises(ValueError, match="The data 'y' holds NaN"):
        from_stan(path, DATA | {"y": np.array([1, np.nan, 2, 3])})


@pytest.mark.filterwarnings("ignore:Loading a shared object")
def test_data_comes_in_any_form(adapted, path, bridgestan):
    target, init = adapted
    text = json.dumps({name: np.asarray(x).tolist() for name, x in DATA.items()})
    file = path.with_suffix(".json")
    file.write_text(text)
    model = bridgestan.StanModel(path, text)
    for given in [(str(path), text), (path, file), (model,)]:
        assert from_stan(*given)[0].log_density(init) == target.log_density(init)
    with pytest.raises(TypeError, match="already holds its data"):
        from_stan(model, DATA)
    with pytest.raises(TypeError, match="write the program to a"):
        from_stan("parameters { real x; }")


@pytest.mark.skipif(not stan_stand_in.IS_REAL, reason="needs Stan's compiler")
def test_an_edited_program_is_not_stale(tmp_path):
    path = tmp_path / "edited.stan"
    for mean in (1, 5):
        path.write_text(f"parameters {{ real x; }} model {{ x ~ normal({mean}, 1); }}")
        assert ag.map_estimate(*from_stan(path)).position["x"] == pytest.approx(mean)


@pytest.mark.parametrize(
    ("info", "seconds", "threads"),
    [("STAN_THREADS=true", 2e-3, 4), ("STAN_THREADS=false", 2e-3, 1)],
)
def test_costly_rows_use_all_cores_if_built_with_threads(
    info, seconds, threads, monkeypatch
):
    class Slow:
        def model_info(self):
            return info

        def log_density(self, row, **_):
            seen.add(threading.get_ident())
            time.sleep(seconds)
            if row[0] == 5:
                raise RuntimeError("rejected")
            return row[0]

    monkeypatch.setattr(_stan_rows, "_cores", lambda: 4)
    monkeypatch.setattr(_stan_rows.os, "getpid", lambda: -1)  # For a pool of that size.
    seen, rows, expected = set(), _stan_rows.StanRows(Slow()), np.arange(16.0)
    expected[5] = -np.inf
    for _ in range(2):  # The first call finds what a row costs.
        values = rows.values(np.arange(16.0)[:, None], True)
        np.testing.assert_equal(values, expected)
    assert len(seen) == threads


def test_complex_numbers_and_tuples_have_names_and_shapes():
    names = ["z.1.real", "z.1.imag", "t.1:1", "t.1:2.1", "t.2:1", "t.2:2.1", "s"]
    columns = {name: places.tolist() for name, places in columns_of(names).items()}
    assert columns == {"z": [[0, 1]], "t:1": [2, 4], "t:2": [[3], [5]], "s": 6}
    assert unconstrained_shapes(names) == {"z": (2,), "t": (4,), "s": ()}
