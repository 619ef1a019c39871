"""Stopping rules that make a peer's optimiser as accurate as ours, and no more."""

from __future__ import annotations

from collections.abc import Callable

from benchmarks.common.arrays import Array, to_numpy
from benchmarks.common.problems import Problem
from benchmarks.common.timing import Task
from benchmarks.speed.settings import MODE_TOLERANCE


def loosest_tolerance(
    problem: Problem, optimise: Callable[[float], Array], goal: float
) -> float:
    """Tighten a gradient tolerance until the mode's error is within twice `goal`."""
    goal, tolerance = max(goal, MODE_TOLERANCE), 1.0
    while tolerance > 1e-10:
        error = problem.mode_error(to_numpy(optimise(tolerance)))
        if error <= 2 * goal:
            break
        tolerance *= max(goal / error, 0.03)
    return tolerance


def optimiser_task(problem: Problem, optimise: Callable[[float], Array]) -> Task:
    """Time `optimise(tolerance)`, whose tolerance is tuned after the first call."""
    tolerance = 1e-4

    def tune(goal: float) -> None:
        nonlocal tolerance
        tolerance = loosest_tolerance(problem, optimise, goal)

    return Task(lambda _: optimise(tolerance), tune=tune)
