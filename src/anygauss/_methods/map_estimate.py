"""`map_estimate`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anygauss._backend.protocol import Tree
from anygauss._density.target import Target
from anygauss._inference import modes
from anygauss._methods import options
from anygauss._methods.conclude import warn_unconverged
from anygauss._methods.launch import Launch
from anygauss._results.mode import Mode, ModeArrays
from anygauss._results.reporter import Reporter


def map_estimate(
    target: Target | Callable[..., Any],
    init: Tree = None,
    *,
    starts: Tree = None,
    jacobian: bool = False,
    history: int = 10,
    max_iterations: int = 1000,
    tolerance: float | None = None,
) -> Mode:
    """Climb to a mode by L-BFGS, from `init` or from all of `starts` in one batch.

    Args:
        jacobian: Whether to add the constraints' log Jacobian, which gives the mode of
            the unconstrained density.
        history: The L-BFGS pairs kept.
        max_iterations: The most steps.
        tolerance: The distance from the mode to aim for, in sds. By default 4√ε for the
            dtype's ε: 6 × 10⁻⁸ in float64.

    Raises:
        TypeError, ValueError: For a bad argument, start or density.

    Warns:
        ConvergenceWarning: If a path did not reach a mode.
    """
    launch = Launch.of(target, init, starts, jacobian=bool(jacobian))
    if jacobian not in (True, False):
        raise TypeError(f"jacobian must be True or False, got {jacobian!r}")
    settings = modes.Settings(
        options.history(launch, history),
        options.stopping(launch, max_iterations, tolerance)._replace(nudge=True),
        single=starts is None,
    )
    ran = launch.run(launch.plan(modes.find_peaks, settings, bool(jacobian)), 0, False)
    if launch.backend.is_concrete(ran.result.status):
        launch.require_gradient(ran.result.status)
        warn_unconverged(launch.backend.to_numpy(ran.result.status))
    model = launch.model._replace(postprocess=None)
    reporter, _ = Reporter.of(launch.layout, model, launch.target.batched)
    mode: Mode = Mode._assemble(reporter, ModeArrays(ran.result, ran.evaluations))
    if restore := launch.lowered.position:
        mode._restored = restore(mode.position, starts is not None)
    return mode
