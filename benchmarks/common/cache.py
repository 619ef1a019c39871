"""A folder outside the repository for references."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.common.accuracy import LEVELS
from benchmarks.common.arrays import Floats


def cached_reference(name: str, inputs: bytes, compute: Callable[[], Floats]) -> Floats:
    """Compute a reference once for each name and value of `inputs`."""
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    fingerprint = hashlib.sha256(inputs + LEVELS.tobytes()).hexdigest()[:12]
    path = Path(root, "anygauss-benchmarks", f"{name}-{fingerprint}.npy")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, compute())
    return np.load(path)
