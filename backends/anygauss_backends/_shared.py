"""Plumbing that several backends have in common."""

import hashlib
import math
from types import ModuleType, SimpleNamespace
from typing import Any

from anygauss.backend import Array, Backend


def amended(namespace: ModuleType, **functions: Any) -> Any:
    """Copy an array namespace, with some functions replaced by faster equivalents."""
    return SimpleNamespace(**{**vars(namespace), **functions})


def stream_seed(seed: int, stream: tuple[int, ...]) -> int:
    """Hash a seed and a stream to one 63-bit seed."""
    digest = hashlib.blake2b(repr((seed, stream)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def put_row_in_place(
    backend: Backend, matrix: Array, index: Array, row: Array
) -> Array:
    """Do `Backend.put_row` on a contiguous matrix."""
    device, members = backend.device_of(matrix), math.prod(index.shape)
    if members == 1 and backend.is_host(device):
        matrix[..., index.item(), :] = row
        return matrix
    rows, columns = matrix.shape[-2:]
    places = backend.arange(members, device), index.reshape(-1)
    matrix.reshape(-1, rows, columns)[places] = row.reshape(-1, columns)
    return matrix
