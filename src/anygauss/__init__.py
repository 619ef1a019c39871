"""Fast approximate posteriors, with a verdict, on NumPy, CuPy, Torch and JAX."""

from anygauss import constraints, interop
from anygauss._density.ledger import Evaluations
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
from anygauss._inference.outcome import ConcernKind
from anygauss._methods.approximate import advi, laplace, pathfinder
from anygauss._methods.fit import fit
from anygauss._methods.fit_many import fit_many
from anygauss._methods.importance import importance
from anygauss._methods.map_estimate import map_estimate
from anygauss._results.approximation import Approximation, Paths
from anygauss._results.mode import Mode
from anygauss._results.summary import Summary
from anygauss._results.verdict import Concern
from anygauss._results.weighted import Weighted

__version__ = "0.1.0"

__all__ = [
    "PSIS",
    "AnyGaussError",
    "Approximation",
    "Concern",
    "ConcernKind",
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
