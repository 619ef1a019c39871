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
    progress: bool | None, name: str, read: Callable[[], tuple[int, str]]
) -> Iterator[None]:
    """Show the time taken and what `read` gives: the rows so far, and a note such as the ESS."""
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
        with tqdm(desc=name, unit=" evaluations", leave=bool(progress)) as bar:
            while True:
                finished = done.wait(0.2)
                bar.n, note = read()
                bar.set_postfix_str(note, refresh=False)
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
