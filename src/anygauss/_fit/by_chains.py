"""The draws, the evidence and the verdict, where weights are not enough."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._chains import adaptation, sampler
from anygauss._chains.adaptation import Chains, OutOfBudget, OutOfSupport
from anygauss._chains.diagnostics import Diagnostics, diagnose
from anygauss._chains.pieces import Piece
from anygauss._chains.sampler import Ending, Goal
from anygauss._density.problem import Problem
from anygauss._distributions import smoothing
from anygauss._fit.masses import Masses, measure
from anygauss._fit.search import Modes
from anygauss._fit.weights import Wanted
from anygauss._inference import hazards
from anygauss._inference.outcome import ConcernKind, Outcome, Sample
from anygauss._tuning import CHAINS, DIVERGENT_SHARE, RAISED_MASS

_BRIDGE_ROWS = 500
"""About the effective size of the chains, which is the other side of the bridge."""

_Doubt = tuple[ConcernKind, Array]
"""A concern, with a mask of the coordinates that it names, or `None`."""


def chain_count(draws: int) -> int:
    """Choose a number of chains near `CHAINS` that divides the draws, if there is one."""
    preferred = CHAINS if draws >= 50 * CHAINS else CHAINS // 2
    options = sorted(range(4, 2 * CHAINS), key=lambda count: abs(count - preferred))
    return next((count for count in options if draws % count == 0), preferred)


def start_chains(problem: Problem, modes: Modes, draws: int) -> list[Chains]:
    """Give each mode's piece its own chains."""
    host, count = problem.host, chain_count(draws)
    gaussians, elbos = modes.stacked(host)
    each = -(-draws // count)
    capacity = max(min(8 * each, 2**26 // (count * problem.dim)), each)
    groups = []
    for index, component in enumerate(modes.components):
        own_first = np.roll(np.arange(len(elbos)), -index)
        piece = (
            Piece(*host.take((gaussians, elbos), own_first)) if len(elbos) > 1 else None
        )
        groups.append(
            adaptation.start(
                problem, component.candidate.gaussian, piece, count, capacity
            )
        )
        # So that each has some states.
        adaptation.advance(problem, groups[-1], rate=1.0)
    return groups


def run_chains(
    problem: Problem, wanted: Wanted, outcome: Outcome, groups: list[Chains]
) -> Outcome:
    """Sample every piece to the goal, weigh the pieces, and judge the draws."""
    draws, count = wanted.sampling.draws, len(groups[0].state.z)
    goal, alone = Goal(-(-draws // count), wanted.min_ess), len(groups) == 1
    shares = np.full(len(groups), 1 / len(groups))
    # The pieces' shares are known only once they have been sampled, and may ask for more.
    for effort in (1, 2, 4, 8):
        goals = [goal] if alone else [_part_of(goal, x, effort) for x in shares]
        with problem.reserving(len(groups) * (_BRIDGE_ROWS * effort + 300)):
            ending = _sample_all(problem, groups, goals)
        masses = measure(problem, groups, _BRIDGE_ROWS * effort)
        shares = masses.shares
        states, diverging = _interleave(problem, groups, shares, goal.each)
        if alone and draws % count == 0:
            found = groups[0].history.diagnostics(goal.each)  # The last check's.
        else:
            found = diagnose(states[:, : max(draws // count, 1)])
        short = not alone and found.ess.min() < wanted.min_ess
        if ending is not Ending.REACHED or (masses.certain and not short):
            break

    sample = _sample_of(problem, draws, states, diverging, found, masses)
    outcome = outcome._replace(sample=sample, log_evidence=masses.log_evidence)
    doubts = _hazards(problem, outcome, groups, masses, ending)
    if ending is not Ending.REACHED or short:
        doubts = chain(doubts, _shortcomings(found, count, wanted.min_ess, ending))
    for kind, coordinates in doubts:
        outcome = outcome.doubted(problem.host, np.True_, kind, coordinates)
    noise = float(problem.density.noise(problem.ops.array(masses.log_evidence)))
    error = math.inf if outcome.concerns else masses.error + noise
    return outcome._replace(log_evidence_se=np.asarray(error))


def _sample_of(
    problem: Problem,
    draws: int,
    states: Array,
    diverging: Array,
    found: Diagnostics,
    masses: Masses,
) -> Sample:
    """Shuffle `[chains, each]` states into draws. That is done in place, to spare memory."""
    shuffle = problem.generator.permutation(draws)
    places = np.arange(diverging.size).reshape(diverging.shape)
    places = _chain_after_chain(places, draws)
    flat = states.reshape(-1, problem.dim)
    for columns in np.array_split(flat, 1 + flat.size // 2**22, axis=1):
        columns[:draws] = columns[places[shuffle]]
    smoothed = smoothing.smooth(problem.host, masses.heaviest.log_weights)
    return Sample(
        proposals=(flat := flat[:draws]),
        log_weights=np.full(draws, masses.log_evidence),
        draws=flat,
        pareto_k=smoothed.pareto_k,
        weights_ess=smoothed.ess,
        ess=np.asarray(np.nan_to_num(found.ess.min(), nan=draws)),
        chains=np.asarray(len(states)),
        order=np.argsort(shuffle),
        diverging=diverging.ravel()[places],
        r_hat=np.asarray(np.fmax.reduce(found.r_hat)),
    )


def _shortcomings(
    found: Diagnostics, count: int, min_ess: float, ending: Ending
) -> Iterator[_Doubt]:
    """Say how chains fell short of their goal, and in which coordinates most."""
    if ending is Ending.HOPELESS:
        yield ConcernKind.BUDGET, None
    if (slow := ~(found.ess >= min_ess)).any():
        yield ConcernKind.LOW_ESS, slow & (found.ess <= 2 * found.ess.min())
    if (apart := found.r_hat > sampler.r_hat_limit(count, min_ess)).any():
        excess = found.r_hat - 1
        yield ConcernKind.R_HAT, apart & (excess >= np.fmax.reduce(excess) / 2)


def _hazards(
    problem: Problem,
    outcome: Outcome,
    groups: list[Chains],
    masses: Masses,
    ending: Ending,
) -> Iterator[_Doubt]:
    """Say what may be wrong with draws, however well the chains have mixed."""
    sample: Any = outcome.sample
    if ending is Ending.RUNAWAY:
        runaways = [sampler.runaways(problem, chains) for chains in groups]
        yield ConcernKind.IMPROPER, np.any(runaways, axis=0)
    divergent = [chains.history.divergent_share for chains in groups]
    if masses.shares @ divergent > DIVERGENT_SHARE:
        yield ConcernKind.DIVERGENCES, _where_diverging(sample)
    if not masses.certain:
        yield ConcernKind.MODE_MASSES, None
    cut = problem.run_from_host(hazards.cut_by_rounding, None, sample.draws)
    if cut.any():
        yield ConcernKind.IMPROPER, cut
    if problem.ledger.first_error:
        inputs = outcome.gaussian, masses.heaviest
        if problem.run_from_host(hazards.raised_mass, None, *inputs) > RAISED_MASS:
            yield ConcernKind.EXCEPTIONS, None


def _chain_after_chain(states: Array, draws: int) -> Array:
    """Flatten `[chains, each]`. If the chains cannot be equally long, the remainder comes last."""
    whole, remainder = divmod(draws, len(states))
    return np.concatenate([*states[:, :whole], states[:remainder, -1]])


def _part_of(goal: Goal, share: float, effort: int) -> Goal:
    """Give a piece's goal. One with few draws to give still needs its mass measured."""
    part = min(max(share * effort, 0.25), effort)
    return Goal(math.ceil(goal.each * part), goal.min_ess * part)


def _sample_all(problem: Problem, groups: list[Chains], goals: list[Goal]) -> Ending:
    ending = Ending.REACHED
    for chains, goal in zip(groups, goals, strict=True):
        try:
            own = sampler.sample(problem, chains, goal)
        except (OutOfBudget, OutOfSupport):
            return Ending.HOPELESS
        ending = ending if own is Ending.REACHED else own
    return ending


def _interleave(
    problem: Problem, groups: list[Chains], shares: Array, each: int
) -> tuple[Array, Array]:
    """Make `[chains, each]` draws, of which each piece fills its share, at random places."""
    if len(groups) == 1:
        kept = groups[0].history.spaced(each)
        return kept.theta, np.diff(kept.divergences, prepend=0) > 0
    count, generator = len(groups[0].state.z), problem.generator
    levels = (np.arange(count * each) + generator.random()) / (count * each)
    owners = np.searchsorted(np.cumsum(shares)[:-1], levels)
    owners = generator.permutation(owners).reshape(count, each)
    states = np.empty((count, each, problem.dim))
    diverging = np.zeros((count, each), bool)
    for index, chains in enumerate(groups):
        places = owners == index
        if most := places.sum(axis=1).max():
            kept = chains.history.spaced(most)
            used = np.arange(most) < places.sum(axis=1)[:, None]
            states[places] = kept.theta[used]
            diverging[places] = (np.diff(kept.divergences, prepend=0) > 0)[used]
    return states, diverging


def _where_diverging(sample: Sample) -> Array:
    """Mark the coordinates whose draws lie furthest off centre where chains diverged."""
    draws = sample.draws
    there = draws[sample.order[sample.diverging]].mean(axis=0)
    shift = np.abs(there - draws.mean(axis=0)) / draws.std(axis=0)
    return shift >= 0.8 * np.nanmax(shift, initial=0)
