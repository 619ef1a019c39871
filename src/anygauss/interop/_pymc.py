"""`from_pymc`."""

from __future__ import annotations

from typing import Any

from anygauss._density.target import Target
from anygauss._errors import import_extra
from anygauss._positions.layout import type_name
from anygauss.interop._variables import Variables

_USE_BAMBI = "write ag.interop.from_bambi(model), with the bambi.Model"


def from_pymc(model: Any = None) -> tuple[Target, Variables]:
    """Make a NumPy target of a PyMC model, by default the enclosing one, and a start.

    Positions are dicts of the free variables, such as `sigma`, and the start is close
    to the model's initial point. Draws add the deterministic variables. The model's
    dims, coords and data reach `to_arviz()`. Circular variables are angles.

    PyTensor compiles the density and its gradient; an Op that has no gradient gets
    central differences. The target follows `set_data` without compiling again, unless
    a free variable changes shape: a fit then raises `ValueError`.

    Raises:
        ValueError: Naming a discrete free variable, or one whose density is nowhere
            finite, or is random as under `Minibatch`.
        TypeError: If there is no model, or it is Bambi's.
        ImportError: If PyMC is not installed.
    """
    model = model_or_enclosing(model)
    if "__obs__" in model.coords:  # Bambi's name for the rows of the data.
        raise TypeError(
            "this is the PyMC model inside a Bambi model. Its intercept is that of the"
            f" centred predictors, so predictions would be wrong: {_USE_BAMBI}"
        )
    from anygauss.interop._pymc_target import PyMCTarget

    target = PyMCTarget(model)
    return target, target.find_init()


def model_or_enclosing(model: Any) -> Any:
    """Give `model`, or else the enclosing one. Raises `TypeError` if there is none."""
    pymc = import_extra("pymc", "pymc")
    model = pymc.modelcontext(model)
    if type_name(model).startswith("bambi."):
        raise TypeError(f"model must be a pymc.Model: {_USE_BAMBI}")
    if not isinstance(model, pymc.Model):
        raise TypeError(f"model must be a pymc.Model, got {type(model).__name__}")
    return model
