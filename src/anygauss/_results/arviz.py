"""Handing draws to ArviZ, 0.x or 1.x."""

from typing import Any

import numpy as np

from anygauss._errors import import_extra


def convert(
    draws: dict[str, np.ndarray[Any, Any]],
    coords: dict[str, Any],
    dims: dict[str, Any],
    attributes: dict[str, Any],
) -> Any:
    """Give an `InferenceData` on ArviZ 0.x, and a `DataTree` on 1.x."""
    arviz = import_extra("arviz", "arviz")
    if unknown := sorted(set(dims) - set(draws)):
        raise ValueError(f"dims names {unknown}, but the draws are {sorted(draws)}")
    posterior = {name: values[None] for name, values in draws.items()}
    labels = {
        "coords": {name: np.asarray(values) for name, values in coords.items()},
        "dims": {
            name: [d] if isinstance(d, str) else list(d) for name, d in dims.items()
        },
    }
    if arviz.__version__.startswith("0."):
        data = arviz.from_dict(posterior=posterior, **labels)
    else:
        data = arviz.from_dict({"posterior": posterior}, **labels)
    data.posterior.attrs.update(attributes)
    return data
