"""What every method's result keeps of its input: structure, dtype, device and seed."""

from collections import namedtuple

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import CORRELATED, namespace
from conformance.support.methods import ALL, APPROXIMATE, may_be_unreliable, run

pytestmark = may_be_unreliable

Pair = namedtuple("Pair", "scale weights")
CONSTRAINTS = {
    "pair": Pair(ag.constraints.positive, ag.constraints.simplex),
    "centre": ag.constraints.fixed(2.0),
}


def one_position(p):
    """Take one position at a time, unlike the other tests' densities."""
    (scale, weights), xp = p["pair"], namespace(p["matrix"])
    gamma, dirichlet = 20 * xp.log(scale) - 10 * scale, 10 * xp.sum(xp.log(weights))
    return gamma + dirichlet - xp.sum((p["matrix"] - p["centre"]) ** 2) / 2


def structured(lib):
    pair = Pair(lib.array(1), lib.array([0.2, 0.3, 0.5]))
    init = {"pair": pair, "matrix": lib.array([[0, 0]]), "centre": 2.0}
    return lib.target(one_position, batched=False, constraints=CONSTRAINTS), init


def shapes(lib, position):
    """Give the leaves' shapes, having checked containers, dtype and device."""
    assert position.keys() == {"pair", "matrix", "centre"}
    assert type(position["pair"]) is Pair
    return [lib.floats(leaf).shape for leaf in (*position["pair"], position["matrix"])]


def test_a_mode_has_the_structure_of_init(lib):
    mode = ag.map_estimate(*structured(lib))
    assert shapes(lib, mode.position) == [(), (3,), (1, 2)]
    assert shapes(lib, mode.unconstrained) == [(), (2,), (1, 2)]
    assert mode.unconstrained["centre"] is None
    found = {**mode.position["pair"]._asdict(), "matrix": mode.position["matrix"]}
    expected = {"scale": 2, "weights": [1 / 3] * 3, "matrix": [[2, 2]]}
    lib.assert_close(found, expected, lib.by_precision(1e-6, 1e-2))


@pytest.mark.parametrize("method", APPROXIMATE)
def test_an_approximation_has_the_structure_of_init(lib, method):
    short = {"steps": 50, "gradient_draws": 1} if method == "advi" else {}
    result = run(method, *structured(lib), draws=50, proposals=200, **short)
    paths = len(lib.floats(result.paths.elbo))
    for position, rows in [
        (result.draws, 50),
        (result.weighted.draws, 200),
        (result.sample(3, rng=0), 3),
        (result.inits(4, rng=0), 4),
    ]:
        assert shapes(lib, position) == [(rows,), (rows, 3), (rows, 1, 2)]
        assert np.all(lib.floats(position["pair"].scale) > 0)
        lib.assert_close(lib.xp.sum(position["pair"].weights, axis=-1), np.ones(rows))
    for theta, lead in [
        (result.gaussian.mean, ()),
        (result.paths.gaussian.variance, (paths,)),
        (result.inits(4, rng=0, unconstrained=True), (4,)),
    ]:
        assert shapes(lib, theta) == [lead, (*lead, 2), (*lead, 1, 2)]
        assert theta["centre"] is None
    for value in (result.elbo, result.pareto_k, result.ess, result.log_evidence):
        assert lib.floats(value).shape == ()
    assert lib.statuses(result.paths.status).shape == (paths,)
    assert lib.host(result.paths.iterations).shape == (paths,)
    assert result.summary()["matrix[0,1]"]["mean"] == pytest.approx(2, abs=1)


def test_python_floats_follow_the_backend_of_the_data(lib):
    mode = ag.map_estimate(CORRELATED.target(lib), [0.0] * 4)
    np.testing.assert_allclose(lib.host(mode.position), CORRELATED.mean, atol=0.02)


def outputs(result):
    if isinstance(result, ag.Mode):
        return {"position": result.position, "log_density": result.log_density}
    return {"draws": result.draws, "weights": result.weighted.log_weights}


@pytest.mark.compiled_float32
@pytest.mark.parametrize("method", ALL)
def test_a_second_call_gives_the_same_and_the_inputs_are_untouched(lib, method):
    target, init = CORRELATED.target(lib), lib.array([0] * 4)
    first, second = (outputs(run(method, target, init)) for _ in range(2))
    lib.assert_close(second, first, 0)
    lib.assert_close(init, [0] * 4, 0)
    lib.assert_close(target.args[0], lib.array(CORRELATED.mean), 0)
    lib.assert_close(target.args[1], lib.array(CORRELATED.precision), 0)


@pytest.mark.parametrize("method", APPROXIMATE)
def test_the_verdict_is_that_of_the_weights(lib, method):
    result = run(method, CORRELATED.target(lib), lib.array([0] * 4))
    assert lib.floats(result.weighted.log_weights).shape == (4000,)
    smoothed = ag.psis(result.weighted.log_weights)
    lib.assert_close(result.pareto_k, smoothed.pareto_k, lib.by_precision(1e-6, 1e-2))
    if method != "fit":  # Whose ESS is that of its draws.
        lib.assert_close(result.ess, smoothed.ess, lib.by_precision(1e-6, 1e-2))
    kinds = {concern.kind for concern in result.concerns}
    assert (ag.ConcernKind.HEAVY_TAIL in kinds) == (
        not lib.host(smoothed.reliable) and method != "fit"
    )
    assert result.reliable is (not kinds)
    assert result.weighted.summary().verdict == result.verdict
    inits = lib.floats(result.inits(100, rng=0))
    assert len(np.unique(inits, axis=0)) == 100


@pytest.mark.parametrize("method", ["laplace", "pathfinder", "fit"])
def test_another_seed_gives_other_draws(lib, method):
    target, init = CORRELATED.target(lib), lib.array([0] * 4)
    first, other = (lib.floats(run(method, target, init, rng=s).draws) for s in (1, 2))
    assert abs(np.corrcoef(first[:, 0], other[:, 0])[0, 1]) < 0.16
