"""Run the conformance suite and a large GLM on CuPy, Torch CUDA and JAX's GPU."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from statistics import median

from benchmarks.common import tables
from benchmarks.common.arrays import Floats, UnavailableError, load_backend, to_numpy
from benchmarks.common.tables import duration, figure
from benchmarks.common.timing import Task, TaskError, Worker
from benchmarks.speed.problems import Logistic

BACKENDS = ("cupy", "torch-cuda", "jax")
METHODS = ("fit", "pathfinder", "laplace")
REPOSITORY = Path(__file__).parents[1]


def device_name(backend: str) -> str:
    """Name the GPU that a backend would use, or say why it has none."""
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


def probe(backend: str) -> Task:
    """Look for the GPU in a worker, so that this process never holds its memory."""
    return Task(lambda _: device_name(backend), read=lambda name: name)


def glm(backend: str, method: str, dim: int, rows: int, dtype: str) -> Task:
    import anygauss

    arrays, problem = load_backend(backend, dtype), Logistic(dim, rows)
    target = anygauss.Target(
        lambda theta, x, y: Logistic.log_density(arrays.xp, theta, x, y),
        args=tuple(arrays.array(values) for values in problem.data),
        batched=True,
    )
    init = arrays.array([0.0] * dim)

    def run(seed: int) -> Floats:
        draws = getattr(anygauss, method)(target, init, rng=seed).draws
        if draws.device != init.device:
            raise RuntimeError(f"the draws are on {draws.device}, not {init.device}")
        return to_numpy(draws)  # The copy waits for the device.

    return Task(run)


def conforms(backend: str) -> bool:
    command = [sys.executable, "-m", "pytest", "conformance", "--backend", backend]
    return subprocess.run(command, cwd=REPOSITORY, check=False).returncode == 0


def time_glm(backend: str, method: str, options: argparse.Namespace) -> list[str]:
    """Give the first call, later calls, and the worst error of a posterior mean."""
    size = options.dim, options.rows
    with Worker() as worker:
        worker.load("benchmarks.gpu:glm", backend, method, *size, options.dtype)
        first, later = worker.first().seconds, median(worker.later(1.0))
        # With this many rows the posterior's mean is its mode, to a fraction of an sd.
        error = Logistic(*size).mode_error(worker.read().mean(axis=0))
    return [duration(first), duration(later), figure(error)]


def check(backend: str, options: argparse.Namespace) -> tuple[list[list[str]], bool]:
    """Give a backend's rows of the table, and whether nothing failed."""
    try:
        with Worker() as worker:
            worker.load("benchmarks.gpu:probe", backend)
            worker.first()
            device = worker.read()
    except (UnavailableError, TaskError) as error:
        return [[backend, f"skipped: {error}", *[tables.MISSING] * 5]], True

    passed = conforms(backend)
    rows, prefix = [], [backend, device, "passed" if passed else "failed"]
    for method in METHODS:
        try:
            cells = time_glm(backend, method, options)
        except TaskError as error:
            cells, passed = [f"failed: {error}", *[tables.MISSING] * 2], False
        rows.append([*prefix, method, *cells])
    return rows, passed


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    add("--dim", type=int, default=100)
    add("--rows", type=int, default=200_000)
    add("--dtype", choices=["float64", "float32"], default="float64")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    checks = [check(backend, options) for backend in options.backends]
    titles = ["backend", "device", "conformance", "method", "first call", "later"]
    rows = (row for backend_rows, _ in checks for row in backend_rows)
    tables.print_table([*titles, "worst mean's error, in sds"], rows)
    sys.exit(0 if all(passed for _, passed in checks) else 1)


if __name__ == "__main__":
    main()
