"""A progress bar that watches from a thread, so that the work itself pays nothing."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from anygauss._errors import import_extra

DELAY = 2.0
"""The seconds of work after which a bar appears by default."""


@contextmanager
def watching(
    progress: bool | None, name: str, count: Callable[[], int] | None
) -> Iterator[None]:
    """Show the time taken and, where they can be read, the evaluations so far."""
    if progress not in (None, True, False):
        raise TypeError(f"progress must be True, False or None, got {progress!r}")
    if progress:
        import_extra("tqdm.auto", "progress")
    elif progress is False or not _is_interactive():
        yield
        return
    done = threading.Event()

    def show() -> None:
        if not progress and (done.wait(DELAY) or find_spec("tqdm") is None):
            return
        tqdm = import_extra("tqdm.auto", "progress").tqdm
        shape = None if count else "{desc}: compiling and running [{elapsed}]"
        with tqdm(
            desc=name, unit=" evaluations", leave=bool(progress), bar_format=shape
        ) as bar:
            while True:
                finished = done.wait(0.2)
                bar.n = count() if count else 0
                bar.refresh()
                if finished:
                    return

    watcher = threading.Thread(target=show, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
