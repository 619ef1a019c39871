"""Binding a target to an evaluator, and choosing where the kernels run.

The choice follows shapes and devices alone, so a seed gives the same draws on every call.
"""

from __future__ import annotations

from typing import Any

from anygauss._backend.ops import host_ops
from anygauss._backend.random import Randomness
from anygauss._density import checks
from anygauss._density.data_sets import DataSets
from anygauss._density.evaluator import Evaluator
from anygauss._density.from_host import Converting, Padding
from anygauss._density.ledger import Ledger
from anygauss._density.problem import Problem
from anygauss._density.rows import EvaluationOptions, Rows
from anygauss._density.source import Source, Traits, batch_size_for
from anygauss._density.traced import trace
from anygauss._density.workers import Workers
from anygauss._methods.prepare import PreparedTarget

HOST_UP_TO = 2**14
"""The dimension up to which a step's arithmetic takes NumPy less time than a GPU takes to
launch it, and a whole fit's less than JAX takes to compile it."""


def bind(
    prepared: PreparedTarget,
    limit: int | None,
    *,
    width: int = 8,
    sets: int | None = None,
    gradients: bool = True,
    long_loop: bool = False,
    group: int = 0,
) -> Problem:
    """Make the problem that an algorithm works with.

    Args:
        limit: `max_evaluations`.
        width: How many rows most of the algorithm's requests have.
        sets: How many data sets `args` holds, if it has an axis of them.
        gradients: Whether any will be asked for.
        long_loop: Whether it takes so many steps that compiling them pays.
        group: Which of the seed's families of random numbers to use.
    """
    source = _source(prepared, limit, sets, gradients)
    backend, seed = prepared.backend, prepared.seed
    traced, choice = is_traced(prepared, source.rows), prepared.target.kernels
    if choice == "host" and traced:
        raise ValueError("kernels='host' cannot run under jax.jit or jax.vmap")
    if choice is None:
        beside = (
            traced
            or prepared.layout.dim > HOST_UP_TO
            or (long_loop and backend.compiles)
        )
        choice = "device" if beside else "host"
    placed: Any = source
    host = host_ops(prepared.ops.eps > 1e-10)
    if choice == "host" and sets is None and host is not prepared.ops:
        placed = (
            Padding(source, host, width)
            if backend.compiles
            else Converting(source, host)
        )
        seed = backend.host_seed(seed)
    prepared.problem = Problem(Evaluator(placed), Randomness(placed.ops, seed, group))
    return prepared.problem


def is_traced(prepared: PreparedTarget, rows: Any) -> bool:
    """Say whether the call is part of the caller's own transformation."""
    backend = prepared.backend
    if not backend.compiles:
        return False
    leaves = backend.flatten((rows, prepared.parameters, prepared.seed))[0]
    return backend.is_tracing() or not all(
        map(backend.is_concrete, filter(backend.owns, leaves))
    )


def _source(
    prepared: PreparedTarget, limit: int | None, sets: int | None, gradients: bool
) -> Source:
    ops, target, model = prepared.ops, prepared.target, prepared.model
    layout = prepared.layout
    backend, own = ops.backend, model.value_and_grad is not None
    differenced = not own and not (backend.differentiates and target.executor is None)
    check_rows = checks.rows_to_check(layout, prepared.rows, target.batched)
    options = EvaluationOptions(layout, target.batched, prepared.jacobian)
    ledger, size, may_cut = Ledger(ops.eps, limit), target.batch_size, True

    rows: Any
    if backend.compiles:
        gradients = gradients and not differenced
        rows = trace(
            options,
            model,
            ledger,
            many=sets is not None,
            gradients=gradients,
            check_rows=check_rows,
        )
        may_cut = backend.may_cut_graph(rows.value)
        allocated = backend.allocated(rows.value_and_grad or rows.value, None)
        size = size or batch_size_for(ops, allocated, layout.dim)
    elif sets is not None:
        rows = DataSets(options, model, ledger)
    elif target.executor is not None:
        rows = Workers(options, model, ledger, target.executor)
    else:
        rows = Rows(options, model, ledger)
    if size is None and (
        target.executor is not None or not (target.batched or backend.vectorizes)
    ):
        # The user's function sees few rows anyway.
        size = batch_size_for(ops, 0, layout.dim)
    traits = Traits(
        ops,
        layout.dim,
        target.batched,
        own,
        differenced,
        target.noise or 0.0,
        size,
        may_cut,
        check_rows,
    )
    return Source(traits, rows, ledger, () if sets is None else (sets,))
