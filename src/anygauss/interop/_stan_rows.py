"""Calling a `bridgestan.StanModel` on `[n, d]` rows, on all cores where that pays."""

from __future__ import annotations

import math
import os
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from anygauss._backend.protocol import Array
from anygauss.interop._stan_calls import Job, caller_for, raise_if_bug

_SLOW_ROW = 50e-6
"""Seconds. A faster row is mostly Python, which threads cannot share."""
_WORTH_A_THREAD = 300e-6
"""Seconds of work that repay waking a thread."""

# Without STAN_THREADS, all calls share one tape of derivatives.
_ONE_CALLER = threading.RLock()


class StanRows:
    """A model's functions of rows. A row that Stan rejects has a log density of -inf."""

    def __init__(self, model: Any) -> None:
        self.model, self._call = model, caller_for(model)
        self._threaded = "STAN_THREADS=true" in model.model_info()
        self._turn: Any = nullcontext() if self._threaded else _ONE_CALLER
        self._seconds = {"value": 0.0, "gradient": 0.0}  # For a row, when last called.

    def values(self, rows: Array, jacobian: bool) -> Array:
        """Give the log densities, `[n]`, with all their constants."""
        job = Job.of(rows, jacobian, gradients=False)
        self._share("value", job)
        return job.values

    def values_and_gradients(self, rows: Array, jacobian: bool) -> tuple[Array, Array]:
        """Give them with their gradients, `[n, d]`."""
        job = Job.of(rows, jacobian, gradients=True)
        self._share("gradient", job)
        return job.values, job.gradients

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
                    raise_if_bug(str(error))
                    draw[:] = math.nan
                    for transformed in (False, True):
                        with suppress(RuntimeError):
                            known = model.param_constrain(row, include_tp=transformed)
                            draw[: len(known)] = known
        return draws

    def _share(self, kind: str, job: Job) -> None:
        """Split the rows among threads. The split changes no result."""
        work, count = partial(self._call, job), len(job.rows)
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


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Give a process its pool: a forked one has none of its parent's threads."""
    return ThreadPoolExecutor(_cores(), thread_name_prefix="anygauss-stan")
