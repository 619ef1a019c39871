"""`map_estimate`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anygauss._backend.protocol import Tree
from anygauss._density.target import Target
from anygauss._inference import modes
from anygauss._methods import options
from anygauss._methods.conclude import evaluations_of, warn_unconverged
from anygauss._methods.placement import bind
from anygauss._methods.prepare import Plan, PreparedTarget
from anygauss._positions.skeleton import take_arrays
from anygauss._positions.transform import Transform, constrain
from anygauss._results.mode import Mode, ModeArrays, ModeShape


def map_estimate(
    target: Target | Callable[..., Any],
    init: Tree = None,
    *,
    starts: Tree = None,
    jacobian: bool = False,
    history: int = 10,
    max_iterations: int = 1000,
    tolerance: float | None = None,
    max_evaluations: int | None = None,
) -> Mode:
    """Climb to a mode by L-BFGS, from `init` or from all of `starts` in one batch.

    Args:
        jacobian: Whether to add the constraints' log Jacobian, which gives the mode of
            the unconstrained density.
        history: The L-BFGS pairs kept.
        max_iterations: The most steps.
        tolerance: The distance from the mode to aim for, in sds. By default 4√ε for the
            dtype's ε: 6 × 10⁻⁸ in float64.
        max_evaluations: The most rows that your functions are given.

    Raises:
        TypeError, ValueError: For a bad argument, start or density.

    Warns:
        ConvergenceWarning: If a path did not reach a mode.
    """
    if jacobian not in (True, False):
        raise TypeError(f"jacobian must be True or False, got {jacobian!r}")
    prepared = PreparedTarget.of(target, init, starts, 0, jacobian=bool(jacobian))
    settings = modes.Settings(
        options.history(prepared, history),
        options.stopping(prepared, max_iterations, tolerance)._replace(nudge=True),
        single=starts is None,
    )
    with prepared.running("map_estimate", False):
        problem = bind(
            prepared, options.budget(prepared, max_evaluations), width=prepared.rows
        )
        peaks = prepared.run(problem, Plan(modes.find_peaks, settings, confines=False))
        if problem.backend.is_concrete(peaks.status):
            prepared.require_gradient(peaks.status)
            warn_unconverged(problem.backend.to_numpy(peaks.status))
        peaks = prepared.ops.receive(peaks, problem.ops)
        transform = Transform(prepared.layout, prepared.model.constraints)
        position = constrain(transform, peaks.position)
        if restore := prepared.lowered.position:
            position = restore(position, starts is not None)
    leaves, rest = take_arrays(prepared.backend, position)
    arrays = ModeArrays(peaks, leaves, evaluations_of(problem.ledger.counts))
    mode: Mode = Mode._assemble(ModeShape(prepared.layout, rest), arrays)
    return mode
