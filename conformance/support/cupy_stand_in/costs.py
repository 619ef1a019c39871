"""Counts of what makes a GPU program slow."""

from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Costs:
    """What some code asked of the device.

    Attributes:
        launches: Kernels started. Those of sorts, indexing and solvers are estimates.
        reads: Times that the host waited for a value.
        uploads: Copies from the host.
        generators: Random generators built.
        generator_states: The states that those generators seeded, in all.
    """

    launches: int = 0
    reads: int = 0
    uploads: int = 0
    generators: int = 0
    generator_states: int = 0


_open: list[Costs] = []


@contextmanager
def counting():
    """Give the `Costs` of the `with` block, on all threads."""
    _open.append(Costs())
    try:
        yield _open[-1]
    finally:
        _open.pop()


def pay(kind, amount=1):
    for costs in _open:
        setattr(costs, kind, getattr(costs, kind) + amount)
