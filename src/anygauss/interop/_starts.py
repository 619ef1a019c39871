"""Where to start a model whose library would start it at random."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from anygauss._backend.protocol import Shape


def candidate_starts(
    shapes: Mapping[str, Shape],
) -> Iterator[dict[str, np.ndarray[Any, Any]]]:
    """Yield unconstrained positions, ever further from 0, and the same ones each time.

    0 itself is avoided: it is a saddle of mixtures and networks, and a kink of norms.
    """
    rng = np.random.default_rng(0)
    for radius in np.geomspace(0.05, 20, 100):
        yield {name: rng.uniform(-radius, radius, s) for name, s in shapes.items()}
