"""Sources for kernels that run on the host: only the density goes to the user's library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._density.source import (
    GRADIENTS,
    TOGETHER,
    VALUES,
    Differencing,
    Source,
    ValueAndGrad,
    answer,
    refusal,
)

_CHEAP = 32
"""A density whose batches may be so long is not worth a second compilation on a CPU."""


class Converting:
    """Sends NumPy rows to an eager library's `Source`, and brings the results back.

    Differences are taken over there, where the steps are rounded.
    """

    batch_shape = ()

    def __init__(self, source: Source, host: Ops) -> None:
        self.source, self.ops, self.ledger = source, host, source.ledger
        self.traits, self.noise = source.traits, source.noise

    def values(self, theta: Array) -> ValueAndGrad:
        """See `Source`."""
        return self._convert(self.source.values, theta)

    def values_together(self, theta: Array) -> ValueAndGrad:
        """See `Source`."""
        return self._convert(self.source.values_together, theta)

    def gradients(self, theta: Array) -> ValueAndGrad:
        """See `Source`."""
        return self._convert(self.source.gradients, theta)

    def differences(self, theta: Array, how: Differencing) -> ValueAndGrad:
        """See `Source`."""
        return self._convert(
            self.source.differences, theta, self.source.ops.receive(how, self.ops)
        )

    def _convert(
        self, method: Callable[..., Any], theta: Array, *rest: Any
    ) -> ValueAndGrad:
        theirs = self.source.ops
        result = method(theirs.array(_representable(self.ops, theta)), *rest)
        to_numpy = theirs.backend.to_numpy
        return ValueAndGrad(
            *(x if x is None else np.asarray(to_numpy(x), float) for x in result)
        )


class Padding(Source):
    """Sends NumPy rows to a compiled density, in blocks of as few shapes as it can.

    Each shape is a compilation, which takes as long as thousands of small calls.

    Args:
        width: How many rows most requests have.
    """

    def __init__(self, source: Source, host: Ops, width: int) -> None:
        super().__init__(source.traits, source.rows, source.ledger)
        theirs, size = source.ops, source.traits.batch_size or 1
        self.ops, self._backend = host, theirs.backend
        self._dtype = np.float32 if theirs.eps > 1e-10 else np.float64
        self._narrow = min(width, size)
        self._wide = min(64 if theirs.on_host else 512, size)
        self._cheap = theirs.on_host and size >= _CHEAP
        # Autodiff's program gives the values too.
        self._one_program = (
            self.rows.value_and_grad is not None and not self.traits.own_gradient
        )

    def _evaluate(self, request: str, theta: Array) -> tuple[Array, ...]:
        rows, program, size = len(theta), request, self._narrow
        if request == TOGETHER:
            size = rows
        elif (
            request == VALUES
            and rows > 4 * size
            and not (self._cheap and self._one_program)
        ):
            size = self._wide
        elif self._one_program:
            program = GRADIENTS
        total = -(-rows // size) * size
        if not self.ledger.admit(total):
            return refusal(self.ops, request, theta)
        padded = np.empty((total, theta.shape[1]), self._dtype)
        padded[:rows] = _representable(self.ops, theta)
        padded[rows:] = padded[rows - 1]
        results = [np.empty(total), *[np.empty(padded.shape)] * (request == GRADIENTS)]
        for start in range(0, total, size):
            block = self._backend.call(
                answer, program, self.rows, padded[start : start + size]
            )
            for whole, part in zip(results, block, strict=False):
                whole[start : start + size] = self._backend.to_numpy(part)
        return tuple(whole[:rows] for whole in results)


def _representable(ops: Ops, theta: Array) -> Array:
    """Keep doubles finite when they become float32."""
    return ops.clip(theta, -ops.huge, ops.huge) if ops.eps > 1e-10 else theta
