"""`summary()`, as numbers, as text and as HTML."""

from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import stats

import anygauss as ag
from tests.support import MEAN, assert_close, three_normals


def summary_of(draws):
    """Summarise 1000 equally weighted draws."""
    return ag.Weighted(draws, np.zeros(1000)).summary()


NORMALS = stats.norm.ppf((np.arange(1000) + 0.5) / 1000)


def test_it_has_the_statistics_of_the_draws(posterior):
    summary = posterior.summary()
    columns = np.column_stack([posterior.draws["beta"], posterior.draws["sigma"]])
    assert summary.names == ["beta[0]", "beta[1]", "sigma"]
    assert_close((summary.mean, summary.sd), (columns.mean(0), columns.std(0, ddof=1)))
    for level, quantiles in summary.quantiles.items():
        assert_close(quantiles, np.quantile(columns, level, axis=0))
    assert summary["sigma"]["mean"] == summary.mean[2]
    assert (summary.pareto_k, summary.ess) == (posterior.pareto_k, posterior.ess)


def test_weighted_draws_are_summarised_under_their_weights(library):
    wide = ag.Gaussian.diagonal(library.array(MEAN + 0.5), 2.0)
    summary = ag.importance(three_normals(library), wide, 20_000, rng=0).summary()
    sd = np.sqrt([1, 2, 0.5])
    assert_close((summary.mean, summary.sd), (MEAN, sd), 0.15)
    assert_close(summary.quantiles[0.95], stats.norm.ppf(0.95, MEAN, sd), 0.3)


def test_elements_are_named_by_their_path_and_index():
    draws = {"b": {"w": np.zeros((1000, 1, 2))}, "a": (NORMALS, NORMALS)}
    assert summary_of(draws).names == ["a.0", "a.1", "b.w[0,0]", "b.w[0,1]"]


def test_names_that_flatten_alike_stay_apart():
    summary = summary_of({"a.b": NORMALS, "a": {"b": NORMALS + 1}})
    assert len(set(summary.names)) == 2


def test_a_result_prints_as_a_table_and_a_verdict(posterior):
    header, *rows, _, verdict = str(posterior).splitlines()
    assert header.split() == ["mean", "sd", "5%", "50%", "95%"]
    assert [row.split()[0] for row in rows] == posterior.summary().names
    assert {len(row) for row in rows} == {len(header)}
    assert verdict.startswith("Reliable")
    assert f"{posterior.pareto_k:.2f}" in verdict


@pytest.mark.parametrize("sd", [1e-12, 1e-5, 1, 1e6, 1e12])
@pytest.mark.parametrize("sds_from_zero", [0, -1e6])
def test_the_printed_digits_resolve_the_sd(sd, sds_from_zero):
    summary = summary_of({"x": sd * (NORMALS + sds_from_zero + 1 / 3)})
    printed = [float(cell) for cell in str(summary).splitlines()[1].split()[1:]]
    assert_close(printed, list(summary["x"].values())[:5], sd / 100)


def test_a_long_vector_does_not_hide_the_scalars():
    text = str(summary_of({"effects": np.zeros((1000, 500)), "tau": NORMALS}))
    assert len(text.splitlines()) < 80
    assert "tau" in text


def test_very_many_leaves_print_as_a_short_table():
    text = str(summary_of({f"leaf{index}": NORMALS for index in range(1000)}))
    assert len(text.splitlines()) < 150


def test_constant_boolean_and_infinite_quantities_print():
    draws = {
        "c": np.ones(1000),
        "p": NORMALS > 0,
        "r": np.where(NORMALS > 3, np.inf, 1),
    }
    summary = summary_of(draws)
    assert_close(summary.mean, np.array([1, 0.5, np.inf]))
    assert len(str(summary).splitlines()) == 6


class Markup(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_html_has_the_cells_of_the_text(posterior):
    markup = Markup(posterior._repr_html_())
    assert "table" in markup.tags
    assert " ".join(markup.texts).split() == str(posterior).split()


def test_a_users_text_stays_text_in_the_html():
    name = "<b>dose</b> &amp; <i>age"
    markup = Markup(summary_of({name: NORMALS})._repr_html_())
    assert name in markup.texts
    assert markup.tags.isdisjoint({"b", "i"})


def test_an_unreliable_result_says_so_and_warns_at_the_callers_line():
    target = ag.Target(lambda x: -np.log1p(x**2).sum(-1), batched=True)
    with pytest.warns(ag.UnreliableWarning, match="fit") as caught:
        result = ag.laplace(target, np.ones(30), rng=0)
    assert caught[0].filename == __file__
    assert result.reliable is False
    assert str(result).endswith(str(caught[0].message))


@pytest.mark.parametrize("name", ["summary", "to_arviz", "plot"])
def test_without_draws_it_prints_but_has_nothing_to_summarise(target, name):
    result = ag.fit(target, np.zeros(3), draws=0, rng=0)
    assert (result.draws, result.weighted, result.reliable) == (None, None, None)
    assert "fit" in repr(result)
    with pytest.raises(ValueError, match="draws=0"):
        getattr(result, name)()
