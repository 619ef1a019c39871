"""`Target(executor=)` on threads, on processes and on a Dask cluster."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import anygauss as ag
from tests import remote_densities as remote
from tests.support import (
    COVARIANCE,
    JAX,
    MEAN,
    TORCH,
    assert_close,
    assert_gaussian,
    may_be_unreliable,
    three_normals,
)

pytestmark = may_be_unreliable

WORKERS = 2
INIT = {"mu": 2.0, "sigma": 1.0}
STANDARD = ag.Gaussian.diagonal(0.0, 1.0)


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(WORKERS) as pool:
        yield pool


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def dask_client():
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def dask(dask_client):
    return dask_client.get_executor()


@pytest.fixture
def executor(request):
    return request.getfixturevalue(request.param)


def on(*names):
    return pytest.mark.parametrize("executor", names, indirect=True)


def model(**options):
    constraints = {"sigma": ag.constraints.positive}
    return ag.Target(
        remote.log_density, args=remote.Data(), constraints=constraints, **options
    )


@on("threads", "processes", "dask")
def test_the_result_equals_the_serial_one(executor):
    laplace = partial(ag.laplace, init=INIT, draws=30, rng=0)
    spread, serial = laplace(model(executor=executor)), laplace(model())
    assert_close(spread.draws, serial.draws, 0)
    assert spread.evaluations == serial.evaluations


@on("threads", "processes")
def test_a_fit_with_the_users_gradient_equals_the_serial_one(executor):
    fit = partial(ag.fit, init=INIT, draws=30, rng=0)
    own = partial(model, value_and_grad=remote.value_and_grad)
    assert_close(fit(own(executor=executor)).draws, fit(own()).draws, 0)


@on("processes", "dask", "dask_client")
def test_the_rows_are_evaluated_elsewhere(executor):
    target = ag.Target(remote.process_id, executor=executor, noise=1e9)
    weighted = ag.importance(target, STANDARD, 8, rng=0)
    workers = np.rint(weighted.log_weights + STANDARD.log_density(weighted.draws))
    assert os.getpid() not in workers
    assert len(set(workers)) <= WORKERS


@on("processes", "dask")
def test_the_data_is_not_sent_with_every_row(executor):
    remote.Data.copies_sent = 0
    result = ag.laplace(model(executor=executor), INIT, draws=2500, rng=0)
    # The scheduler decides which worker a copy reaches, so some are wasted. And Dask
    # serialises each several times over, to name it and to send it.
    assert 0 < remote.Data.copies_sent < result.evaluations.density / 40


@on("threads", "processes", "dask")
def test_a_workers_exception_reaches_the_caller(executor):
    target = ag.Target(remote.fails_beyond_one, args=KeyError, executor=executor)
    with pytest.raises(KeyError, match="the solver gave up"):
        ag.importance(target, STANDARD, 100, rng=0)


@on("threads", "processes", "dask")
def test_a_support_error_marks_its_row_except_at_the_start(executor):
    target = ag.Target(remote.fails_beyond_one, args=ValueError, executor=executor)
    weighted = ag.importance(target, STANDARD, 100, rng=0)
    assert np.isinf(weighted.log_weights).tolist() == (weighted.draws > 1).tolist()
    with pytest.raises(ValueError, match="the solver gave up"):
        ag.fit(target, 2.0)


@on("processes")
def test_a_mistake_is_named_as_it_is_without_an_executor(executor):
    with pytest.raises(ValueError, match="scalar"):
        ag.fit(ag.Target(remote.unsummed, executor=executor), np.zeros(3))


@on("dask")
def test_dask_takes_a_closure(executor):
    centre = 3.0
    target = ag.Target(lambda x: -((x - centre) ** 2), executor=executor)
    assert_close(ag.map_estimate(target, 0.0).position, centre, 1e-5)


def test_torch_densities_are_differenced(threads):
    target = three_normals(TORCH, executor=threads)
    result = ag.laplace(target, TORCH.array([0, 0, 0]), draws=0, rng=0)
    assert_gaussian(result.gaussian, MEAN, COVARIANCE, 1e-3)


def test_jax_refuses_an_executor(threads):
    with pytest.raises(ValueError, match="executor"):
        ag.fit(three_normals(JAX, executor=threads), JAX.array([0, 0, 0]))
