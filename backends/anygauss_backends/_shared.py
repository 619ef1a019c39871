"""Plumbing that several backends have in common."""

import hashlib
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from anygauss.backend import Array


def amended(namespace: ModuleType, **functions: Any) -> Any:
    """Copy an array namespace, with some functions replaced by faster equivalents."""
    return SimpleNamespace(**{**vars(namespace), **functions})


def warm_the_allocator() -> None:
    """Free one large block, which is never touched and so costs nothing.

    From then on glibc reuses the pages of smaller arrays. Until then it faults them in
    anew for each temporary, which can double the time that a density takes.
    """
    np.empty(30_000_000, np.uint8)


def stream_seed(seed: int, stream: tuple[int, ...]) -> int:
    """Hash a seed and a stream to one 63-bit seed."""
    digest = hashlib.blake2b(repr((seed, stream)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def put_row_in_place(matrix: Array, index: Array, row: Array, counting: Array) -> Array:
    """Do `Backend.put_row` on a contiguous matrix; `counting` numbers its members."""
    rows, columns = matrix.shape[-2:]
    matrix.reshape(-1, rows, columns)[counting, index.reshape(-1)] = row.reshape(
        -1, columns
    )
    return matrix
