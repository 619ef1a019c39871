"""Calling a function of an `nn.Module` with other weights in it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch

from anygauss._backend.protocol import Array
from anygauss.interop._variables import Variables

# For the length of a call, the module holds a position in place of its own weights.
_ONE_CALLER = threading.RLock()


class ModuleDensity(torch.nn.Module):
    """A log density as a `forward`, which is all that `functional_call` can call."""

    def __init__(self, module: Any, log_density: Callable[..., Any]) -> None:
        super().__init__()
        self.module = module
        self._log_density = (log_density,)  # Lest a loss module become a child.

    def forward(self, *args: Any) -> Array:
        """Give the log density of the weights that are in the module."""
        return self._log_density[0](self.module, *args)

    def at(self, position: Variables, *args: Any) -> Array:
        """Give the log density of a position."""
        weights = {f"module.{name}": value for name, value in position.items()}
        with _ONE_CALLER:
            # A layer may write into its buffers, as batch norm does in training.
            buffers = {name: value.clone() for name, value in self.named_buffers()}
            known = dict(self.named_parameters())
            for name in weights.keys() - known.keys():
                raise KeyError(
                    f"the module has no parameter {name.removeprefix('module.')!r}"
                )
            return torch.func.functional_call(self, weights | buffers, args)
