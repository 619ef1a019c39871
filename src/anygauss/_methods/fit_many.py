"""`fit_many`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from anygauss._backend.protocol import Array, Tree
from anygauss._density.data_sets import has_rows
from anygauss._density.target import Model, Target, as_args, as_target
from anygauss._errors import Status, UnreliableWarning, warn
from anygauss._inference.fit import stages
from anygauss._methods.approximate import fit_settings
from anygauss._methods.conclude import package
from anygauss._methods.launch import Launch, Plan, Ran, make_problem, solve
from anygauss._positions.skeleton import take_arrays
from anygauss._results.approximation import Approximation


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
    rng: Any = None,
    progress: bool | None = None,
) -> Approximation:
    """Run `fit` for each row of `args`' arrays, a group of data sets at a time.

    Args:
        init: One position, from which all the fits start.
        args: Takes the place of the target's. Each array has a leading axis of data
            sets; numbers and other leaves are shared.

    Returns:
        An `Approximation` with that leading axis. A data set whose fit failed has NaN
        draws, and a `status` that says why.

    Raises:
        ValueError: If the arrays' leading axes differ, or as `fit` does for arguments.

    Warns:
        UnreliableWarning: Once, if any fit is not `reliable`.
    """
    target = copy.copy(as_target(target))
    if args is not None:
        target.args = as_args(args)
    if target.executor is not None:
        raise ValueError("fit_many takes no executor: submit a fit for each data set")
    launch = Launch.of(target, init, starts)
    backend, sets = launch.backend, _count_sets(launch)
    settings = fit_settings(launch, paths, jitter, rank, draws, proposals, sets)
    plan = launch.plan(stages.fit, settings)
    static = plan, sets, _group_size(launch, settings)
    with launch.running(plan, progress):
        ran = backend.call(
            _program, static, launch.model, backend.seed(rng), launch.parameters
        )
    if backend.is_concrete(ran.result.concerns):
        _warn(*map(backend.to_numpy, (ran.result.concerns, ran.result.status)))
    return package(launch, ran, "fit", has_rows)


def _count_sets(launch: Launch) -> int:
    backend = launch.backend
    arrays, skeleton = take_arrays(backend, launch.model.args, has_rows)
    if not arrays or arrays[0].shape[0] == 0:
        raise ValueError("args must hold an array with a leading axis of data sets")
    names = skeleton.names(backend, "args")
    for name, array in zip(names, arrays, strict=True):
        if array.shape[0] != arrays[0].shape[0]:
            raise ValueError(
                f"{name} has {array.shape[0]} rows, but {names[0]} has {arrays[0].shape[0]}:"
                " each array needs a row for each data set. Close over those that are shared."
            )
    return int(arrays[0].shape[0])


def _group_size(launch: Launch, settings: stages.Settings) -> int:
    """Choose how many data sets go in lock step."""
    if launch.ops.on_host and launch.backend.compiles:
        return 1  # There is no overhead to share, and none need wait for the hardest.
    rows = settings.sampling.proposals + 200 + 32 * settings.rank
    elements = 2**21 if launch.ops.on_host else 2**25
    return max(1, elements // (rows * launch.layout.dim))


def _program(static: tuple[Plan, int, int], model: Model, seed: Any, start: Any) -> Ran:
    plan, sets, size = static
    ops = plan.calling.layout.ops
    backend, xp = ops.backend, ops.xp
    data, skeleton = take_arrays(backend, model.args, has_rows)
    shapes = []

    def one_group(indices: Array) -> tuple[Array, ...]:
        args = skeleton.fill(
            backend, [xp.take(array, indices, axis=0) for array in data]
        )
        first = indices[0] if backend.compiles else int(indices[0])
        lead = tuple(indices.shape)
        problem = make_problem(plan, model._replace(args=args), seed, None, lead, first)
        arrays, shape = take_arrays(backend, solve(plan, problem, start))
        shapes.append(shape)
        return tuple(arrays)

    arrays = backend.map_blocks(one_group, ops.arange(sets), size)
    ran: Ran = shapes[-1].fill(backend, arrays)
    return ran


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
