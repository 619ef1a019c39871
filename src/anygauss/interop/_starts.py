"""Where to start a model whose library would start it at random."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from anygauss.interop._variables import Variables

# The centre itself is avoided: it is a saddle of mixtures, and a kink of norms.
_NEAR = 0.05 * 10.0 ** -np.arange(8)
# The libraries' samplers try 100 starts within 2 of it. These go further too.
_FAR = np.concatenate(
    [[0.1, 0.2, 0.5, 1.0], np.full(100, 2.0), np.geomspace(2, 20, 50)]
)


class Trial(NamedTuple):
    """The log density at one unconstrained position, with its gradient on the host.

    Attributes:
        reason: What the library said, if it refused the position.
    """

    value: float
    gradient: Variables
    reason: str = ""

    @property
    def steep(self) -> list[str]:
        """The leaves whose gradient is not finite."""
        return [k for k, slope in self.gradient.items() if not np.isfinite(slope).all()]

    @property
    def works(self) -> bool:
        """Whether a fit can start here."""
        return math.isfinite(self.value) and not self.steep


def find_start(
    attempt: Callable[[Variables], Trial], centre: Variables
) -> tuple[Variables, Trial]:
    """Give a position near `centre` that works, or else the most telling failure.

    The same model gets the same start each time.
    """
    rng = np.random.default_rng(0)
    direction = _direction(rng, centre)
    near = [_moved(centre, direction, radius) for radius in _NEAR]
    tried = [(theta, attempt(theta)) for theta in near]
    if working := [(theta, trial) for theta, trial in tried if trial.works]:
        # Beside unscaled data, even a small step can be all but an overflow.
        best = max(trial.value for _, trial in working)
        floor = best - max(1000.0, abs(best))
        return next(pair for pair in working if pair[1].value >= floor)
    failure = tried[0]
    for theta in _far(rng, centre):
        trial = attempt(theta)
        if trial.works:
            return theta, trial
        if math.isfinite(trial.value) and not math.isfinite(failure[1].value):
            failure = theta, trial
    return failure


def radii() -> Iterator[float]:
    """Yield ever larger distances from the centre, at which to try a model."""
    yield from map(float, (_NEAR[0], _NEAR[-1], *_FAR))


def _far(rng: np.random.Generator, centre: Variables) -> Iterator[Variables]:
    return (_moved(centre, _direction(rng, centre), radius) for radius in _FAR)


def _direction(rng: np.random.Generator, centre: Variables) -> Variables:
    return {name: rng.uniform(-1, 1, np.shape(x)) for name, x in centre.items()}


def _moved(centre: Variables, direction: Variables, radius: float) -> Variables:
    return {
        name: np.asarray(x + radius * direction[name]) for name, x in centre.items()
    }
