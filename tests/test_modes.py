"""Several modes: finding them, and keeping their masses."""

import numpy as np
import pytest

import anygauss as ag
from tests.posteriors import kinds, two_normals, with_gradient
from tests.support import may_be_unreliable


@pytest.mark.parametrize("method", [ag.laplace, ag.pathfinder, ag.fit])
@pytest.mark.parametrize("proposals", [100, 101, 200, 1000])
def test_masses_do_not_depend_on_the_number_of_proposals(method, proposals):
    target, starts = two_normals(-6, 6, share=0.03), np.array([[6.5], [-6.5]])
    weighted = method(
        target, starts=starts, proposals=proposals, draws=50, rng=0
    ).weighted
    weights = np.exp(weighted.log_weights - weighted.log_weights.max())
    assert weights @ (weighted.draws[:, 0] < 0) / weights.sum() == pytest.approx(
        0.03, abs=0.012
    )


@pytest.mark.parametrize("seed", range(3))
def test_chains_keep_the_masses(seed):
    shift = 3 * np.eye(30)[0]

    def both(x):
        ys = x + shift, x - shift
        a, b = (
            np.log(w) + np.sum(3 * y - np.exp(y), axis=-1)
            for w, y in zip((0.3, 0.7), ys, strict=True)
        )
        first = np.exp(a - np.logaddexp(a, b))[:, None]
        return np.logaddexp(a, b), 3 - first * np.exp(ys[0]) - (1 - first) * np.exp(
            ys[1]
        )

    post = ag.fit(with_gradient(both), starts=1 + np.outer([-1, 1], shift), rng=seed)
    assert "chains" in post.verdict
    assert np.mean(post.draws[:, 0] < 0.9) == pytest.approx(0.3, abs=0.04)
    assert post.log_evidence == pytest.approx(30 * np.log(2), abs=0.1)


@pytest.mark.parametrize(
    ("dim", "distance"), [(1, 25), (10, 16), (51, 10), (60, 25), (500, 25)]
)
def test_a_like_mode_is_found_at_any_dimension(dim, distance):
    far = np.full(dim, distance / dim**0.5)
    for seed in range(3 if dim > 100 else 10):
        post = ag.fit(two_normals(0, far), np.zeros(dim), draws=200, rng=seed)
        assert np.mean(post.draws @ far > distance**2 / 2) == pytest.approx(
            0.7, abs=0.08
        )


def test_a_wide_component_that_has_no_mode_of_its_own():
    def both(x):
        squares = np.vecdot(x, x)
        a, b = -squares / 2, -squares / 50 - 10 * np.log(5)
        narrow = np.exp(a - np.logaddexp(a, b))[:, None]
        return np.logaddexp(a, b), -x * (narrow + (1 - narrow) / 25)

    draws = ag.fit(with_gradient(both), np.zeros(10), rng=0).draws
    assert np.mean(np.vecdot(draws, draws) > 45) == pytest.approx(0.5, abs=0.06)


@may_be_unreliable
@pytest.mark.parametrize("method", [ag.laplace, ag.pathfinder, ag.advi])
@pytest.mark.parametrize("draws", [0, 100])
def test_every_method_says_when_it_sits_on_a_minor_mode(method, draws):
    options = {"steps": 100} if method is ag.advi else {}
    for seed in range(5):
        post = method(
            two_normals(0, np.full(3, 12.0), 0.01),
            np.zeros(3),
            draws=draws,
            rng=seed,
            **options,
        )
        assert ag.ConcernKind.OTHER_MODES in kinds(post)
        assert post.reliable is False
        assert "anygauss.fit" in post.verdict


@may_be_unreliable
def test_too_many_modes_are_reported():
    eggs = ag.Target(lambda x: (8 * np.cos(3 * x) - x * x / 50).sum(-1), batched=True)
    post = ag.fit(eggs, np.zeros(2), draws=100, rng=0)
    assert ag.ConcernKind.OTHER_MODES in kinds(post)
    assert post.weighted.summary().verdict == post.verdict
