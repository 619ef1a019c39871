"""Hypothesis strategies that several files share."""

import numpy as np
from hypothesis import strategies as st

from tests.support import NUMPY, TORCH

libraries = st.sampled_from([NUMPY, TORCH])
generators = st.integers(0, 2**32).map(np.random.default_rng)
