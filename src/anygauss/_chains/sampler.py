"""Running chains until their draws are good enough, or it is plain that they will not be."""

from __future__ import annotations

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._chains.adaptation import Chains, OutOfBudget, adapt, advance, learn
from anygauss._chains.diagnostics import diagnose
from anygauss._chains.history import History
from anygauss._density.problem import Problem, log_densities
from anygauss._density.quiet import quietly
from anygauss._inference import hazards
from anygauss._tuning import DIVERGENT_SHARE, LEAST_ESS, WINDOW

_SHORTEST_JUDGED = 50
"""The draws of a chain: in fewer, autocorrelations are mostly noise."""

_SCREENED = 100
"""The coordinates that a check along the way looks at: the most autocorrelated."""

_EFFICIENT = 0.1
"""The effective share of the states, above which a short run gains little by learning again."""


class Goal(NamedTuple):
    """The draws that each chain gives, and the effective size of them all."""

    each: int
    min_ess: float


class Ending(Enum):
    """Why chains stopped."""

    REACHED = auto()
    HOPELESS = auto()
    """The budget would not do."""
    RUNAWAY = auto()
    """They spread without end."""


def r_hat_limit(chains: int, ess: float) -> float:
    """Give the R-hat that chains which have mixed stay under, at this effective size.

    R-hat² − 1 is then about χ²/ESS, with a degree of freedom for each half chain. The
    largest of thousands of those is under three times its mean.
    """
    return max(math.sqrt(1 + 3 * 2 * chains / max(ess, LEAST_ESS)), 1.01)


def _warm_up(problem: Problem, chains: Chains) -> None:
    """Run what is left of two short windows, learning after each."""
    search = True
    while len(chains.spreads) < 3:
        adapt(problem, chains, WINDOW - chains.history.transitions % WINDOW)
        layers = chains.geometry.flow.layers
        _learn_again(problem, chains, 2 * WINDOW, search)
        # Layers that the chains' own draws have confirmed need no third search.
        search = not layers or chains.geometry.flow.layers is not layers
    if not chains.settled:
        _settle(problem, chains)


def sample(problem: Problem, chains: Chains, goal: Goal) -> Ending:
    """Go on to the goal. While it is far off, learn again from ever longer windows."""
    _warm_up(problem, chains)
    if runaways(problem, chains).any():
        return Ending.RUNAWAY
    ledger, count = problem.ledger, len(chains.state.z)
    judged = max(goal.each, _SHORTEST_JUDGED)
    needed = max(goal.min_ess * judged / goal.each, LEAST_ESS)
    chains.history.capacity = max(chains.history.capacity, 2 * judged)
    wanted = min(3 * chains.window, judged)
    while True:
        history, rows, before = chains.history, ledger.rows, chains.history.transitions
        while history.transitions < wanted or len(history) < min(wanted, judged):
            advance(problem, chains)
        taken = history.transitions
        whole = _least_ess(history.slowest(_SCREENED))
        problem.note = f"ESS {min(whole, needed):.0f} of {needed:.0f}"
        # Smaller steps may yet end the divergences.
        too_bold = (
            history.divergent_share > DIVERGENT_SHARE and chains.acceptance < 0.95
        )
        shortfall = needed / whole
        if len(history) >= judged and shortfall <= 1:
            shortfall = _shortfall(chains, goal, judged, needed, whole)
        enough = len(history) >= judged and shortfall <= 1
        if enough and not too_bold:
            return Ending.REACHED
        if runaways(problem, chains).any():
            return Ending.RUNAWAY
        if taken > before:
            rows_per_transition = (ledger.rows - rows) / (taken - before)
            if _is_out_of_reach(problem, rows_per_transition * taken * (shortfall - 1)):
                return Ending.HOPELESS

        # What has been kept is given up only while it is a small part of what is needed.
        ripe = taken >= 3 * chains.window
        affordable = ledger.limit is None or ledger.rows < ledger.limit / 2
        slow = shortfall > 4 and (whole < _EFFICIENT * count * taken or shortfall > 16)
        if ripe and affordable and (slow or too_bold):
            if history.divergent_share > DIVERGENT_SHARE:
                chains.acceptance = (1 + chains.acceptance) / 2
            _learn_again(problem, chains, taken)
            chains.window *= 2
            _settle(problem, chains)
            wanted = 3 * chains.window
        elif enough:
            return Ending.REACHED
        else:
            growth = min(max(1.1 * shortfall, 1.15), 2)
            wanted = max(math.ceil(taken * growth), min(judged, 3 * taken))


