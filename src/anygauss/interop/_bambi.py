"""`from_bambi`."""

from __future__ import annotations

from typing import Any

from anygauss._density.target import Target
from anygauss._errors import import_extra
from anygauss._positions.layout import type_name
from anygauss.interop._variables import Variables


def from_bambi(model: Any) -> tuple[Target, Variables]:
    """Make a NumPy target of a Bambi model, and a start for it.

    `to_arviz()` gives what `model.fit()` would, so `model.predict` takes it. As there,
    an intercept is that of the predictors as they were given, in starts and modes too.
    Positions and draws also hold the group effects' `_offset` variables.

    The model is built if it has not been. The rest is as for `from_pymc`.

    Raises:
        TypeError: If `model` is no `bambi.Model`.
        ValueError: As `from_pymc` does.
        ImportError: If Bambi is not installed.
    """
    bambi = import_extra("bambi", "bambi")
    if not isinstance(model, bambi.Model):
        raise TypeError(f"model must be a bambi.Model, got {type_name(model)}")
    from anygauss.interop._bambi_target import BambiTarget

    if not model.built:
        model.build()
    target = BambiTarget(model)
    return target, target.find_init()
