"""What each worker runs: our fit on one backend, or NumPyro's NUTS."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

import anygauss as ag
from benchmarks.common.arrays import (
    Array,
    Backend,
    Floats,
    UnavailableError,
    load_backend,
    to_numpy,
)
from benchmarks.common.timing import Task
from benchmarks.gpu.problems import PROBLEMS, Problem

WARM_UP, DRAWS = 500, 1000
WITHOUT_AUTODIFF = ("cupy", "numpy")


class Answer(NamedTuple):
    """What a run gives. Copying the draws to the host waits for the device.

    Attributes:
        draws: The part that is scored.
        reliable: The share of the data sets whose fit says so. NUTS has no verdict.
        rows: Evaluations of the density; NUTS's are its gradients, warm-up included.
    """

    draws: Floats
    reliable: float | None
    rows: int
    device: str


def _device_name(backend: str, gpu: bool) -> str:
    """Name the GPU that a backend would use, and refuse to pass a CPU off as one."""
    if not gpu:
        return "CPU"
    library = import_module(backend.partition("-")[0])
    if backend == "jax":
        if library.default_backend() == "cpu":
            raise UnavailableError("JAX sees no GPU")
        return library.devices()[0].device_kind
    if not library.cuda.is_available():
        raise UnavailableError(f"{library.__name__} sees no CUDA device")
    if backend == "cupy":
        return library.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return library.cuda.get_device_name()


def _ours(problem: Problem, backend: Backend, name: str, device: str) -> Task:
    data = tuple(map(backend.array, problem.data))
    init = backend.array(np.zeros(problem.dim))
    gradient = partial(problem.value_and_grad, backend.xp)
    target = ag.Target(
        partial(problem.log_density, backend.xp),
        value_and_grad=gradient if name in WITHOUT_AUTODIFF else None,
        args=data,
        batched=True,
    )
    method = ag.fit_many if problem.many else ag.fit

    def run(seed: int) -> Answer:
        result = method(target, init, draws=DRAWS, rng=seed, progress=False)
        if result.draws.device != init.device:
            raise RuntimeError(f"the draws are on {result.draws.device}")
        reliable = float(to_numpy(result.reliable).mean())
        rows = int(to_numpy(result.evaluations.rows).sum())
        return Answer(to_numpy(result.draws[problem.scored]), reliable, rows, device)

    return Task(run, read=lambda answer: answer)


def _nuts(problem: Problem, backend: Backend, device: str) -> Task:
    """Run one chain for each data set, all in one compiled program."""
    import jax
    from numpyro.infer.hmc import hmc

    data = tuple(map(backend.array, problem.data))
    init = backend.array(np.zeros(problem.dim))

    def chain(key: Array, *data: Array) -> tuple[Array, Array]:
        start, advance = hmc(lambda x: -problem.log_density(backend.xp, x, *data))

        def step(state: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
            state = advance(state)
            return state, (state.z, state.num_steps)

        first = start(init, WARM_UP, trajectory_length=None, rng_key=key)
        _, (positions, steps) = jax.lax.scan(step, first, length=WARM_UP + DRAWS)
        return positions[WARM_UP:], steps.sum()

    # The data are arguments, since large constants are slow to compile.
    compiled = jax.jit(jax.vmap(chain) if problem.many else chain)

    def run(seed: int) -> Answer:
        key = jax.random.key(seed)
        key = jax.random.split(key, len(data[0])) if problem.many else key
        draws, steps = compiled(key, *data)
        rows = int(to_numpy(steps).sum())
        return Answer(to_numpy(draws[problem.scored]), None, rows, device)

    return Task(run, read=lambda answer: answer)


def build(job: str, side: str, scale: float, dtype: str, gpu: bool) -> Task:
    """Put a job's data on the device, untimed. `side` is a backend's name, or `nuts`."""
    name = "jax" if side == "nuts" else side
    device, problem = _device_name(name, gpu), PROBLEMS[job](scale)
    backend = load_backend(name, dtype)
    if side != "nuts":
        return _ours(problem, backend, name, device)
    # As ours does: JAX's default on a GPU rounds float32 products to 11 bits.
    import_module("jax").config.update("jax_default_matmul_precision", "highest")
    return _nuts(problem, backend, device)
