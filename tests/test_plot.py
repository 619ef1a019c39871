"""`plot()`."""

import numpy as np
import pytest

import anygauss as ag
from tests.support import (
    NUMPY,
    TORCH,
    each_approximation,
    may_be_unreliable,
    three_normals,
)

pytestmark = may_be_unreliable


@pytest.fixture(autouse=True)
def pyplot():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


def titles(figure):
    figure.canvas.draw()
    return [axes.get_title() for axes in figure.axes]


@each_approximation
def test_it_shows_the_bounds_the_tail_and_the_margins(method):
    result = method(three_normals(TORCH), TORCH.array([0, 0, 0]))
    figure = result.plot()
    _, tail, *margins = titles(figure)
    assert f"{result.pareto_k:.2f}" in tail
    assert margins == result.summary().names
    assert figure.axes[0].get_ylabel() == "ELBO"
    assert any(np.isfinite(line.get_ydata()).any() for line in figure.axes[0].lines)
    assert sum(bar.get_height() for bar in figure.axes[2].patches) == len(result.draws)


def test_every_leaf_is_seen_whatever_its_size_name_or_values():
    def awkward(x, *_):
        return {
            "a long vector": np.repeat(x, 100, axis=-1),
            "cost in $ or $^": x[:, 0],
            "constant": np.full(len(x), 1e20),
            "flag": x[:, 0] > 1,
            "narrow": 1 + 1e-16 * x[:, 0],
            "undefined": np.full(len(x), np.nan),
        }

    result = ag.laplace(three_normals(NUMPY, postprocess=awkward), np.zeros(3), rng=0)
    margins = titles(result.plot())[2:]
    assert len(margins) <= 16
    assert {title.partition("[")[0] for title in margins} == set(result.draws)


def test_a_failed_path_is_left_out():
    result = ag.pathfinder(
        lambda x: max(-x * x / 2, -50), starts=[1, 20], draws=30, rng=0
    )
    assert result.paths.elbo[1] == -np.inf
    assert titles(result.plot())[2:] == ["x"]
