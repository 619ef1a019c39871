"""Handing draws to ArviZ, 0.x or 1.x."""

from typing import Any

import numpy as np

from anygauss._density.target import Export
from anygauss._errors import import_extra


def convert(export: Export, coords: Any, dims: Any, attributes: dict[str, Any]) -> Any:
    """Give an `InferenceData` on ArviZ 0.x, and a `DataTree` on 1.x.

    `coords` and `dims` are the caller's, which override the export's.
    """
    arviz = import_extra("arviz", "arviz")
    coords, dims = export.coords | dict(coords or {}), export.dims | dict(dims or {})
    names = {name for group in export.groups.values() for name in group}
    if unknown := sorted(set(dims) - names):
        raise ValueError(f"dims names {unknown}, but the draws are {sorted(names)}")
    labels = {
        "coords": {name: np.asarray(values) for name, values in coords.items()},
        "dims": {
            name: [d] if isinstance(d, str) else list(d) for name, d in dims.items()
        },
    }
    if arviz.__version__.startswith("0."):
        data = arviz.from_dict(**export.groups, **labels)
    else:
        data = arviz.from_dict(export.groups, **labels)
    constants = export.groups.get("constant_data", {})
    if scalars := [name for name, value in constants.items() if not np.ndim(value)]:
        _restore_scalars(data["constant_data"], scalars)
    data.posterior.attrs.update(attributes)
    return data


def _restore_scalars(group: Any, names: list[str]) -> None:
    """Undo ArviZ's axis of length 1, with which PyMC would take a scalar to be new."""
    for name in names:
        axes = list(group[name].dims)
        group[name] = group[name].squeeze(drop=True)
        for axis in axes:
            del group[axis]
