"""Chains' coordinates, step size and trajectory length, and how they are learnt."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._chains import flow, hmc, metric
from anygauss._chains.flow import Flow, Linear
from anygauss._chains.hierarchy import learn_layers
from anygauss._chains.history import History
from anygauss._chains.hmc import Geometry, Jumps, Record, State, Tuning
from anygauss._chains.lessons import Lessons, Notebook
from anygauss._chains.margins import fit_margins
from anygauss._chains.pieces import Piece
from anygauss._density.problem import Problem
from anygauss._density.quiet import quietly
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._tuning import ACCEPTANCE, MOST_STEPS, WINDOW

BLOCK = 10
"""The transitions of one call of the kernel."""

_PILOT_DRAWS = 200
_MOST_PILOT_DRAWS = 2500
"""Past this, one dense eigenproblem takes longer than most whole fits."""


class OutOfBudget(Exception):
    """`max_evaluations` refused some rows."""


class OutOfSupport(Exception):
    """Hardly any draw of the Gaussian has positive density."""


@dataclass
class Chains:
    """The chains of one piece of the posterior, on the host.

    Attributes:
        length: The trajectories' mean integration time.
        window: The transitions of the last window of adaptation.
        settled: Whether `history` holds only states of the present, fixed kernel.
        spreads: Each coordinate's interquartile range, at each time that they learnt.
    """

    geometry: Geometry
    state: State
    notebook: Notebook
    history: History
    step_size: float
    length: float = math.pi / 2
    acceptance: float = ACCEPTANCE
    window: int = WINDOW
    settled: bool = False
    spreads: list[Array] = field(default_factory=list)

    def copy(self) -> Chains:
        """Give chains that can go on without changing these."""
        return replace(self, history=self.history.copy(), spreads=list(self.spreads))


def start(
    problem: Problem, gaussian: Factored, piece: Piece | None, count: int, capacity: int
) -> Chains:
    """Learn first coordinates from draws of a Gaussian, and put `count` chains there."""
    host, dim = problem.host, problem.dim
    scale = factored.conditional_scale(host, gaussian)
    geometry = Geometry(Flow(Linear.of(host, gaussian)), scale, piece)
    lessons = _pilot(problem, geometry, min(_PILOT_DRAWS, max(2**24 // dim, 64)), count)
    # For a normal, d draws give the exact covariance, and cost far less than chains' do.
    missing = dim + 32 - len(lessons.draws)
    if 0 < missing < _MOST_PILOT_DRAWS and _is_coupled_normal(gaussian, lessons):
        lessons = Lessons.joined([lessons, _pilot(problem, geometry, missing, count)])

    theta, gradient = (rows[np.arange(count) % len(rows)] for rows in lessons)
    state = State(theta, np.zeros(count), gradient, theta, gradient)
    pages = (np.array_split(rows, -(-len(rows) // count)) for rows in lessons)
    notebook = Notebook().extended(*pages)
    chains = Chains(
        geometry, state, notebook, History(capacity), step_size=1 / dim**0.25
    )
    learn(problem, chains)
    # Chains that start from one Gaussian agree too easily, so spread them along the hubs.
    layers = chains.geometry.flow.layers
    if layers:
        hubs = np.any([layer.hubs for layer in layers], axis=0)
        far = _states(problem, chains.geometry, chains.state.z * (1 + hubs), count)
        sound = far.log_density > chains.state.log_density - 10
        chains.state = host.select(sound, far, chains.state)
    return chains


def _pilot(problem: Problem, geometry: Geometry, rows: int, block: int) -> Lessons:
    """Evaluate draws of the flow, and keep those that are not far outside the posterior."""
    states = _states(
        problem, geometry, problem.generator.standard_normal((rows, problem.dim)), block
    )
    ratios = states.log_density + problem.host.dot(states.z, states.z) / 2
    inside = ratios[ratios > -math.inf]
    good = ratios > (np.median(inside) - 50 - problem.dim if len(inside) else math.inf)
    if np.sum(good) < 4:
        raise OutOfSupport
    return Lessons(states.theta[good], states.gradient[good])


def _is_coupled_normal(gaussian: Factored, lessons: Lessons) -> bool:
    coupled = metric.misfit(gaussian, *lessons) > 0.5
    return coupled and metric.nonlinearity(*lessons) < metric.NEARLY_NORMAL


def _states(problem: Problem, geometry: Geometry, z: Array, block: int) -> State:
    """Evaluate `[n, d]` whitened points. A backend that compiles gets `block` at a time."""
    size = block if problem.backend.compiles else len(z)
    padded = np.resize(z, (-(-len(z) // size) * size, z.shape[1]))
    placed = problem.ops.receive(geometry, problem.host)
    refused = problem.ledger.refused
    with quietly():
        parts = [
            problem.run(
                hmc.evaluate, None, placed, problem.ops.array(padded[i : i + size])
            )
            for i in range(0, len(z), size)
        ]
    if problem.ledger.refused > refused:
        raise OutOfBudget
    whole = problem.host.join(problem.host.receive(parts, problem.ops), 0)
    return State(*(leaf[: len(z)] for leaf in whole))


def learn(problem: Problem, chains: Chains, search: bool = True) -> None:
    """Fit the metric, and new layers if `search`, and move the chains into them."""
    host, dim, old = problem.host, problem.dim, chains.geometry
    count = len(chains.state.z)
    identity = Linear.of(host, factored.diagonal(host, np.zeros(dim), np.ones(dim)))

    def gradients(theta: Array) -> Array:
        return _states(
            problem, old._replace(flow=Flow(identity)), theta, count
        ).gradient

    layers, lessons = old.flow.layers, chains.notebook.read()
    if search:
        layers, draws, scores = learn_layers(*lessons, gradients, layers)
    else:
        draws, scores = flow.invert_layers(host, layers, *lessons)
    gaussian = metric.fit_metric(draws, scores)
    y, _ = flow.invert_layers(host, layers, chains.state.theta, chains.state.gradient)
    z, margins = factored.whiten(gaussian, y), None
    if chains.spreads:  # Draws of a Gaussian have no tails to learn from.
        margins = fit_margins(
            factored.whiten(gaussian, draws), factored.whiten_gradient(gaussian, scores)
        )
        z = z if margins is None else flow.invert_margins(host, margins, z)
    low, high = np.quantile(lessons.draws[-500:], [0.25, 0.75], axis=0)
    # The median keeps a funnel's neck from setting every difference step.
    typical = 1.5 * np.median(np.abs(lessons.scores[-500:]), axis=0)
    scale = 1 / np.maximum(typical, 1 / np.maximum(high - low, 1e-150))
    geometry = Geometry(
        Flow(Linear.of(host, gaussian), layers, margins), scale, old.piece
    )
    state = _states(problem, geometry, z, count)
    inside = np.flatnonzero(state.log_density > -math.inf)
    if not len(inside):
        raise OutOfSupport
    # Rounding can put a state that was on the support's edge beyond it.
    sources = np.where(state.log_density > -math.inf, np.arange(count), inside[0])
    chains.geometry, chains.state = geometry, host.take(state, sources)
    chains.spreads.append(high - low)
    chains.settled = False


def adapt(problem: Problem, chains: Chains, transitions: int) -> None:
    """Run while the step size and the length adapt. What is seen joins the lessons."""
    with quietly():
        for number in range(-(-transitions // BLOCK)):
            jumps = advance(problem, chains, rate=1.5 / (1 + number))
            if number or transitions <= BLOCK:
                chains.length = _better_length(chains, jumps)


def advance(problem: Problem, chains: Chains, rate: float = 0.0) -> Jumps:
    """Take one block of transitions. With a `rate`, the step size adapts."""
    tuning = Tuning(
        step_size=np.asarray(chains.step_size),
        length=np.asarray(chains.length),
        most_steps=np.asarray(_most_steps(chains), float),
        acceptance=np.asarray(chains.acceptance),
        rate=np.asarray(rate),
    )
    refused = problem.ledger.refused
    block = problem.run_from_host(
        hmc.transitions,
        # Where kernels are compiled, one program serves with a rate and without.
        hmc.Plan(BLOCK, adapting=rate > 0 or problem.backend.compiles),
        chains.geometry,
        chains.state,
        tuning,
        problem.new_index(),
    )
    if problem.ledger.refused > refused:
        raise OutOfBudget
    record: Record = block.record
    chains.state, chains.step_size = block.state, float(block.step_size)
    chains.history.add(record)
    chains.notebook = chains.notebook.extended(record.theta, record.gradient)
    return block.jumps


def _most_steps(chains: Chains) -> int:
    """Allow long trajectories only as the coordinates that they run in get better."""
    return min(8 * 2 ** len(chains.spreads), MOST_STEPS)


def _better_length(chains: Chains, jumps: Jumps) -> float:
    """Lengthen trajectories while the slowest quantities' jumps grow faster than the cost.

    They last at least a quarter period, which makes a normal's draws independent.
    """
    states = BLOCK * len(chains.state.z)
    variance = jumps.second / states - (jumps.first / states) ** 2
    if not np.all(jumps.squared > 0):
        return chains.length
    slowness = variance / jumps.squared
    weights = (slowness / slowness.max()) ** 4
    elasticity = np.average(jumps.growth / jumps.squared, weights=weights)
    # The elasticity is noisy, so check that there is room. Short jumps grow with the
    # square of the length, and gain little once their autocorrelation is under a half.
    room = np.log(states * np.average(slowness, weights=weights)) / 2
    length = chains.length * math.exp(np.clip(min(elasticity - 1, room), -0.3, 0.6))
    return max(min(length, _most_steps(chains) * chains.step_size), math.pi / 2)
