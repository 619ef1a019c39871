"""Evaluating rows on an executor, which is sent the data about once for each worker."""

from __future__ import annotations

import copy
import uuid
from concurrent.futures import Executor
from typing import Any

from anygauss._backend.protocol import Array
from anygauss._density.ledger import Ledger
from anygauss._density.rows import EvaluationOptions, Rows
from anygauss._density.target import Model

_MOST_TASKS = 32
_MODELS_KEPT = 4

# In a worker, the models that it was last sent, by token.
_received: dict[str, tuple[EvaluationOptions, Model]] = {}


class Workers:
    """What `Rows` is in this process, on an executor."""

    def __init__(
        self,
        options: EvaluationOptions,
        model: Model,
        ledger: Ledger,
        executor: Executor,
    ) -> None:
        self.ops, self.executor = options.layout.ops, executor
        self.ledger = ledger
        self._token = uuid.uuid4().hex
        self._payload = options, model._replace(postprocess=None)

    def values(self, theta: Array) -> Array:
        """Give the log densities, `[n]`."""
        return self._spread(theta, False)[0]

    values_together = values

    def values_and_gradients(self, theta: Array) -> Any:
        """Give them with the user's gradients."""
        return self._spread(theta, True)

    def _spread(self, theta: Array, gradients: bool) -> list[Array]:
        rows, backend = theta.shape[0], self.ops.backend
        size = -(-rows // _MOST_TASKS)
        blocks = [
            backend.copy(theta[i : min(i + size, rows), ...])
            for i in range(0, rows, size)
        ]

        def run(indices: list[int], payload: Any) -> dict[int, Any]:
            task = self._token, payload, gradients, self.ledger.branch(len(blocks))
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
        results, ledgers = zip(*(done[index] for index in sorted(done)), strict=True)
        for ledger in ledgers:
            self.ledger.merge(ledger)
        return [self.ops.xp.concat(parts) for parts in zip(*results, strict=True)]


def _work(
    token: str, payload: Any, gradients: bool, ledger: Ledger, theta: Array
) -> tuple[tuple[Array, ...], Ledger] | None:
    """Run in a worker. Gives `None` if the model has not reached this one."""
    if payload is not None:
        _received[token] = payload
        for old in list(_received)[:-_MODELS_KEPT]:
            _received.pop(old, None)
    payload = payload or _received.get(token)
    if payload is None:
        return None
    options, model = payload
    rows = Rows(options, model, copy.copy(ledger))  # Threads would share the one sent.
    with rows.backend.scope(rows.ops.device):
        result = (
            rows.values_and_gradients(theta) if gradients else (rows.values(theta),)
        )
    return result, rows.ledger
