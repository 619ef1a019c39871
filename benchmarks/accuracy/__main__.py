"""Score a method on posteriordb's posteriors, beside CmdStan's recorded results.

Stan's scores were recorded as the mean error over coordinates, so that is given beside
them: the median over seeds. 1000 exact draws score about 0.042. Whether a run is right
is judged by its worst coordinate and its tails, as in every other benchmark.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import anygauss
from benchmarks.accuracy import posteriors
from benchmarks.common import accuracy, distance, tables, trials
from benchmarks.common.arrays import CPU_BACKENDS, load_backend
from benchmarks.common.tables import figure, mean_ratio

STAN_RECORD = Path(__file__).with_name("stan.json")
STAN_METHOD = {"advi": "meanfield", "laplace": "laplace"}
CAP = 10.0  # On a mean error, as in Stan's record. A run that raises scores this.


class Scored(NamedTuple):
    dim: int
    mean_error: float
    trials: list[trials.Trial]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.accuracy", description=__doc__
    )
    add = parser.add_argument
    add("posteriordb", type=Path, help="a checkout, or its posterior_database folder")
    add("--method", choices=trials.METHODS, default="fit")
    add("--size", choices=["small", "large"], default="small")
    add("--quantiles", type=Path, help="the large set's references, as <name>.npy")
    add("--only", default="", help="only posteriors whose names contain this")
    add("--backend", choices=CPU_BACKENDS, default="jax")
    add("--dtype", choices=["float64", "float32"], default="float64")
    add("--seeds", type=int, default=5)
    options = parser.parse_args()
    if (options.posteriordb / "posterior_database").is_dir():
        options.posteriordb /= "posterior_database"
    if not (options.posteriordb / "data" / "data").is_dir():
        parser.error(f"{options.posteriordb} is not a posteriordb checkout")
    if options.size == "large" and options.quantiles is None:
        parser.error("posteriordb has no draws for the large set: pass --quantiles")
    return options


def score(name: str, options: argparse.Namespace) -> Scored:
    """Run the method from zeros, once for each seed."""
    # This model's own Cholesky factor fails in float32.
    dtype = "float64" if name.startswith("gp_pois_regr") else options.dtype
    backend = load_backend(options.backend, dtype)
    posterior = posteriors.load(name, options.posteriordb, backend)
    on_host = posteriors.load(name, options.posteriordb, load_backend("numpy"))
    if options.size == "large":
        reference = np.load(options.quantiles / f"{name}.npy")
    else:
        reference = posterior.reference()
    target = anygauss.Target(posterior.log_density, batched=True)
    init = backend.array(np.zeros(posterior.dim))
    runs = [
        trials.run_method(options.method, target, init, seed)
        for seed in range(options.seeds)
    ]
    errors = [
        CAP if run.failure else distance.error(on_host.constrain(run.draws), reference)
        for run in runs
    ]
    table = accuracy.quantiles(reference)
    found = [trials.judged(run, table, on_host.constrain) for run in runs]
    return Scored(posterior.dim, min(median(errors), CAP), found)


def main() -> None:
    options = parse_options()
    record = json.loads(STAN_RECORD.read_text(encoding="utf-8"))
    stan_method = STAN_METHOD.get(options.method, "pathfinder")
    tables.print_header(
        *("posterior", "d", "mean error", f"Stan {stan_method}'s", "Stan's rows"),
        *trials.COLUMNS,
    )
    errors, stan_errors, everything = [], [], []
    for name in posteriors.names(options.size):
        if options.only not in name:
            continue
        scored, stan = score(name, options), record[name][stan_method]
        errors.append(scored.mean_error)
        stan_errors.append(stan["error"])
        everything += scored.trials
        tables.print_row(
            *(name, scored.dim, figure(scored.mean_error), figure(stan["error"])),
            *(figure(stan.get("evaluations")), *trials.cells(scored.trials)),
        )
    if not everything:
        raise SystemExit(f"no posterior's name contains {options.only!r}")
    tables.print_row(
        *("all", "", figure(mean_ratio(errors)), figure(mean_ratio(stan_errors)), ""),
        *trials.cells(everything),
    )
    print("\nThe last row's two mean errors are geometric means.")
    trials.print_failures([trial.run for trial in everything])


if __name__ == "__main__":
    main()
