"""Finding all the modes that matter, once the first pass has seen more than one."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.ops import Ops, tree_map
from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, log_densities
from anygauss._density.quiet import quietly
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._errors import Status
from anygauss._fit import candidates, weights
from anygauss._fit.candidates import Candidate
from anygauss._fit.first_pass import (
    HISTORY,
    STOPPING,
    FirstPass,
    Settings,
    Survey,
    look_around,
)
from anygauss._fit.mean_field import mean_field
from anygauss._inference import modes
from anygauss._inference.mixture import Mixture, allocate, single
from anygauss._inference.modes import Ends
from anygauss._inference.outcome import ConcernKind
from anygauss._inference.starts import mirrored
from anygauss._optimize import lbfgs
from anygauss._optimize.convergence import climb
from anygauss._tuning import MOST_MODES, NEGLIGIBLE, POOR_FIT, QUIET_ROUNDS

_PATHS = 8


class Component(NamedTuple):
    """A mode, `[1]`, and its Gaussian."""

    peak: Ends
    candidate: Candidate


class Modes(NamedTuple):
    """The components that matter, heaviest first.

    Attributes:
        complete: Whether the search ran out of new modes, and had room for them all.
        unseen: Whether much of the mass lies beyond the Gaussians' bulk.
    """

    components: list[Component]
    complete: bool
    unseen: bool

    def stacked(self, host: Ops) -> tuple[Factored, Array]:
        """Give the Gaussians as a stack, and their ELBOs."""
        rank = max(len(c.candidate.gaussian.variances) for c in self.components)
        members = [
            factored.with_rank(host, c.candidate.gaussian, rank)
            for c in self.components
        ]
        elbos = np.array([c.candidate.elbo for c in self.components])
        return tree_map(lambda *leaves: np.stack(leaves), *members), elbos

    def mixture(self, host: Ops) -> Mixture:
        """Share proposals between them by their ELBOs."""
        return allocate(host, *self.stacked(host))


def find_modes(
    problem: Problem, settings: Settings, first: FirstPass, init: Array
) -> Modes:
    """Refine each rival, and search on until several rounds in a row find nothing new."""
    host, survey = problem.host, first.survey
    own = Component(first.peak, first.candidate)
    seen = [own]
    if first.outcome.concerns & ConcernKind.IMPROPER:
        return Modes(seen, True, False)
    if not first.hopeful:
        seen, survey = _from_better_start(problem, settings, first, init)
    quiet_rounds = 0
    for _ in range(3 * QUIET_ROUNDS):
        before = _weighty(host, seen)
        seen += _refine_rivals(problem, settings, survey, seen)
        kept = _weighty(host, seen)
        found_new_mode = any(all(c is not old for old in before) for c in kept)
        quiet_rounds = 0 if found_new_mode else quiet_rounds + 1
        found = Modes(kept[:MOST_MODES], len(kept) <= MOST_MODES, bool(survey.unseen))
        # Where there are two modes there are often more. One needs no second look.
        if quiet_rounds >= (QUIET_ROUNDS if len(kept) > 1 else 1) or not found.complete:
            return found
        peaks = host.join([component.peak for component in seen], 0)
        log_mass = host.logsumexp(found.stacked(host)[1])
        inputs = found.mixture(host), log_mass, init, peaks, problem.new_index()
        survey = problem.run_from_host(_search_round, settings.jitter, *inputs)
    return found._replace(complete=quiet_rounds > 1)


def _search_round(
    problem: Problem,
    jitter: float,
    mixture: Mixture,
    log_mass: Array,
    init: Array,
    peaks: Ends,
    index: Any,
) -> Survey:
    """Climb from all over the region that the known modes span, and look around."""
    ops, xp = problem.ops, problem.xp
    reach = xp.maximum(xp.max(xp.abs(mixture.components.mean - init), axis=0), jitter)
    radii = ops.array(np.geomspace(0.25, 2.5, _PATHS)[:, None])
    offsets = mirrored(problem, _PATHS, index) * radii * reach
    path = lbfgs.start(problem, xp.broadcast_to(init, offsets.shape), offsets, HISTORY)
    with quietly():
        ends = modes.ends_of(
            ops, climb(problem, problem.density.rough_objective(), path, STOPPING)
        )
    return look_around(
        problem, jitter, mixture, log_mass, init, peaks, ends, None, index
    )


def _refined(
    problem: Problem, settings: Settings, mean: Array, scale: Array, best_elbo: float
) -> Candidate:
    return problem.run_from_host(
        candidates.refine,
        settings.refinement,
        mean,
        scale,
        np.asarray(best_elbo, float),
    )


def _from_better_start(
    problem: Problem, settings: Settings, first: FirstPass, init: Array
) -> tuple[list[Component], Survey]:
    """Replace a doubtful or missing Gaussian by one from the mean field, and look around that.

    A hierarchy's peak is at the bottom of its funnel, far from its mass.
    """
    host, peak, own = problem.host, first.peak, first.candidate
    start = problem.run_from_host(mean_field, None, init)
    diving = True
    if peak.status[0] == Status.MAX_ITERATIONS:  # It may only have been slow.
        starts = start, (peak.position[0], peak.scale[0])
        elbos = [
            problem.run_from_host(
                candidates.assess, None, factored.diagonal(host, *s), 0
            ).elbo
            for s in starts
        ]
        start, diving = starts[int(np.argmax(elbos))], elbos[0] > elbos[1] + NEGLIGIBLE
    mean, scale = start
    other = own
    if not (own.log_ratio_variance < POOR_FIT and _inside(host, own.gaussian, mean)):
        other = _refined(problem, settings, mean, scale, own.elbo)
    best = other if other.elbo > own.elbo else own
    if best.elbo == -math.inf:
        return [Component(peak, best)], first.survey

    if peak.status[0] == Status.MAX_ITERATIONS:
        value = problem.run_from_host(log_densities, None, best.gaussian.mean[None])
        peak = peak._replace(position=best.gaussian.mean[None], value=value)
    inputs = (
        single(host, best.gaussian),
        best.elbo,
        init,
        peak,
        first.ends,
        None,
        problem.new_index(),
    )
    survey = problem.run_from_host(look_around, settings.jitter, *inputs)
    rivals = survey.rivals
    if diving:  # Then height is no sign of mass, and only true modes are rivals.
        rivals = rivals._replace(
            value=np.where(rivals.status == Status.CONVERGED, rivals.value, -math.inf)
        )
    seen = [Component(peak, best)]
    others = _refine_rivals(
        problem, settings, survey._replace(rivals=rivals, unseen=False), seen
    )
    # The mean field may have crossed to another mode, and then the first still counts.
    if best is not own and any(
        _alike(host, best.gaussian, c.candidate.gaussian) for c in others
    ):
        seen = [Component(first.peak, own)]
    return seen + others, first.survey._replace(wide=survey.wide, unseen=survey.unseen)


def _refine_rivals(
    problem: Problem, settings: Settings, survey: Survey, seen: list[Component]
) -> list[Component]:
    """Fit a Gaussian at each rival; and on a shoulder, if a good fit leaves mass unseen."""
    best = max(seen, key=lambda component: float(component.candidate.elbo))
    best_elbo, rivals, new = float(best.candidate.elbo), survey.rivals, []
    for index in np.flatnonzero(rivals.value > -math.inf):
        peak = problem.host.take(rivals, np.array([index]))
        # It starts narrow, lest its draws spill into a neighbour. One round widens it.
        mean, scale = peak.position[0], peak.scale[0] / 4
        new.append(Component(peak, _refined(problem, settings, mean, scale, best_elbo)))
        best_elbo = max(best_elbo, float(new[-1].candidate.elbo))
    # Where the fit is far from normal, tails and funnels explain that mass, and chains reach it.
    found = any(c.candidate.elbo > best_elbo - NEGLIGIBLE for c in new)
    if (
        survey.unseen
        and not found
        and problem.run_from_host(weights.promising, True, best.candidate)
    ):
        g = best.candidate.gaussian
        width = math.sqrt(
            factored.squared_distance(problem.host, g, survey.wide[None])[0]
            / problem.dim
        )
        scale = max(width, 2.0) * factored.conditional_scale(problem.host, g)
        wide = _refined(problem, settings, survey.wide, scale, best_elbo)
        if wide.log_ratio_variance < POOR_FIT:
            new.append(Component(best.peak, wide))
    return new


def _weighty(host: Ops, components: list[Component]) -> list[Component]:
    """Drop those that are light, and those whose Gaussian repeats an earlier one's."""
    best, kept = max(float(c.candidate.elbo) for c in components), list[Component]()
    for component in components:
        g, elbo, variance = component.candidate
        # An ELBO understates its mode's mass, by about half the log ratios' variance.
        light = not elbo + min(variance / 2, 3.0) >= best - NEGLIGIBLE
        # Climbs that were cut short may all be on one ridge, which no Gaussian fits.
        vague = (
            component.peak.status[0] != Status.CONVERGED
            and variance > POOR_FIT
            and elbo < best
        )
        if not (
            light
            or vague
            or any(_alike(host, g, other.candidate.gaussian) for other in kept)
        ):
            kept.append(component)
    return sorted(kept or components[:1], key=lambda c: -float(c.candidate.elbo))


def _inside(host: Ops, gaussian: Factored, point: Array) -> bool:
    """Say whether a point is as near a Gaussian's mean as its draws are."""
    return bool(
        factored.squared_distance(host, gaussian, point[None])[0] < len(point) + 1
    )


def _alike(host: Ops, first: Factored, second: Factored) -> bool:
    """Say whether two Gaussians are within each other's bulk, and of like size.

    Twice their divergence is about the squared distance of the means, plus 2/d times the
    squared difference of the log determinants, were that spread over all directions.
    """
    dim = len(first.mean)
    apart = max(
        float(factored.squared_distance(host, g, other.mean[None])[0])
        for g, other in ((first, second), (second, first))
    )
    sizes = float(factored.log_det(host, first) - factored.log_det(host, second))
    return apart + 2 * sizes**2 / dim < 1 + dim / 5
