"""Measuring what a function of NumPy arrays allocates."""

import threading
import tracemalloc
from collections.abc import Callable

_lock = threading.Lock()
_watchers: list[object] = []
"""The calls under way that rely on tracing which this module started."""


def peak_bytes(function: Callable[[], object]) -> int:
    """Call a function, and bound the memory that it held at once.

    Another thread's arrays, or a caller's own tracing, can only make that too high.
    """
    with _lock:
        ours = bool(_watchers) or not tracemalloc.is_tracing()
        if ours:
            _watchers.append(function)
            tracemalloc.start()
    try:
        before, _ = tracemalloc.get_traced_memory()
        function()
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        with _lock:
            if ours:
                _watchers.remove(function)
                if not _watchers:
                    tracemalloc.stop()
