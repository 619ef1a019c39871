"""Calling a `bridgestan.StanModel` on `[n, d]` rows, on all cores where that pays."""

from __future__ import annotations

import ctypes
import math
import os
import threading
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from anygauss._backend.protocol import Array

_SLOW_ROW = 50e-6
"""Seconds. A faster row is mostly Python, which threads cannot share."""
_WORTH_A_THREAD = 300e-6
"""Seconds of work that repay waking a thread."""

# Without STAN_THREADS, all calls share one tape of derivatives.
_ONE_CALLER = threading.RLock()


class StanRows:
    """A model's functions of rows. A row that Stan rejects has a log density of -inf."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._threaded = "STAN_THREADS=true" in model.model_info()
        self._turn: Any = nullcontext() if self._threaded else _ONE_CALLER
        self._seconds = {"value": 0.0, "gradient": 0.0}  # For a row, when last called.

    def values(self, rows: Array, jacobian: bool) -> Array:
        """Give the log densities, `[n]`, with all their constants."""
        values, call = np.empty(len(rows)), self.model.log_density
        inputs = self._each(rows)

        def work(start: int, stop: int) -> None:
            for i in range(start, stop):
                try:
                    values[i] = call(inputs[i], propto=False, jacobian=jacobian)
                except RuntimeError as error:
                    values[i] = _rejected(error)

        self._share("value", work, len(rows))
        return values

    def values_and_gradients(self, rows: Array, jacobian: bool) -> tuple[Array, Array]:
        """Give them with their gradients, `[n, d]`."""
        values, slopes = np.empty(len(rows)), np.empty_like(rows)
        call = self.model.log_density_gradient
        inputs, outputs = self._each(rows), self._each(slopes)

        def work(start: int, stop: int) -> None:
            for i in range(start, stop):
                try:
                    values[i], _ = call(
                        inputs[i], propto=False, jacobian=jacobian, out=outputs[i]
                    )
                except RuntimeError as error:
                    values[i], slopes[i] = _rejected(error), 0.0

        self._share("gradient", work, len(rows))
        return values, slopes

    def reason(self, row: Array) -> str:
        """Give Stan's words for why it rejects a row, if it does."""
        try:
            with self._turn:
                self.model.log_density(row, propto=False)
        except RuntimeError as error:
            return str(error)
        return ""

    def parameters(self, row: Array) -> Array:
        """Give one row's constrained parameters."""
        with self._turn:
            return self.model.param_constrain(row)

    def unconstrain(self, parameters: Array) -> Array | None:
        """Undo `parameters`, or give `None` unless they are inside their bounds."""
        try:
            with self._turn:
                row = self.model.param_unconstrain(parameters)
        except RuntimeError:
            return None
        return row if np.isfinite(row).all() else None

    def draws(self, rows: Array, seed: int) -> Array:
        """Give all that Stan reports for each row, and NaN for a block that rejects."""
        model = self.model
        # Each batch gets its own noise, and gets the same when it is asked for again.
        rng = model.new_rng(zlib.crc32(rows.tobytes(), seed % 2**32))
        everything = {"include_tp": True, "include_gq": True}
        draws = np.full((len(rows), model.param_num(**everything)), math.nan)
        with self._turn:
            for row, draw in zip(rows, draws, strict=True):
                try:
                    model.param_constrain(row, out=draw, rng=rng, **everything)
                except RuntimeError as error:
                    _rejected(error)
                    draw[:] = math.nan
                    for transformed in (False, True):
                        with suppress(RuntimeError):
                            known = model.param_constrain(row, include_tp=transformed)
                            draw[: len(known)] = known
        return draws

    def _each(self, rows: Array) -> Any:
        """Give the rows as views that are cheap to pass.

        BridgeStan's library takes C arrays unchecked, which halves a small model's time.
        """
        if not hasattr(self.model, "stanlib"):
            return rows
        row = ctypes.c_double * rows.shape[1]
        return [
            row.from_buffer(rows, at) for at in range(0, rows.nbytes, rows[0].nbytes)
        ]

    def _share(self, kind: str, work: Callable[[int, int], None], count: int) -> None:
        """Split `work(start, stop)` among threads. The split changes no result."""
        seconds, parts = self._seconds[kind], 1
        if self._threaded and seconds > _SLOW_ROW:
            parts = max(1, min(_cores(), count, int(count * seconds / _WORTH_A_THREAD)))
        own, *others = pairwise(count * part // parts for part in range(parts + 1))
        futures = [_pool(os.getpid()).submit(work, *span) for span in others]
        began = time.perf_counter()
        try:
            with self._turn:
                work(*own)
            self._seconds[kind] = (time.perf_counter() - began) / max(own[1], 1)
        finally:
            if futures:
                wait(futures)
        for future in futures:
            future.result()


def _rejected(error: RuntimeError) -> float:
    """Give the log density of a rejection. A bad index is a bug, as it is to Stan."""
    if "out of range" in str(error) and "index" in str(error):
        raise IndexError(str(error)) from None
    return -math.inf


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Give a process its pool: a forked one has none of its parent's threads."""
    return ThreadPoolExecutor(_cores(), thread_name_prefix="anygauss-stan")
