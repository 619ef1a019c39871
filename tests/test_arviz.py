"""`to_arviz()`."""

import numpy as np
import pytest

import anygauss as ag
from tests.support import assert_close, three_normals


def test_draws_from_weights_are_four_chains_with_the_verdict(posterior):
    group = posterior.to_arviz().posterior
    assert group["sigma"].shape == (4, 250)
    ours, theirs = (
        posterior.draws["sigma"].argsort(),
        group["sigma"].values.argsort(axis=None),
    )
    assert_close(
        group["beta"].values.reshape(-1, 2)[theirs], posterior.draws["beta"][ours], 0
    )
    assert group["sigma"].dims == ("chain", "draw")
    assert group.attrs["pareto_k"] == posterior.pareto_k
    assert group.attrs["importance_ess"] == pytest.approx(
        ag.psis(posterior.weighted.log_weights).ess
    )
    assert group.attrs["reliable"] == 1


def test_coords_and_dims_label_the_axes(posterior):
    data = posterior.to_arviz(coords={"term": ["age", "dose"]}, dims={"beta": ["term"]})
    dose = data.posterior["beta"].sel(term="dose")
    assert_close(
        np.sort(dose.values, axis=None), np.sort(posterior.draws["beta"][:, 1]), 0
    )


def test_dims_for_an_unknown_name_are_refused(posterior):
    with pytest.raises(ValueError, match="gamma"):
        posterior.to_arviz(dims={"gamma": ["term"]})


def test_nested_names_are_flattened(eager):
    def nested(x, *_):
        return {"layer": {"weight": x[..., :2], "bias": x[..., 2]}, "pair": (x, x)}

    target = three_normals(eager, postprocess=nested)
    group = ag.laplace(target, eager.array([0, 0, 0]), rng=0).to_arviz().posterior
    assert sorted(group) == ["layer.bias", "layer.weight", "pair.0", "pair.1"]
    assert isinstance(group["layer.weight"].data, np.ndarray)


def test_arviz_summarises_it_alike(posterior):
    import arviz

    table = arviz.summary(posterior.to_arviz(), kind="stats", round_to=6)
    assert list(table.index) == posterior.summary().names
    assert_close(table["mean"].to_numpy(float), posterior.summary().mean, 1e-3)
