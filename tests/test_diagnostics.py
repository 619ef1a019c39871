"""R-hat, ESS and standard errors are ArviZ's, and are true of the draws that are returned."""

import arviz
import numpy as np
import pytest

import anygauss as ag
from anygauss._chains.diagnostics import diagnose
from tests.posteriors import Hierarchy
from tests.support import assert_close, may_be_unreliable


def by_arviz(data):
    found = (
        arviz.rhat(data),
        arviz.ess(data, method="bulk"),
        arviz.ess(data, method="tail"),
        arviz.mcse(data),
    )
    return [np.asarray(figure["x"]) for figure in found]


@pytest.mark.parametrize("draws", [20, 101, 400])
def test_against_arviz(draws):
    random = np.random.default_rng(draws)
    x, memory = random.normal(size=(4, draws, 5)), np.array([-0.5, 0, 0.6, 0.97, 0])
    for i in range(1, draws):
        x[:, i] += memory * x[:, i - 1]
    x[:, 1::2, 4] = x[:, :-1:2, 4][:, : draws // 2]  # Rejections make ties.
    x[0, :, 2] += 1
    assert_close(list(diagnose(x)), by_arviz(arviz.convert_to_dataset(x)), rtol=1e-9)


@pytest.fixture(scope="module")
def by_chains():
    model = Hierarchy(8)
    return ag.fit(model.target, model.init, rng=0)


def test_chains_stay_chains(by_chains):
    data, summary = by_chains.to_arviz(), by_chains.summary()
    assert (
        data.sample_stats["diverging"].shape
        == data.posterior["x"].shape[:2]
        == (8, 125)
    )
    ours = [summary.r_hat, summary.ess_bulk, summary.ess_tail, summary.mcse_mean]
    assert_close(ours, by_arviz(data), rtol=1e-9)
    assert by_chains.ess == pytest.approx(
        min(summary.ess_bulk.min(), summary.ess_tail.min())
    )
    assert by_chains.weighted.summary().verdict == by_chains.verdict


def test_the_table_goes_to_pandas(by_chains):
    table = by_chains.summary().to_pandas()
    assert table.loc["x[3]"].to_dict() == by_chains.summary()["x[3]"]
    with pytest.raises(TypeError, match="to_pandas"):
        list(by_chains.summary())


@may_be_unreliable
def test_repeated_draws_lower_arvizs_ess():
    narrow = ag.Target(lambda x: -np.logaddexp(x, -x).sum(-1), batched=True)
    post = ag.laplace(narrow, np.zeros(8), rng=0)
    counts = np.unique(post.draws[:, 0], return_counts=True)[1]
    effective = 1000**2 / (counts**2).sum()
    assert effective < 500
    assert np.median(arviz.ess(post.to_arviz())["x"]) == pytest.approx(
        effective, rel=0.4
    )


@pytest.mark.parametrize("kind", ["overview", "pairs"])
def test_the_plots_of_chains(by_chains, kind):
    figure = by_chains.plot(kind)
    assert len(figure.get_axes()) == {"overview": 2 + 9, "pairs": 21}[kind]
    figure.canvas.draw()


def test_a_corner_plot_takes_names(by_chains):
    figure = by_chains.plot("pairs", ["x[0]", "x[2]"])
    assert [axes.get_xlabel() for axes in figure.get_axes()[1:]] == ["x[0]", "x[2]"]
    with pytest.raises(ValueError, match="tau"):
        by_chains.plot("pairs", "tau")
