"""The settings that both sides of a comparison share."""

PATHS = 4
JITTER = 2.0
HISTORY = 6
ELBO_DRAWS = 5
ITERATIONS = 100
PROPOSALS = 4000
DRAWS = 1000

JAX_ADVI_STEPS = 10_000
TORCH_ADVI_STEPS = 500
# The peers have no default step size: theirs decays between these two.
FIRST_RATE, LAST_RATE = 0.05, 0.002

MODE_HISTORY = 10
MODE_ITERATIONS = 1000
# In sds. The peers' line searches cannot see much nearer than the root of rounding.
MODE_TOLERANCE = 1e-6
