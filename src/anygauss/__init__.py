"""Fast approximate posteriors, with a verdict, on NumPy, CuPy, Torch and JAX."""

from anygauss import constraints, interop
from anygauss._density.density import Evaluations
from anygauss._density.target import Target
from anygauss._distributions.gaussian import Gaussian
from anygauss._distributions.smoothing import PSIS, psis
from anygauss._errors import (
    AnyGaussError,
    ConvergenceWarning,
    NoApproximationError,
    NotPositiveDefiniteError,
    Status,
    UnreliableWarning,
)
from anygauss._methods.approximate import advi, fit, laplace, pathfinder
from anygauss._methods.fit_many import fit_many
from anygauss._methods.importance import importance
from anygauss._methods.map_estimate import map_estimate
from anygauss._results.approximation import Approximation, Paths
from anygauss._results.mode import Mode
from anygauss._results.summary import Summary
from anygauss._results.weighted import Weighted

__version__ = "0.1.0"

__all__ = [
    "PSIS",
    "AnyGaussError",
    "Approximation",
    "ConvergenceWarning",
    "Evaluations",
    "Gaussian",
    "Mode",
    "NoApproximationError",
    "NotPositiveDefiniteError",
    "Paths",
    "Status",
    "Summary",
    "Target",
    "UnreliableWarning",
    "Weighted",
    "advi",
    "constraints",
    "fit",
    "fit_many",
    "importance",
    "interop",
    "laplace",
    "map_estimate",
    "pathfinder",
    "psis",
]
