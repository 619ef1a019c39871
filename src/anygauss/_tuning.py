"""The constants that steer `fit`, and the look for other modes that all methods share."""

# The search for modes

SCOUT_RADII = (2.0, 0.4)
"""Where scouts start, in units of `jitter`. A far one finds far modes but falls to the
widest; a narrow mode is found only from near it."""

CLIMB_ITERATIONS = 100
"""L-BFGS steps. A climb only seeds a Gaussian, and a longer one is diving down a funnel."""

PROBE_WIDTHS = (2.0, 4.0, 8.0, 16.0)
"""In sds. At the last, one probe in five lands in the basin of a like mode 25 sds away,
in any dimension."""

PROBE_RAYS = 32
"""Directions, in mirrored pairs: all miss that basin once in 10,000 fits."""

NEGLIGIBLE = 7.0
"""The nats by which a mode must trail the heaviest to be ignored: a draw in 1000."""

POOR_FIT = 3.0
"""A variance of the log ratios that leaves weights a twentieth of the proposals. Such a
Gaussian may sit at the bottom of a funnel."""

QUIET_ROUNDS = 4
"""Rounds of the search that must find nothing new, once several modes are known."""

MOST_MODES = 14
"""More than this is a symmetry that the model should remove."""

# When weights are enough

EVEN_SHARE = 0.6
"""The least effective share of the proposals. Under it, the weights lean on the
Gaussian's tails, where they cannot see what is missing."""

EVEN_SHARE_DIFFERENCED = 0.25
"""The same where a chain's step costs d + 1 proposals."""

BOUNDED_WEIGHT = 8.0
"""Times the mean. Weights under it have no tail that matters, whatever shape fits it."""

SCALE_DEPENDENCE = 0.6
"""The squared change of the whitened Hessian over one sd of a coordinate. One funnel
whose log scale has an sd of 0.4 gives this much; a regression's noise gives less."""

UNSEEN_MASS = 0.02
"""The share of the mass that may lie beyond the proposals: it moves a 5% tail visibly."""

RAISED_MASS = 0.003
"""The share that exceptions may cut off: what lies beyond 3 sds of a normal."""

# Chains

CHAINS = 8
"""Enough to compare, and to share each call's overhead; few enough to warm up cheaply."""

ACCEPTANCE = 0.8
"""The mean acceptance probability that the step size aims at, as in Stan."""

ENERGY_RANGE = 10.0
"""A trajectory whose energy varies more would be accepted once in 20,000 times."""

RETRIES = 2
"""Each has a quarter of the step size, so necks 16 times too narrow are still entered."""

MOST_STEPS = 512
"""In a trajectory: as deep as NUTS goes by default, on average."""

WINDOW = 20
"""Transitions between the first lessons for the metric and the map."""

LEAST_ESS = 100
"""Under this, estimates of ESS and R-hat cannot be trusted (Vehtari et al. 2021)."""

DIVERGENT_SHARE = 0.005
"""Of the transitions. A region that turns chains back so rarely holds little mass."""

EDGE_Z = 4.5
"""Standard errors by which one coordinate must predict another's scale. Of a million
pairs, a few pass by chance, and the regression then rejects them."""
