"""CmdStan's Pathfinder, timed as a whole process. Parsing its output is not timed."""

from __future__ import annotations

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.common.arrays import Floats, UnavailableError
from benchmarks.common.cache import cache_folder, fingerprint
from benchmarks.common.timing import Task
from benchmarks.speed import settings
from benchmarks.speed.problems import Problem

PROGRAMS = Path(__file__).parents[1] / "stan"


def _execute(*command: object, folder: Path) -> None:
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words[0]} failed\n{(done.stdout + done.stderr)[-2000:]}")


def _compile(name: str) -> tuple[Path, float]:
    """Build a program unless it is cached, and say how long its build took."""
    if not os.environ.get("CMDSTAN"):
        raise UnavailableError("set CMDSTAN to the folder of CmdStan's makefile")
    home = Path(os.environ["CMDSTAN"])
    source = (PROGRAMS / f"{name}.stan").read_bytes()
    program = cache_folder("stan", fingerprint(source + bytes(home))) / name
    record = program.with_suffix(".seconds")
    if not record.exists():
        # Conda's build links only with the compiler that is installed beside it.
        make = ["make", *(f"CXX={cxx}" for cxx in home.parent.glob("*-conda-*-c++"))]
        # Every program links this object, so it counts as installation.
        _execute(*make, "src/cmdstan/main.o", folder=home)
        program.with_suffix(".stan").write_bytes(source)
        start = time.perf_counter()
        _execute(*make, program, folder=home)
        record.write_text(str(time.perf_counter() - start))
    return program, float(record.read_text())


def pathfinder(problem: Problem) -> Task:
    program, build_seconds = _compile(type(problem).__name__.lower())
    folder = program.parent
    data = json.dumps(problem.stan_data(), default=np.ndarray.tolist)
    (folder / "data.json").write_text(data)

    def run(seed: int) -> Path:
        arguments = f"""
            pathfinder num_paths={settings.PATHS} history_size={settings.HISTORY}
            num_elbo_draws={settings.ELBO_DRAWS} max_lbfgs_iters={settings.ITERATIONS}
            num_draws={settings.PROPOSALS // settings.PATHS}
            num_psis_draws={settings.DRAWS} init={settings.JITTER}
            data file=data.json random seed={seed + 1} output file=draws.csv refresh=0
        """
        _execute(program, *arguments.split(), folder=folder)
        return folder / "draws.csv"

    def read(output: Path) -> Floats:
        lines = output.read_text().splitlines()
        _, *rows = (line for line in lines if line and not line.startswith("#"))
        return np.loadtxt(rows, delimiter=",")[:, -problem.dim :]

    return Task(run, read, build_seconds=build_seconds, external=True)
