"""`postprocess` decides what draws report, and nothing else."""

import numpy as np
import pytest

import anygauss as ag
from tests.support import (
    MEAN,
    NUMPY,
    assert_close,
    assert_names,
    host,
    may_be_unreliable,
    three_normals,
)

pytestmark = may_be_unreliable


def laplace(library, **options):
    target = three_normals(library, **options)
    return ag.laplace(target, library.array([0, 0, 0]), draws=100, rng=0)


def derived(x, mean, precision, constant):
    return {"x": x, "more": {"total": (x - mean).sum(-1), "positive": x[..., 0] > 0}}


@pytest.mark.parametrize("batched", [False, True])
def test_all_draws_report_it(eager, batched):
    def all_draws(result):
        new = result.sample(3, rng=0), result.inits(3, rng=0)
        return [result.draws, result.weighted.draws, *new]

    plain = laplace(eager, batched=batched)
    result = laplace(eager, batched=batched, postprocess=derived)
    expected = [derived(host(x), MEAN, None, None) for x in all_draws(plain)]
    assert_close(all_draws(result), expected)
    assert host(result.draws["more"]["positive"]).dtype == bool
    assert_close(result.gaussian.mean, plain.gaussian.mean, 0)
    assert result.inits(3, unconstrained=True).shape == (3, 3)
    assert result.summary().names[:2] == ["more.positive", "more.total"]


def test_it_sees_the_constrained_position_and_args(library):
    target = ag.Target(
        lambda p, scale: -p["rate"],
        args=library.array([1, 2]),
        constraints={"rate": ag.constraints.positive},
        postprocess=lambda p, scale: (p["rate"], scale / p["rate"]),
    )
    gaussian = ag.Gaussian.diagonal({"rate": library.array(0)}, 1.0)
    rate, waits = ag.importance(target, gaussian, 20, rng=0).draws
    assert isinstance(waits, library.kind)
    assert host(rate).min() > 0
    assert_close(waits, [1, 2] / host(rate)[:, None])


def test_it_may_branch_and_give_plain_numbers(eager):
    def postprocess(x, *_):
        return {"x": x[0], "side": 1 if x[0] > 1 else 0, "clipped": max(float(x[0]), 1)}

    draws = laplace(eager, batched=False, postprocess=postprocess).draws
    assert_close(draws["side"], host(draws["x"]) > 1)
    assert_close(draws["clipped"], np.maximum(host(draws["x"]), 1))


def test_text_that_differs_between_draws_is_not_taken_from_the_last():
    def postprocess(x, *_):
        return {"x": x[0], "side": "right" if x[0] > 1 else "left"}

    with pytest.raises((TypeError, ValueError)) as error:
        laplace(NUMPY, batched=False, postprocess=postprocess)
    assert_names(error, "postprocess", "side")


def test_a_batched_one_must_keep_the_leading_axis():
    with pytest.raises(ValueError, match="postprocess"):
        laplace(NUMPY, postprocess=lambda x, *_: {"total": x.sum()})


def test_one_that_returns_nothing_is_named():
    with pytest.raises((TypeError, ValueError), match="postprocess"):
        laplace(NUMPY, batched=False, postprocess=lambda x, *_: None)


@pytest.mark.parametrize("batched", [False, True])
def test_it_may_write_into_its_argument(eager, batched):
    def postprocess(x, *_):
        x *= 2
        return x

    plain = laplace(eager, batched=batched)
    result = laplace(eager, batched=batched, postprocess=postprocess)
    assert_close(result.inits(3, rng=0), 2 * plain.inits(3, rng=0))
    assert_close(result.draws, 2 * plain.draws)


def test_it_may_reuse_its_buffer():
    buffer = np.empty(3)

    def postprocess(x, *_):
        return np.multiply(2, x, out=buffer)

    result = laplace(NUMPY, batched=False, postprocess=postprocess)
    assert_close(result.draws, 2 * laplace(NUMPY, batched=False).draws)


def test_random_predictions_differ_between_draws(eager):
    random = np.random.default_rng(0)

    def predict(x, *_):
        return {"mean": x[0], "new": x[0] + random.normal()}

    draws = laplace(eager, batched=False, postprocess=predict).draws
    assert 0.6 < host(draws["new"] - draws["mean"]).std() < 1.4


def test_draws_are_made_before_the_data_can_change():
    target = three_normals(NUMPY, postprocess=lambda x, mean, *_: x - mean)
    result = ag.laplace(target, np.zeros(3), rng=0)
    target.args[0][...] = 100
    assert abs(result.draws).max() < 10


def test_a_mode_is_a_position_still():
    target = three_normals(NUMPY, postprocess=derived)
    assert_close(ag.map_estimate(target, np.zeros(3)).position, MEAN, 1e-5)
