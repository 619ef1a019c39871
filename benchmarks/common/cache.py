"""A folder outside the repository for references and compiled programs."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.common.arrays import Floats


def cache_folder(*parts: str) -> Path:
    """Make and return a folder under the user's cache."""
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(root, "anygauss-benchmarks", *parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def fingerprint(content: bytes) -> str:
    """Name some content, so that a changed input never meets a stale entry."""
    return hashlib.sha256(content).hexdigest()[:12]


def cached_array(name: str, inputs: bytes, compute: Callable[[], Floats]) -> Floats:
    """Compute an array once for each name and value of `inputs`."""
    path = cache_folder("references") / f"{name}-{fingerprint(inputs)}.npy"
    if not path.exists():
        np.save(path, compute())
    return np.load(path)
