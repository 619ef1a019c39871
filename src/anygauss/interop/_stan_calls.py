"""Stan's log density at a span of rows, with all its constants: -inf where it rejects."""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array


class Job(NamedTuple):
    """Contiguous doubles: `[n, d]` rows, and room for their values and any gradients."""

    rows: Array
    jacobian: bool
    values: Array
    gradients: Array | None

    @classmethod
    def of(cls, rows: Array, jacobian: bool, gradients: bool) -> Job:
        """Lay rows out as C reads them, since it checks nothing."""
        rows = np.array(rows, float, order="C")
        room = np.empty(rows.shape) if gradients else None
        return cls(rows, jacobian, np.empty(len(rows)), room)


class ThroughPython:
    """Calls the model's own methods, which a wrapper or a subclass may have changed."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __call__(self, job: Job, start: int, stop: int) -> None:
        options = {"propto": False, "jacobian": job.jacobian}
        for i in range(start, stop):
            try:
                if job.gradients is None:
                    job.values[i] = self._model.log_density(job.rows[i], **options)
                else:
                    job.values[i], _ = self._model.log_density_gradient(
                        job.rows[i], out=job.gradients[i], **options
                    )
            except RuntimeError as error:
                _reject(job, i, str(error))


class ThroughC:
    """Calls BridgeStan's C interface, whose Python wrapper costs more than a small model."""

    def __init__(self, model: Any) -> None:
        self._model = model
        pointer, flag = ctypes.c_void_p, ctypes.c_bool

        def function(name: str, *argument_types: Any) -> Any:
            # Indexing gives a copy, whose types are ours to set.
            found = model.stanlib[name]
            found.argtypes = argument_types
            return found

        self._value = function("bs_log_density", pointer, flag, flag, *[pointer] * 3)
        self._gradient = function(
            "bs_log_density_gradient", pointer, flag, flag, *[pointer] * 4
        )
        self._free = function("bs_free_error_msg", pointer)

    def __call__(self, job: Job, start: int, stop: int) -> None:
        rows, values = _address(job.rows), _address(job.values)
        size = job.rows[0].nbytes
        gradients = job.gradients is not None and _address(job.gradients)
        model, jacobian, message = self._model.model, job.jacobian, ctypes.c_void_p()
        error = ctypes.addressof(message)
        for i in range(start, stop):
            row, value = rows + i * size, values + i * 8
            if gradients:
                gradient = gradients + i * size
                failed = self._gradient(
                    model, False, jacobian, row, value, gradient, error
                )
            else:
                failed = self._value(model, False, jacobian, row, value, error)
            if failed:
                reason = ctypes.string_at(message).decode(errors="replace")
                self._free(message)
                _reject(job, i, reason)


def caller_for(model: Any) -> ThroughC | ThroughPython:
    """Go straight to C, unless the model is more than BridgeStan's own."""
    plain = type(model).__module__ == "bridgestan.model"
    patched = plain and vars(model).keys() & {"log_density", "log_density_gradient"}
    return ThroughC(model) if plain and not patched else ThroughPython(model)


def raise_if_bug(reason: str) -> None:
    """Raise `IndexError` for a bad index, which is no rejection to Stan either."""
    if "out of range" in reason and "index" in reason:
        raise IndexError(reason) from None


def _reject(job: Job, index: int, reason: str) -> None:
    raise_if_bug(reason)
    job.values[index] = -math.inf
    if job.gradients is not None:
        job.gradients[index] = 0.0


def _address(array: Array) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(array))
