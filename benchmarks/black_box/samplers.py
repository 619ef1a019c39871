"""One run of each sampler on a curve fit. All count calls, one for each position."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np

import anygauss as ag
from benchmarks.black_box.curves import CurveFit
from benchmarks.common import accuracy

WALKERS = 32
# emcee is scored as if it had been stopped after each of these numbers of steps.
STOPS = np.geomspace(100, 10_000, 33).astype(int)
BURN_IN_SHARES = (0.1, 0.25, 0.5)


class Run(NamedTuple):
    """The calls, and the errors of the worst parameter and of the log evidence."""

    calls: int
    error: float = np.nan
    evidence_error: float = np.nan
    reliable: bool = False


def ours(problem: CurveFit, seed: int) -> Run:
    bounds = ag.constraints.interval(problem.low, problem.high)
    target = ag.Target(problem.log_posterior, batched=True, constraints=bounds)
    with warnings.catch_warnings(action="ignore", category=ag.UnreliableWarning):
        result = ag.fit(target, problem.guess, rng=seed, progress=False)
    return Run(
        int(result.evaluations.rows),
        accuracy.judge(result.draws, problem.answer.quantiles).error,
        float(result.log_evidence) - problem.answer.log_evidence,
        bool(result.reliable),
    )


def emcee_errors(problem: CurveFit, seed: int) -> list[list[float]]:
    """Give the error at each of `STOPS`, for each share of burn-in."""
    import emcee

    noise = np.random.default_rng(seed).standard_normal((WALKERS, problem.dim))
    ball = problem.guess + 1e-3 * problem.width * noise
    start = emcee.State(ball, random_state=np.random.RandomState(seed).get_state())
    sampler = emcee.EnsembleSampler(
        WALKERS, problem.dim, problem.log_posterior, vectorize=True
    )
    sampler.run_mcmc(start, STOPS[-1])
    chain = sampler.get_chain()

    def error(stop: int, share: float) -> float:
        # Steps this close together are nearly the same, so thinning loses nothing.
        kept = chain[int(share * stop) : stop : 1 + stop // 1000]
        draws = kept.reshape(-1, problem.dim)
        return accuracy.judge(draws, problem.answer.quantiles).error

    return [[error(stop, share) for share in BURN_IN_SHARES] for stop in STOPS]


def nested(problem: CurveFit, seed: int) -> Run:
    """Run dynesty's static sampler at its defaults."""
    import dynesty

    sampler = dynesty.NestedSampler(
        problem.log_likelihood,
        lambda unit: problem.low + problem.width * unit,
        problem.dim,
        rstate=np.random.default_rng(seed),
    )
    sampler.run_nested(print_progress=False)
    error = sampler.results.logz[-1] - problem.answer.log_evidence
    return Run(int(sampler.ncall), evidence_error=error)
