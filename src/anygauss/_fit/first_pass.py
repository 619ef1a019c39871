"""The part of `fit` that has a fixed shape, and so can be compiled and batched.

It climbs, fits one Gaussian, weighs, and looks around. For an easy posterior that is all.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygauss._backend.ops import Ops, tree_map
from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._distributions import factored
from anygauss._errors import Status
from anygauss._fit import candidates, weights
from anygauss._fit.candidates import Candidate, Refinement
from anygauss._fit.weights import Wanted
from anygauss._inference import finish, modes, scouting
from anygauss._inference.elbo import FRESH_DRAWS
from anygauss._inference.mixture import Mixture, heaviest_component, single
from anygauss._inference.modes import Ends
from anygauss._inference.outcome import ConcernKind, Outcome, PathRecord
from anygauss._inference.scouting import Leads
from anygauss._inference.starts import Spread
from anygauss._optimize.lbfgs import Stopping
from anygauss._tuning import CLIMB_ITERATIONS, MOST_MODES, UNSEEN_MASS

HISTORY = 10
MOST_RIVALS = MOST_MODES + 2
STOPPING = Stopping(max_iterations=CLIMB_ITERATIONS, tolerance=0.03, nudge=True)


class Settings(NamedTuple):
    """The arguments of `anygauss.fit`.

    Attributes:
        rank: At most the dimension.
        last: Whether no driver can follow, so that there must be draws whatever happens.
    """

    spread: Spread | None
    rank: int
    wanted: Wanted
    last: bool

    @property
    def refinement(self) -> Refinement:
        """How to refine a Gaussian."""
        return Refinement(
            self.rank, patient=self.last or not self.wanted.sampling.draws
        )

    @property
    def jitter(self) -> float:
        """How far around the start modes are expected."""
        return 0.0 if self.spread is None else self.spread.jitter


class Survey(NamedTuple):
    """What lies beyond the Gaussians.

    Attributes:
        rivals: Modes that they lack, highest first.
        wide: The most surprising probe, `[..., d]`: perhaps on a mode-less shoulder.
        unseen: Whether much of the mass lies beyond their bulk.
    """

    rivals: Ends
    wide: Array
    unseen: Array


class FirstPass(NamedTuple):
    """What the pass found.

    Attributes:
        peak: The end that the candidate came from, with an axis of length 1.
        ends: Those of all the first climbs, the method's own paths first.
        survey: Empty unless the candidate is `hopeful`: close enough for weights to be tried.
        even: Whether the weights were drawn, and will do.
        settled: Whether there is nothing left to do.
    """

    outcome: Outcome
    candidate: Candidate
    peak: Ends
    ends: Ends
    survey: Survey
    hopeful: Array
    even: Array
    settled: Array

    @property
    def centre(self) -> Array:
        """A point in the bulk."""
        return self.outcome.centre

    def checked(self, ops: Ops, status: Array, exhausted: Array) -> FirstPass:
        """See `Outcome.checked`. A driver may still save a pass that found no Gaussian."""
        return self._replace(outcome=self.outcome.checked(ops, status, exhausted))


def first_pass(problem: Problem, settings: Settings, starts: Array) -> FirstPass:
    """Take the pass from `[..., starts, d]`, or from around the one row of `init`."""
    ops, xp, sampling = problem.ops, problem.xp, settings.wanted.sampling
    with problem.reserving(sampling.proposals + FRESH_DRAWS):
        ends = modes.ends_of(
            ops, modes.ascend(problem, starts, settings.spread, HISTORY, STOPPING)
        )
        peak = ops.take(ends, xp.argmax(rough_log_mass(ops, ends), axis=-1)[..., None])
        mean, scale = peak.position[..., 0, :], peak.scale[..., 0, :]
        nowhere = ops.full(problem.batch_shape, -math.inf)
        # A climb that never arrived may be far down a funnel. The driver knows better starts.
        usable = (peak.status[..., 0] != int(Status.MAX_ITERATIONS)) | settings.last
        candidate = problem.when(
            usable,
            lambda: candidates.refine(
                problem, settings.refinement, mean, scale, nowhere
            ),
            Candidate(
                factored.diagonal(ops, mean, scale, settings.rank), nowhere, -nowhere
            ),
        )
    paths = starts.shape[-2] if settings.spread is None else settings.spread.paths
    outcome = finish.best_of(problem, _record(problem, ends, paths, candidate))
    outcome = finish.doubt_divergence(ops, outcome, ends)
    mixture = single(ops, candidate.gaussian)
    even = candidate.elbo > -math.inf
    heaviest = None
    hopeful = weights.promising(problem, settings.last, candidate)
    if sampling.draws:
        outcome, even = problem.when(
            hopeful | settings.last,
            lambda: weights.weigh(problem, settings.wanted, outcome, mixture, 0),
            (weights.unweighed(problem, outcome, sampling), hopeful),
        )
        even, heaviest = even & hopeful, _heaviest(problem, outcome)

    # A doubtful Gaussian may be in a funnel's neck, so the driver looks around a better one.
    fits = hopeful | settings.last
    known = (
        settings.jitter,
        mixture,
        candidate.elbo,
        starts[..., 0, :],
        peak,
        ends,
        heaviest,
        0,
    )
    survey = problem.when(
        fits, lambda: look_around(problem, *known), _no_survey(ops, ends, fits)
    )
    alone = xp.all(survey.rivals.value == -math.inf, axis=-1)
    settled = fits & alone & even & ~(survey.unseen & bool(sampling.draws))
    if settings.last:
        outcome = outcome.doubted(ops, ~alone, ConcernKind.OTHER_MODES)
        outcome = outcome.doubted(ops, ~settled, ConcernKind.UNFINISHED)
    return FirstPass(outcome, candidate, peak, ends, survey, hopeful, even, settled)


def _no_survey(ops: Ops, ends: Ends, no: Array) -> Survey:
    rivals = ops.take(ends, ops.int_full((*no.shape, MOST_RIVALS)))
    return Survey(
        rivals._replace(value=rivals.value - math.inf), ends.position[..., 0, :], no
    )


def look_around(
    problem: Problem,
    jitter: float,
    mixture: Mixture,
    log_mass: Array,
    init: Array,
    known: Ends,
    climbed: Ends,
    heaviest: Leads | None,
    index: Any,
) -> Survey:
    """Probe around the Gaussians and the start, climb from any surprise, and sift the ends.

    Args:
        known: The modes that the mixture stands for.
        climbed: Other ends to sift.
        heaviest: More points to climb from.
    """
    ops, xp, axis = problem.ops, problem.xp, len(problem.batch_shape)
    rays, unseen, haloed = scouting.probe(problem, mixture, log_mass, index)
    leads = [rays] if heaviest is None else [rays, heaviest]
    if jitter:
        leads.append(
            scouting.probe_start(problem, mixture, log_mass, init, jitter, index)
        )
    best = ops.join(leads, axis)
    if problem.density.differenced:  # Each climb then costs as much as all the probes.
        best = ops.take(best, ops.backend.largest(best.surprise, 2))
    far = scouting.follow(problem, heaviest_component(ops, mixture), log_mass, best)
    rivals = scouting.rivals(problem, mixture, known, ops.join([climbed, far], axis))
    places = ops.arange(MOST_RIVALS)
    order = xp.argsort(-rivals.value, axis=-1)
    rivals = ops.take(rivals, xp.take(order, places % order.shape[-1], axis=-1))
    rivals = rivals._replace(
        value=xp.where(places < order.shape[-1], rivals.value, -math.inf)
    )
    wide = ops.pick(rays.position, xp.argmax(rays.surprise, axis=-1))
    return Survey(rivals, wide, haloed | (unseen > log_mass + math.log(UNSEEN_MASS)))


def rough_log_mass(ops: Ops, ends: Ends) -> Array:
    """Rank ends by height and rough width. One that is no mode comes after those that are."""
    xp = ops.xp
    mass = ops.replace_nonfinite(
        ends.value + xp.sum(xp.log(ends.scale), axis=-1), -math.inf
    )
    arrived = (ends.status == int(Status.CONVERGED)) & (mass > -math.inf)
    return xp.where(arrived | ~xp.any(arrived, axis=-1, keepdims=True), mass, -math.inf)


def _heaviest(problem: Problem, outcome: Any) -> Leads:
    """Give the two heaviest proposals, which may lie on the slope of a narrow mode."""
    log_weights = outcome.sample.log_weights
    chosen = problem.backend.largest(log_weights, min(2, log_weights.shape[-1]))
    theta, log_weights = problem.ops.take(
        (outcome.sample.proposals, log_weights), chosen
    )
    # Widened proposals give ordinary weights of up to twice the mean.
    excess = log_weights - outcome.log_evidence[..., None] - math.log(3)
    return Leads(theta, problem.ops.replace_nonfinite(excess, -math.inf))


def _record(
    problem: Problem, ends: Ends, paths: int, candidate: Candidate
) -> PathRecord:
    """Report the method's own paths, each with the one Gaussian."""
    xp, axis = problem.xp, len(problem.batch_shape)
    status, iterations = ends.status[..., :paths], ends.iterations[..., :paths]

    def for_each(leaf: Array) -> Array:
        shape = (*problem.batch_shape, paths, *leaf.shape[axis:])
        return xp.broadcast_to(xp.expand_dims(leaf, axis=axis), shape)

    elbos = xp.where(
        status == int(Status.INVALID_START), -math.inf, for_each(candidate.elbo)
    )
    elbos = xp.where(
        xp.all(ends.value == -math.inf, axis=-1, keepdims=True), -math.inf, elbos
    )
    return PathRecord(
        tree_map(for_each, candidate.gaussian),
        elbos,
        iterations,
        status,
        elbos[..., None],
    )
