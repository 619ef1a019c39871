"""Timing in worker processes.

A fresh process gives a true first call and a peak memory of its own. It then
stays alive, so that rivals can take turns without compiling anything twice.
"""

from __future__ import annotations

import multiprocessing
import pkgutil
import resource
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, Self

from benchmarks.common.arrays import UnavailableError, to_numpy, wait


@dataclass(frozen=True)
class Task:
    """Something to time. Building it is not timed, so imports belong there.

    Attributes:
        run: From a seed to a result.
        read: From that result to what is sent back to be scored; not timed.
        tune: Sets a stopping rule that reaches the given error; not timed.
        share: The part of the whole job that `run` does. Times are scaled up.
    """

    run: Callable[[int], Any]
    read: Callable[[Any], Any] = to_numpy
    tune: Callable[[float], None] | None = None
    share: float = 1.0


class FirstCall(NamedTuple):
    seconds: float
    megabytes: float


class TaskError(Exception):
    """A task raised, died or ran out of time in its worker."""


def peak_megabytes() -> float:
    """Read the most memory that this process has had resident."""
    # On Linux, getrusage would also count the parent's peak.
    status = Path("/proc/self/status")
    for line in status.read_text().splitlines() if status.exists() else ():
        if line.startswith("VmHWM"):
            return int(line.split()[1]) / 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1024**2 if sys.platform == "darwin" else 1024)


class Stopwatch:
    """Times one task, with a new seed for every call."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._seed = 0
        self._result: Any = None

    def _call(self) -> float:
        self._result = None
        start = time.perf_counter()
        self._result = wait(self._task.run(self._seed))
        seconds = time.perf_counter() - start
        self._seed += 1
        return seconds / self._task.share

    def first(self) -> FirstCall:
        before = peak_megabytes()
        return FirstCall(self._call(), peak_megabytes() - before)

    def later(self, budget: float) -> list[float]:
        """Time calls for about `budget` seconds, and at least one."""
        deadline = time.perf_counter() + budget
        times = [self._call()]
        while time.perf_counter() < deadline:
            times.append(self._call())
        return times

    def tune(self, error: float) -> None:
        if self._task.tune is not None:
            self._task.tune(error)

    def read(self) -> Any:
        return self._task.read(self._result)


def _serve(connection: Connection) -> None:
    warnings.simplefilter("ignore")
    with suppress(EOFError, ConnectionError):  # The other end has closed.
        _answer_requests(connection)


def _answer_requests(connection: Connection) -> None:
    stopwatch = None
    while True:
        method, args = connection.recv()
        try:
            if method == "load":
                builder, *inputs = args
                stopwatch = Stopwatch(pkgutil.resolve_name(builder)(*inputs))
                reply = None
            else:
                reply = getattr(stopwatch, method)(*args)
        except (ModuleNotFoundError, UnavailableError) as error:
            reply = UnavailableError(str(error))
        except Exception as error:
            traceback.print_exc()
            reply = TaskError(f"{type(error).__name__}: {error}".splitlines()[0])
        connection.send(reply)


class Worker:
    """A `Stopwatch` in a fresh process, which ends with the `with` block.

    Args:
        limit: The most seconds that the process may take over all its requests.
    """

    def __init__(self, limit: float | None = None) -> None:
        self._limit = limit

    def __enter__(self) -> Self:
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,))
        self._process.start()
        self._started = time.monotonic()
        far_end.close()
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._process.join(2)  # An idle worker ends by itself, and tidies up.
        self._process.kill()
        self._process.join()

    def _ask(self, method: str, *args: object) -> Any:
        try:
            self._connection.send((method, args))
            if self._limit is not None:
                left = self._started + self._limit - time.monotonic()
                if not self._connection.poll(max(left, 0)):
                    raise TaskError(f"not done within {self._limit:g} s")
            reply = self._connection.recv()
        except (EOFError, ConnectionError):
            raise TaskError("the worker died, perhaps out of memory") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def load(self, builder: str, *args: object) -> None:
        """Build the task to time, by calling `module:function` in the worker."""
        self._ask("load", builder, *args)

    def first(self) -> FirstCall:
        return self._ask("first")

    def later(self, budget: float) -> list[float]:
        return self._ask("later", budget)

    def tune(self, error: float) -> None:
        self._ask("tune", error)

    def read(self) -> Any:
        return self._ask("read")
