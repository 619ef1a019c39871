"""Stages 1 to 4 of `fit`, repeated for as long as the later ones find new modes."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._inference.fit import candidates, search
from anygauss._inference.fit.candidates import Candidate
from anygauss._inference.fit.probe import PROBED_UP_TO, Shoulder, outliers, probe
from anygauss._inference.fit.search import Found
from anygauss._inference.fit.weigh import Batch, unweighed, weigh
from anygauss._inference.proposals import SLOTS, Mixture, allocate
from anygauss._inference.starts import Spread


class _State(NamedTuple):
    """The modes, their Gaussians, and the proposals from those.

    Attributes:
        again: Whether there are leads left for the search to follow.
        stale: Whether the Gaussians have changed since `batch` was drawn.
    """

    found: Found
    fitted: Candidate
    mixture: Mixture
    batch: Batch
    again: Array
    stale: Array
    shoulder: Shoulder


def survey(
    problem: Problem, starts: Array, spread: Spread | None, rank: int, rows: int
) -> tuple[Found, Candidate, Batch]:
    """Search, refine, probe, and weigh `rows` proposals unless that is 0."""
    ops, xp, lead, init = problem.ops, problem.xp, problem.lead, starts[..., 0, :]
    no, jitter = ops.flags(lead, False), 0.0 if spread is None else spread.jitter
    unseen = Shoulder(init, xp.ones_like(init), no)

    def refined(state: _State, news: Array, shoulder: Shoulder) -> _State:
        fitted = candidates.refine_all(
            problem, state.fitted, state.found.peaks, init, news, shoulder
        )
        log_mass = candidates.log_masses(problem, fitted)
        mixture = allocate(ops, fitted.gaussian, log_mass, SLOTS)
        alive = xp.any(log_mass > -math.inf, axis=-1)
        return state._replace(fitted=fitted, mixture=mixture, stale=alive)

    def probed(state: _State, wanted: Array) -> _State:
        leads, again, shoulder = probe(
            problem, state.mixture, state.found, jitter, wanted
        )
        found = search.follow(problem, state.found, leads, again)
        return state._replace(found=found, again=again, shoulder=shoulder)

    def weighed(state: _State, wanted: Array) -> _State:
        batch = weigh(problem, state.mixture, rows, wanted)
        paths = state.found.leads.shape[-2]
        leads, again = outliers(problem, batch.theta, batch.log_weights, paths)
        found = search.follow(problem, state.found, leads, again)
        return state._replace(found=found, batch=batch, again=again, stale=no)

    def one_pass(old: _State) -> _State:
        found = search.search(problem, old.found, spread)
        known, modes = (search.count_modes(problem, f) for f in (old.found, found))
        news = old.again & ((known == 0) | (modes > known))
        state = old._replace(found=found, again=no, shoulder=unseen)
        due = news | old.shoulder.seen
        state = problem.when(due, partial(refined, state, news, old.shoulder), state)
        due = news & (modes > 0)
        state = problem.when(due, partial(probed, state, due), state)
        due = state.stale & ~state.again
        return problem.when(due, partial(weighed, state, due), state) if rows else state

    nobody = candidates.absent(problem, rank, SLOTS)
    empty = Mixture(nobody.gaussian, ops.counter(lead, 1), ops.counter((*lead, SLOTS)))
    found, batch = (
        search.prepare(problem, starts, spread),
        unweighed(problem, empty, rows),
    )
    state = _State(found, nobody, empty, batch, ~no, no, unseen)
    if problem.dim <= PROBED_UP_TO:
        state = problem.loop(lambda state: state.again, one_pass, state)
        return state.found, state.fitted, state.batch
    found = search.search(problem, found, spread)
    state = refined(state._replace(found=found), ~no, unseen)
    batch = weigh(problem, state.mixture, rows, state.stale) if rows else batch
    return found, state.fitted, batch
