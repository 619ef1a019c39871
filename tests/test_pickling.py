"""Results and targets pickle, and work on afterwards."""

import copy
import pickle

import numpy as np
import pytest

import anygauss as ag
from tests.support import (
    MEAN,
    NUMPY,
    PRECISION,
    assert_close,
    each_approximation,
    may_be_unreliable,
    normal,
    run_python,
    three_normals,
)

pytestmark = may_be_unreliable


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def contents(result):
    return (
        result.draws,
        result.weighted.log_weights,
        result.gaussian.covariance(),
        result.paths.elbo,
        result.sample(3, rng=1),
        result.inits(3, rng=1),
    )


@each_approximation
def test_an_approximation(library, method):
    result = method(three_normals(library), library.array([0, 0, 0]))
    restored = pickled(result)
    assert isinstance(restored.draws, library.kind)
    assert_close(restored.draws, result.draws, 0)
    assert repr(restored) == repr(result)


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_a_copy_does_all_that_the_original_does(posterior, duplicate):
    assert_close(contents(duplicate(posterior)), contents(posterior), 0)


def test_the_other_results(library):
    target = three_normals(library)
    mode = ag.map_estimate(target, library.array([0, 0, 0]))
    assert_close(pickled(mode).position, mode.position, 0)
    assert pickled(mode).status is ag.Status.CONVERGED

    gaussian = ag.Gaussian.diagonal(library.array(MEAN), 1.0)
    assert ag.Gaussian.stack([gaussian, pickled(gaussian)]).shape == (2,)
    weighted = ag.importance(target, gaussian, 100, rng=0)
    assert_close(pickled(weighted).resample(5, rng=0), weighted.resample(5, rng=0), 0)
    assert repr(pickled(weighted.summary())) == repr(weighted.summary())


def test_many_fits_of_a_lambda():
    target = ag.Target(lambda x, mean: normal(x, mean, PRECISION), batched=True)
    result = ag.fit_many(target, np.zeros(3), np.array([MEAN, -MEAN]), draws=30, rng=0)
    assert_close(contents(pickled(result)[1]), contents(result[1]), 0)
    assert_close(contents(pickled(result[1])), contents(result[1]), 0)


def test_a_target():
    target = three_normals(NUMPY, constraints=ag.constraints.interval(-9, [9, 9, 9]))
    assert_close(ag.map_estimate(pickled(target), np.zeros(3)).position, MEAN, 1e-5)


def test_the_data_is_left_out():
    target = ag.Target(lambda x, y: -((x - y[0]) ** 2), args=np.zeros(10**6))
    assert len(pickle.dumps(ag.laplace(target, 0.0, draws=30, rng=0))) < 10**5


def test_a_lambda_as_postprocess_costs_only_new_draws():
    target = three_normals(NUMPY, postprocess=lambda x, *_: {"total": x.sum(-1)})
    result = ag.laplace(target, np.zeros(3), draws=30, rng=0)
    restored = pickled(result)
    assert_close(restored.draws, result.draws, 0)
    assert_close(restored.weighted.draws, result.weighted.draws, 0)
    with pytest.raises(RuntimeError, match="postprocess"):
        restored.sample(1)


def test_a_constraint_defined_in_a_function_does_not_stop_it():
    class Doubled:
        def forward(self, u):
            return 2 * u, np.log(2)

        def inverse(self, x):
            return x / 2

    result = ag.laplace(ag.Target(lambda x: -(x**2), constraints=Doubled()), 1.0, rng=0)
    assert_close(pickled(result).draws, result.draws, 0)


def test_another_process_can_read_it(posterior, tmp_path):
    (path := tmp_path / "fit.pickle").write_bytes(pickle.dumps(posterior))
    program = f"import pickle; print(ascii(pickle.load(open({str(path)!r}, 'rb'))))"
    assert run_python(program).rstrip() == ascii(posterior)
