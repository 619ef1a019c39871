"""`fit_many`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from anygauss._backend.ops import Ops, tree_map
from anygauss._backend.protocol import Array, Tree
from anygauss._backend.random import Randomness
from anygauss._density.data_sets import has_rows
from anygauss._density.evaluator import Evaluator
from anygauss._density.ledger import Evaluations, Ledger
from anygauss._density.problem import Problem
from anygauss._density.target import Target, as_args, as_target
from anygauss._errors import AnyGaussError, Status, UnreliableWarning, warn
from anygauss._fit.first_pass import Settings, first_pass
from anygauss._inference.outcome import ConcernKind, Outcome
from anygauss._methods import options
from anygauss._methods.conclude import package
from anygauss._methods.data_sets import count_sets, one_set, read_data_sets
from anygauss._methods.fit import read_settings, run_fit
from anygauss._methods.placement import bind
from anygauss._methods.prepare import Plan, PreparedTarget, solve
from anygauss._positions.skeleton import take_arrays
from anygauss._results.approximation import Approximation

Rows = tuple[Outcome, Evaluations]


def fit_many(
    target: Target | Callable[..., Any],
    init: Tree = None,
    args: Any = None,
    *,
    starts: Tree = None,
    paths: int = 4,
    jitter: float = 2.0,
    rank: int | None = None,
    draws: int = 1000,
    proposals: int | None = None,
    min_ess: float | None = None,
    max_evaluations: int | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Approximation:
    """Run `fit` for each row of `args`' arrays, a group of data sets at a time.

    The first pass runs in lock step. Each data set that it does not settle is then fitted
    by itself. Other arguments are `fit`'s, and apply to each data set.

    Args:
        init: One position, from which all the fits start.
        args: Takes the place of the target's. Each array has a leading axis of data
            sets; so has a pandas column, or a list with an entry for each. Numbers and
            other leaves are shared.

    Returns:
        An `Approximation` with that leading axis. A data set whose fit failed has NaN
        draws, and a `status` that says why.

    Raises:
        ValueError: If the arrays' leading axes differ, or as `fit` does for arguments.

    Warns:
        UnreliableWarning: Once, if any fit is not `reliable`.
    """
    target = copy.copy(as_target(target))
    target.args = read_data_sets(target.args if args is None else as_args(args))
    if target.executor is not None:
        raise ValueError("fit_many takes no executor: submit a fit for each data set")
    prepared = PreparedTarget.of(target, init, starts, rng)
    ops = prepared.ops
    sets = count_sets(prepared)
    limit = options.budget(prepared, max_evaluations)
    settings = read_settings(
        prepared, paths, jitter, rank, draws, proposals, min_ess, limit, sets
    )
    with prepared.running("fit_many", progress):
        problem = bind(prepared, limit, sets=sets)
        frequencies = prepared.frequencies()
        arrays = (
            prepared.starts(ops),
            None if frequencies is None else ops.array(frequencies),
        )
        plan = Plan(first_pass, settings._replace(last=True))
        outcome, counts = problem.run(
            _in_groups, (plan, _group_size(prepared, settings)), *arrays
        )
        if ops.backend.is_concrete(outcome.concerns):
            outcome, counts = _finish_the_unsettled(
                prepared, settings, limit, (outcome, counts)
            )
            _warn(*map(ops.backend.to_numpy, (outcome.concerns, outcome.status)))
    return package(
        prepared, outcome, counts, "fit", problem.ledger.first_error, varies=has_rows
    )


def _group_size(prepared: PreparedTarget, settings: Settings) -> int:
    """Choose how many data sets go in lock step."""
    if prepared.ops.on_host and prepared.backend.compiles:
        return 1  # There is no overhead to share, and none need wait for the hardest.
    rows = settings.wanted.sampling.proposals + 400 + 32 * settings.rank
    elements = 2**21 if prepared.ops.on_host else 2**25
    return max(1, elements // (rows * prepared.layout.dim))


def _in_groups(
    problem: Problem, static: tuple[Plan, int], starts: Array, frequencies: Array
) -> Rows:
    """Take the first pass for all the data sets, a group at a time."""
    (plan, size), ops, whole, shapes = static, problem.ops, problem.ledger, []

    def one_group(indices: Array) -> tuple[Array, ...]:
        zero = ops.int_full(tuple(indices.shape))
        ledger = Ledger(whole.eps, whole.limit, zero)
        source = problem.density.source.subset(indices, ledger)
        group = indices[0] if ops.backend.compiles else int(indices[0])
        part = Problem(Evaluator(source), Randomness(ops, problem.random.seed, group))
        first, _ = solve(part, plan, starts, frequencies)
        # The batch size is measured once.
        problem.density.source.traits = source.traits
        whole.first_error = whole.first_error or ledger.first_error
        counts = Evaluations(
            ledger.density, ledger.gradient, ledger.rejected, zero + ledger.rows
        )
        arrays, shape = take_arrays(ops.backend, (first.outcome, counts))
        shapes.append(shape)
        return tuple(arrays)

    arrays = ops.backend.map_blocks(one_group, ops.arange(problem.batch_shape[0]), size)
    rows: Rows = shapes[-1].fill(ops.backend, arrays)
    return rows


def _finish_the_unsettled(
    prepared: PreparedTarget, settings: Settings, limit: int | None, rows: Rows
) -> Rows:
    """Fit each data set that needs more by itself, and put the results in their rows."""
    ops, backend, (outcome, counts) = prepared.ops, prepared.backend, rows
    concerns, status, spent = map(
        backend.to_numpy, (outcome.concerns, outcome.status, counts.rows)
    )
    mendable = (status == Status.CONVERGED) | (status == Status.NO_APPROXIMATION)
    finished = {}
    for index in np.flatnonzero(
        mendable & (concerns & ConcernKind.UNFINISHED > 0)
    ).tolist():
        left = None if limit is None else limit - int(spent[index])
        if left is not None and left < limit // 4:  # type: ignore[operator]
            continue
        with suppress(AnyGaussError, ValueError):  # Then the first pass's row stands.
            alone = run_fit(
                one_set(prepared, index),
                settings,
                left,
                False,
                group=2**20 + index,
                warns=False,
            )
            before = [int(backend.to_numpy(count[index])) for count in counts]
            total = Evaluations(
                *(
                    ops.int_full((), a + b)
                    for a, b in zip(before, alone.evaluations, strict=True)
                )
            )
            finished[index] = (
                _padded(ops, alone._outcome, settings.wanted.sampling.proposals),
                total,
            )
    if not finished:
        return rows
    sources = np.arange(len(concerns))
    sources[list(finished)] = len(concerns) + np.arange(len(finished))
    new = tree_map(lambda *leaves: ops.xp.stack(leaves), *finished.values())
    return ops.take(ops.join([rows, new], 0), ops.integers(sources))


def _padded(ops: Ops, outcome: Outcome, proposals: int) -> Outcome:
    """Give chains' draws, which stand as their own proposals, as many rows as the others'."""
    sample = outcome.sample
    if sample is None or sample.log_weights.shape[0] == proposals:
        return outcome
    draws, places = sample.log_weights.shape[0], np.arange(proposals)
    theta, log_weights = ops.take(
        (sample.proposals, sample.log_weights), ops.integers(places % draws)
    )
    log_weights = log_weights + ops.array(
        np.where(places < draws, np.log(max(proposals / draws, 1)), -np.inf)
    )
    return outcome._replace(
        sample=sample._replace(proposals=theta, log_weights=log_weights)
    )


def _warn(concerns: np.ndarray[Any, Any], status: np.ndarray[Any, Any]) -> None:
    (doubtful,) = np.nonzero(concerns)
    if doubtful.size:
        failed = np.count_nonzero(status != Status.CONVERGED)
        rows = ", ".join(map(str, doubtful[:10])) + ", …" * (doubtful.size > 10)
        warn(
            f"{doubtful.size} of {concerns.size} fits are not reliable, and {failed} of those"
            f" failed: rows {rows}. See result[i].verdict and result.status.",
            UnreliableWarning,
        )
