"""`from_pymc`."""

from __future__ import annotations

from typing import Any

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._density.target import Target
from anygauss._errors import import_extra

_BATCH_ELEMENTS = 2**22


def from_pymc(model: Any = None) -> tuple[Target, dict[str, Array]]:
    """Make a batched NumPy target of a PyMC model, by default the enclosing one.

    Positions are dicts of PyMC's own value variables, such as `sigma_log__`, and the
    start is the model's initial point. Draws are the free variables and the
    deterministic ones, and the model's dims and coords reach `to_arviz()`.

    PyTensor compiles the density and its gradient; an Op that has no gradient gets
    central differences. The target follows `set_data` without compiling again, unless
    a free variable changes shape: a fit then raises `ValueError`.

    Raises:
        ValueError: Naming a discrete free variable, or one whose density is random, as
            under `Minibatch`.
        TypeError: If there is no model.
        ImportError: If PyMC is not installed.
    """
    model = model_or_enclosing(model)
    from anygauss.interop._pymc_model import CompiledModel, LiveCoords

    compiled = CompiledModel(model)
    dim = sum(map(np.size, compiled.start.values()))
    target = Target(
        compiled.log_density,
        batched=True,
        value_and_grad=compiled.value_and_grad if compiled.differentiable else None,
        postprocess=compiled.report,
        # Rows are evaluated one by one, so the data's size does not matter.
        batch_size=max(1, _BATCH_ELEMENTS // dim),
    )
    target.coords = LiveCoords(model)  # type: ignore[assignment]
    target.dims = compiled.dims
    return target, compiled.start


def model_or_enclosing(model: Any) -> Any:
    """Give `model`, or else the enclosing one. Raises `TypeError` if there is none."""
    pymc = import_extra("pymc", "pymc")
    model = pymc.modelcontext(model)
    if not isinstance(model, pymc.Model):
        raise TypeError(f"model must be a pymc.Model, got {type(model).__name__}")
    return model
