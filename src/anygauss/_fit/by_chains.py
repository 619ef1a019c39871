"""The draws, the evidence and the verdict, where weights are not enough."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._chains import adaptation, bridge, sampler
from anygauss._chains.adaptation import Chains, OutOfBudget, OutOfSupport
from anygauss._chains.diagnostics import diagnose
from anygauss._chains.pieces import Piece
from anygauss._chains.sampler import Ending, Goal
from anygauss._density.problem import Problem
from anygauss._distributions import resampling, smoothing
from anygauss._distributions.factored import HALF_LOG_2PI
from anygauss._fit.search import Modes
from anygauss._fit.weights import Wanted
from anygauss._inference import hazards
from anygauss._inference.outcome import ConcernKind, Outcome, Sample
from anygauss._inference.proposals import Batch
from anygauss._tuning import CHAINS, DIVERGENT_SHARE, RAISED_MASS

_BRIDGE_ROWS = 500
"""About the effective size of the chains, which is the other side of the bridge."""

_MASS_ERROR = 0.025
"""The standard error allowed in a mode's share: that of 400 independent draws."""


class _Mass(NamedTuple):
    """A piece's log evidence, with the proposals that measured it."""

    log_evidence: float
    error: float
    batch: Batch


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
    goal, ending = Goal(-(-draws // count), wanted.min_ess), Ending.REACHED
    shares, masses = np.full(len(groups), 1 / len(groups)), list[_Mass]()
    # The pieces' shares are known only once they have been sampled, and may ask for more.
    for effort in (1, 2, 4, 8):
        goals = (
            [_part_of(goal, share, effort) for share in shares]
            if len(groups) > 1
            else [goal]
        )
        with problem.reserving(len(groups) * (_BRIDGE_ROWS * effort + 300)):
            ending = _sample_all(problem, groups, goals)
        masses = [_measure(problem, chains, _BRIDGE_ROWS * effort) for chains in groups]
        logs = np.array([mass.log_evidence for mass in masses])
        shares = np.exp(logs - problem.host.logsumexp(logs))
        states, diverging = _interleave(problem, groups, shares, goal.each)
        if len(groups) == 1 and draws % count == 0:
            found = groups[0].history.diagnostics(goal.each)  # The last check's.
        else:
            found = diagnose(states[:, : max(draws // count, 1)])
        uncertain = not _share_error(shares, masses) < _MASS_ERROR
        short = len(groups) > 1 and found.ess.min() < wanted.min_ess
        if ending is not Ending.REACHED or not (uncertain or short):
            break

    shuffle = problem.generator.permutation(draws)
    places = _chain_after_chain(
        np.arange(diverging.size).reshape(diverging.shape), draws
    )
    flat = states.reshape(-1, problem.dim)[places[shuffle]]
    evidence = problem.host.logsumexp(logs)
    heaviest = masses[int(np.argmax(shares))].batch
    smoothed = smoothing.smooth(problem.host, heaviest.log_weights)
    sample = Sample(
        proposals=flat,
        log_weights=np.full(draws, evidence),
        draws=flat,
        pareto_k=smoothed.pareto_k,
        weights_ess=smoothed.ess,
        ess=np.asarray(np.nan_to_num(found.ess.min(), nan=draws)),
        chains=np.asarray(count),
        order=np.argsort(shuffle),
        diverging=diverging.ravel()[places],
        r_hat=np.asarray(np.fmax.reduce(found.r_hat)),
    )
    error = math.hypot(
        *(
            share * mass.error
            for share, mass in zip(shares, masses, strict=True)
            if share
        )
    )
    outcome = outcome._replace(sample=sample, log_evidence=evidence)

    def doubt(kind: ConcernKind, holds: object, coordinates: Array = None) -> None:
        nonlocal outcome
        outcome = outcome.doubted(problem.host, np.bool(holds), kind, coordinates)

    if ending is Ending.RUNAWAY:
        doubt(
            ConcernKind.IMPROPER,
            True,
            np.any([sampler.runaways(problem, c) for c in groups], axis=0),
        )
    if ending is not Ending.REACHED or short:
        slow = ~(found.ess >= wanted.min_ess)
        apart = found.r_hat > sampler.r_hat_limit(count, wanted.min_ess)
        doubt(ConcernKind.BUDGET, ending is Ending.HOPELESS)
        doubt(
            ConcernKind.LOW_ESS, slow.any(), slow & (found.ess <= 2 * found.ess.min())
        )
        doubt(
            ConcernKind.R_HAT,
            apart.any(),
            apart & (found.r_hat - 1 >= (sample.r_hat - 1) / 2),
        )
    divergent = (
        shares @ [chains.history.divergent_share for chains in groups] > DIVERGENT_SHARE
    )
    doubt(
        ConcernKind.DIVERGENCES,
        divergent,
        _where_diverging(states, diverging) if divergent else None,
    )
    doubt(ConcernKind.MODE_MASSES, uncertain)
    cut = problem.run_from_host(hazards.cut_by_rounding, None, flat)
    doubt(ConcernKind.IMPROPER, cut.any(), cut)
    if problem.ledger.first_error:
        raised = problem.run_from_host(
            hazards.raised_mass, None, outcome.gaussian, heaviest
        )
        doubt(ConcernKind.EXCEPTIONS, raised > RAISED_MASS)
    error += float(problem.density.noise(problem.ops.array(evidence)))
    return outcome._replace(
        log_evidence_se=np.asarray(math.inf if outcome.concerns else error)
    )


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


def _measure(problem: Problem, chains: Chains, rows: int) -> _Mass:
    ledger, size = problem.ledger, max(2**23 // problem.dim, 25)
    rejected, raised = ledger.rejected, ledger.raised
    parts = [
        problem.run_from_host(
            bridge.propose, min(size, rows), chains.geometry, problem.new_index()
        )
        for _ in range(-(-rows // size))
    ]
    theta, ratios = problem.host.join(parts, 0)
    by_exception = (
        np.mean(ratios == -math.inf)
        * int(ledger.raised - raised)
        / max(int(ledger.rejected - rejected), 1)
    )
    at_chains = chains.history.ratios() + problem.dim * HALF_LOG_2PI
    batch = Batch(theta, ratios, np.asarray(by_exception))
    if chains.settled:
        return _Mass(*bridge.bridge(at_chains, ratios), batch)
    # The states' ratios are to earlier flows, so the proposals must do alone.
    evidence = max(
        float(resampling.log_mean(problem.host, ratios)), float(at_chains.min())
    )
    return _Mass(evidence, math.inf, batch)


def _share_error(shares: Array, masses: list[_Mass]) -> float:
    """Give the largest standard error of a share, by the delta method."""
    errors = np.minimum([mass.error for mass in masses], 10.0)
    slopes = np.diag(shares) - np.outer(shares, shares)
    return float(np.sqrt(slopes**2 @ errors**2).max())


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


def _where_diverging(states: Array, diverging: Array) -> Array:
    """Mark the coordinates whose draws lie furthest off centre where chains diverged."""
    shift = np.abs(
        states[diverging].mean(axis=0) - states.mean(axis=(0, 1))
    ) / states.std(axis=(0, 1))
    return shift >= 0.8 * np.nanmax(shift, initial=0)
