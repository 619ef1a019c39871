"""Array libraries by name, imported only on request."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = Any
Namespace: TypeAlias = Any
Floats: TypeAlias = NDArray[np.float64]

CPU_BACKENDS = ("numpy", "torch", "jax")


class UnavailableError(Exception):
    """This machine lacks something that a measurement needs."""


@dataclass(frozen=True)
class Backend:
    """An array namespace, with the dtype and device that data should have."""

    xp: Namespace
    dtype: Any = None
    device: Any = None

    def array(self, values: ArrayLike) -> Array:
        """Copy host values to the backend."""
        host = np.array(values, dtype=np.float64, order="C")
        placement = {} if self.device is None else {"device": self.device}
        return self.xp.asarray(host, dtype=self.dtype, **placement)


def load_backend(name: str, dtype: str = "float64") -> Backend:
    """Import and start `numpy`, `torch`, `torch-cuda`, `jax` or `cupy`."""
    library, _, device = name.partition("-")
    if library == "jax":
        jax = import_module("jax")
        jax.config.update("jax_enable_x64", dtype == "float64")
        # The first compilation of a process also starts the compiler.
        jax.jit(lambda x: x + 1)(0.0).block_until_ready()
        xp = jax.numpy
    elif library == "numpy":
        xp = np
    else:
        xp = import_module(f"array_api_compat.{library}")
    return Backend(xp, getattr(xp, dtype), device or None)


def to_numpy(array: Array) -> Floats:
    """Copy any backend's array to the host, as float64."""
    if hasattr(array, "detach"):
        array = array.detach().cpu().numpy()
    elif hasattr(array, "get"):
        array = array.get()
    return np.asarray(array, dtype=np.float64)


def wait(result: Any) -> Any:
    """Return a CPU result once it is computed, since JAX dispatches ahead."""
    if isinstance(result, dict | list | tuple):
        for item in result.values() if isinstance(result, dict) else result:
            wait(item)
    elif hasattr(result, "block_until_ready"):
        result.block_until_ready()
    return result
