"""Score a method on posteriordb's posteriors, beside CmdStan's recorded results.

The error is the mean marginal 1-Wasserstein distance to the reference, in reference
standard deviations, and the median over seeds. 1000 exact draws score about 0.042.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np

import anygauss
from benchmarks.accuracy import posteriors
from benchmarks.common import tables, trials
from benchmarks.common.arrays import CPU_BACKENDS, load_backend
from benchmarks.common.tables import duration, figure, mean_ratio, ratio

STAN_RECORD = Path(__file__).with_name("stan.json")
STAN_METHOD = {"advi": "meanfield", "laplace": "laplace"}
NEAR_EXACT = 0.06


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


def score(name: str, options: argparse.Namespace) -> tuple[int, list[trials.Trial]]:
    """Give a posterior's dimension, and one trial from zeros for each seed."""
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
    return posterior.dim, [
        trials.run_trial(
            options.method, target, init, seed, reference, on_host.constrain
        )
        for seed in range(options.seeds)
    ]


def main() -> None:
    options = parse_options()
    record = json.loads(STAN_RECORD.read_text(encoding="utf-8"))
    stan_method = STAN_METHOD.get(options.method, "pathfinder")
    tables.print_header(
        *("posterior", "d", f"{options.method}'s error", f"Stan {stan_method}"),
        *("evaluations", "Stan's", "time", *trials.OUTCOMES),
    )
    errors, stan_errors, savings, everything = [], [], [], []
    for name in posteriors.names(options.size):
        if options.only not in name:
            continue
        dim, runs = score(name, options)
        stan = record[name][stan_method]
        evaluations = trials.median_cost(runs, "evaluations")
        errors.append(trials.median_error(runs))
        stan_errors.append(stan["error"])
        savings.append(ratio(evaluations, stan.get("evaluations")))
        everything += runs
        tables.print_row(
            *(name, dim, f"{errors[-1]:.3f}", f"{stan['error']:.3f}"),
            *(figure(evaluations), figure(stan.get("evaluations"))),
            duration(trials.median_cost(runs, "seconds")),
            *trials.count_outcomes(runs),
        )
    tables.print_row(
        *("geometric mean, or total", ""),
        *(figure(mean_ratio(errors)), figure(mean_ratio(stan_errors))),
        *(f"{figure(mean_ratio(savings))} of Stan's", "", ""),
        *trials.count_outcomes(everything),
    )
    near = sum(error <= NEAR_EXACT for error in errors)
    print(f"\n{near} of {len(errors)} have an error of at most {NEAR_EXACT}.")


if __name__ == "__main__":
    main()
