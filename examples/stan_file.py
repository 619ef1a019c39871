"""Fit a Stan program, and read its generated quantities."""

from pathlib import Path

import numpy as np

import anygauss as ag

counts = np.array([3, 5, 2, 6, 4, 4, 7, 1])
program = Path(__file__).with_name("counts.stan")

target, init = ag.interop.from_stan(program, {"N": len(counts), "counts": counts})
post = ag.fit(target, init, rng=0)

print(f"rate: {post.draws['rate'].mean():.2f} ± {post.draws['rate'].std():.2f}")
print(f"chance of more than 6 tomorrow: {np.mean(post.draws['tomorrow'] > 6):.2f}")
print(f"log evidence: {post.log_evidence:.2f}")
print(post.verdict)
