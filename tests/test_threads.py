"""Calls from several threads are independent, and Ctrl-C stops a call."""

import _thread
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anygauss as ag
from tests.support import (
    MEAN,
    PRECISION,
    assert_close,
    each_method,
    may_be_unreliable,
    normal,
    three_normals,
)

pytestmark = may_be_unreliable


def test_threads_give_what_calls_in_turn_give(library):
    def run(seed):
        target = three_normals(library, MEAN + seed)
        result = ag.fit(target, library.array([0, 0, 0]), draws=100, rng=seed)
        return result.draws, result.evaluations

    in_turn = list(map(run, range(4)))
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(run, range(4))), in_turn, 0)


def test_two_fits_may_be_inside_one_target_at_once(eager):
    meeting, arrived = threading.Barrier(2, timeout=60), {threading.main_thread()}

    def log_density(x, *args):
        if threading.current_thread() not in arrived:
            arrived.add(threading.current_thread())
            meeting.wait()
        return normal(x, *args)

    target = ag.Target(log_density, args=three_normals(eager).args, batched=True)

    def run(_):
        result = ag.pathfinder(target, eager.array([0, 0, 0]), draws=100, rng=0)
        return result.draws, result.evaluations

    with ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(run, range(2))), [run(None)] * 2, 0)


def test_a_density_may_itself_run_a_method():
    def profile(a):
        inner = ag.map_estimate(lambda b: -((b - a) ** 2) - (b - 3) ** 2, 0.0)
        return inner.log_density

    assert_close(ag.map_estimate(profile, 0.0).position, 3.0, 1e-3)


@pytest.fixture
def interruptible():
    """Listen for Ctrl-C, which a job that was started in the background ignores."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@each_method
@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("batched", [False, True])
def test_ctrl_c_stops_at_the_call_where_it_comes(eager, method, batched):
    calls, threads = [], threading.active_count()

    def log_density(x):
        calls.append(None)
        if len(calls) == 10:
            _thread.interrupt_main()
        return normal(x, eager.array(MEAN), eager.array(PRECISION))

    with pytest.raises(KeyboardInterrupt):
        method(ag.Target(log_density, batched=batched), eager.array(np.zeros(3)))
    assert len(calls) == 10
    assert threading.active_count() <= threads
