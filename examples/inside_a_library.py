"""Use a fit inside your own library: bound its cost, and act on its concerns."""

import warnings

import numpy as np

import anygauss as ag


def estimate_rate(counts: np.ndarray, budget: int) -> ag.Approximation:
    """Fit a Poisson rate under an Exponential(1) prior, within `budget` evaluations."""

    def log_density(p: dict[str, np.ndarray]) -> np.ndarray:
        return counts.sum() * np.log(p["rate"]) - (len(counts) + 1) * p["rate"]

    target = ag.Target(log_density, batched=True, constraints=ag.constraints.positive)
    with warnings.catch_warnings(action="ignore", category=ag.UnreliableWarning):
        return ag.fit(target, {"rate": 1.0}, max_evaluations=budget, rng=0)


def report(post: ag.Approximation) -> str:
    """Put the verdict into this library's own words, with no text to parse."""
    if post.reliable:
        return f"rate = {post.draws['rate'].mean():.2f}"
    return "; ".join(f"{c.kind.name} {list(c.parameters)}" for c in post.concerns)


counts = np.array([3, 5, 2, 6, 4])
hasty, post = estimate_rate(counts, budget=300), estimate_rate(counts, budget=50_000)
print(report(hasty))
print(report(post))