def _is_out_of_reach(problem: Problem, rows_to_go: float) -> bool:
    """Judge once a fifth of the budget is spent. Learning may yet gain a factor of ten."""
    limit, spent = problem.ledger.limit, problem.ledger.rows
    return limit is not None and spent > limit / 5 and rows_to_go > 10 * (limit - spent)


def _shortfall(
    chains: Chains, goal: Goal, judged: int, needed: float, whole: float
) -> float:
    """Give the factor by which the draws that would be returned fall short."""
    history, count = chains.history, len(chains.state.z)
    found = history.diagnostics(judged)
    ess = float(found.ess.min())
    if judged > goal.each >= 4:
        ess = min(
            ess, float(history.diagnostics(goal.each).ess.min()) * judged / goal.each
        )
    # Then the draws are as good as independent, and what is missing is the estimate's noise.
    if whole > 2 * count * judged:
        return 1.0
    excess = (float(np.nanmax(found.r_hat, initial=1)) - 1) / (
        r_hat_limit(count, needed) - 1
    )
    return max(needed / ess, excess)


def _least_ess(draws: Array) -> float:
    """Give the least effective size of `[chains, n, d]` draws."""
    return max(float(np.nan_to_num(diagnose(draws).ess.min())), 1.0)


def _learn_again(
    problem: Problem, chains: Chains, transitions: int, search: bool = True
) -> None:
    """Learn from the last transitions, and from as many older rows as the dimension needs."""
    rows = max(transitions * len(chains.state.z), 3 * problem.dim // 2)
    chains.notebook = chains.notebook.latest(rows)
    learn(problem, chains, search)


def _settle(problem: Problem, chains: Chains) -> None:
    """Fit the step size to new coordinates, and then fix it."""
    adapt(problem, chains, max(chains.window // 2, WINDOW // 2))
    # Until new states have been kept, the last ones are the best there are.
    earlier, chains.history = chains.history, History(chains.history.capacity)
    try:
        advance(problem, chains)
    except OutOfBudget:
        chains.history = earlier
        raise
    chains.settled = True


def runaways(problem: Problem, chains: Chains) -> Array:
    """Mark the coordinates along which the posterior seems to have no end.

    Either their spread has more than doubled, three lessons in a row; or, for the one
    that has grown most, the density is no lower a billion times further out; or the draws run
    up to an overflow.
    """
    spreads, draws = np.array(chains.spreads[-4:]), chains.notebook.read().draws
    growing = np.all(spreads[1:] > 2 * spreads[:-1], axis=0) & (
        spreads[-1] > 30 * spreads[0]
    )
    growing &= len(chains.spreads) > 4
    growth = np.ptp(draws, axis=0) / np.maximum(chains.spreads[0], 1e-300)
    widest = int(np.argmax(growth))
    if growth[widest] > 20:  # A normal's range is 5 times that spread.
        ends = draws[[np.argmin(draws[:, widest]), np.argmax(draws[:, widest])]]
        far = ends.copy()
        far[:, widest] += 1e9 * (ends[:, widest] - ends[::-1, widest])
        with quietly():
            near, beyond = problem.run_from_host(
                log_densities, None, np.concatenate([ends, far])
            ).reshape(2, 2)
        growing[widest] |= np.any(beyond > near - 1)
    if hazards.may_be_cut(problem.host, draws.min(axis=0), draws.max(axis=0)).any():
        growing |= problem.run_from_host(
            hazards.cut_by_rounding, None, np.resize(draws[::-1], (400, problem.dim))
        )
    return growing
