"""A NumPy likelihood of one flat vector, as for emcee or dynesty, with a phase."""

import numpy as np
from scipy import stats

import anygauss as ag

rng = np.random.default_rng(0)
days = rng.uniform(0, 20, 60)
measured = rng.normal(10 + 2 * np.cos(days + 3.1), 0.5)


def log_density(p):
    (level, amplitude, noise), phase = p["theta"], p["phase"]
    # For the evidence to mean anything, the priors keep their constants.
    prior = stats.norm.logpdf(level, 0, 20) - amplitude - np.log(5 * 2 * np.pi)
    expected = level + amplitude * np.cos(days + phase)
    return prior + stats.norm.logpdf(measured, expected, noise).sum()


constraints = {
    "theta": ag.constraints.interval([-np.inf, 0, 0], [np.inf, np.inf, 5]),
    "phase": ag.constraints.periodic(0, 2 * np.pi),
}
target = ag.Target(log_density, constraints=constraints)
first = ag.fit(target, {"theta": [8.0, 1.0, 1.0], "phase": 2.0}, rng=0)
post = ag.fit(target, first, draws=2000, rng=1)  # More draws from the same fit.

table = post.summary().to_pandas()
print(table)
print(f"log evidence: {post.log_evidence:.3f} ± {post.log_evidence_se:.3f}")
print(f"{post.evaluations.rows} calls. {post.verdict}")
figure = post.plot(kind="pairs")  # figure.savefig("corner.png") would keep it.
