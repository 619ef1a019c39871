"""Evaluating rows on an executor, which is sent the data about once for each worker."""

from __future__ import annotations

import uuid
from concurrent.futures import Executor
from typing import Any

from anygauss._backend.protocol import Array
from anygauss._density.rows import Calling, Rows
from anygauss._density.target import Model

_MOST_TASKS = 32
_MODELS_KEPT = 4

# In a worker, the models that it was last sent, by token.
_received: dict[str, tuple[Calling, Model]] = {}


class Workers:
    """What `Rows` is in this process, on an executor."""

    def __init__(self, calling: Calling, model: Model, executor: Executor) -> None:
        self.ops, self.executor = calling.layout.ops, executor
        self.forgiving, self.eps = True, self.ops.eps
        self._token = uuid.uuid4().hex
        self._payload = calling, model._replace(postprocess=None)

    def values(self, theta: Array) -> Array:
        """Give the log densities, `[n]`."""
        return self._spread(theta, False)[0]

    def values_and_gradients(self, theta: Array) -> Any:
        """Give them with the user's gradients."""
        return self._spread(theta, True)

    def _spread(self, theta: Array, gradients: bool) -> list[Array]:
        rows, copy = theta.shape[0], self.ops.backend.copy
        size = -(-rows // _MOST_TASKS)
        blocks = [
            copy(theta[i : min(i + size, rows), ...]) for i in range(0, rows, size)
        ]

        def run(indices: list[int], payload: Any) -> dict[int, Any]:
            task = self._token, payload, gradients, self.forgiving
            futures = [self.executor.submit(_work, *task, blocks[i]) for i in indices]
            try:
                return {i: f.result() for i, f in zip(indices, futures, strict=True)}
            except BaseException:
                for future in futures:
                    future.cancel()
                raise

        # Try the token alone. Send the model with ever more of the tasks that missed,
        # so that the copies sent stay near the number of workers.
        done: dict[int, Any] = {}
        missed, with_model = list(range(len(blocks))), 1
        while missed:
            done |= run(missed, None)
            missed = [index for index in missed if done[index] is None]
            done |= run(missed[:with_model], self._payload)
            missed, with_model = missed[with_model:], 2 * with_model
        results, eps = zip(*(done[index] for index in sorted(done)), strict=True)
        self.eps = max(self.eps, *eps)
        return [self.ops.xp.concat(parts) for parts in zip(*results, strict=True)]


def _work(
    token: str, payload: Any, gradients: bool, forgiving: bool, theta: Array
) -> tuple[tuple[Array, ...], float] | None:
    """Run in a worker. Gives `None` if the model has not reached this one."""
    if payload is not None:
        _received[token] = payload
        for old in list(_received)[:-_MODELS_KEPT]:
            _received.pop(old, None)
    payload = payload or _received.get(token)
    if payload is None:
        return None
    rows = Rows(*payload)
    rows.forgiving = forgiving
    with rows.backend.scope(rows.ops.device):
        result = (
            rows.values_and_gradients(theta) if gradients else (rows.values(theta),)
        )
    return result, rows.eps
