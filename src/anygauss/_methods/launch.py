"""What all public methods do around their algorithm: read the start, run, and raise."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array, Shape, Tree
from anygauss._density import checks
from anygauss._density.density import Density, Evaluations
from anygauss._density.problem import Problem, Randomness
from anygauss._density.rows import Calling, WrongResult
from anygauss._density.target import Model, Target, as_target
from anygauss._distributions.gaussian import Gaussian
from anygauss._errors import Status
from anygauss._methods.progress import watching
from anygauss._positions.skeleton import take_arrays
from anygauss._positions.transform import unconstrain

Algorithm = Callable[..., Any]


class Plan(NamedTuple):
    """All of a run that is not an array: the key of its compiled program."""

    calling: Calling
    algorithm: Algorithm
    settings: Hashable
    argument: str


class Ran(NamedTuple):
    """An algorithm's result, what the first calls found, and the counts."""

    result: Any
    checks: checks.Checks
    evaluations: Evaluations


class Launch:
    """A target and its start, read and checked.

    Attributes:
        argument: `"init"` or `"starts"`, whichever was given.
        layout: Of the unconstrained position.
        parameters: The start's unconstrained leaves.
    """

    def __init__(
        self,
        target: Target | Algorithm,
        start: Tree | Gaussian,
        argument: str,
        jacobian: bool = True,
    ) -> None:
        given = None if isinstance(start, Gaussian) else start
        self.lowered = as_target(target)._lower(given, argument, jacobian, 0)
        self.target, self.argument = self.lowered.target, argument
        start = start if given is None else self.lowered.start
        if isinstance(start, Gaussian):
            position = self.target._read(start.mean, argument, len(start.shape))
        else:
            position = self.target._read(start, argument, int(argument == "starts"))
        self.ops, self.backend = position.layout.ops, position.layout.ops.backend
        if self.target.executor is not None and self.backend.compiles:
            raise ValueError(
                f"executor cannot run rows of a program that {self.backend.name} compiles:"
                " use NumPy arrays, or shard the data over devices"
            )
        self.model = self.target._model(position.constraints)
        with self.backend.scope(self.ops.device):
            detach = self.backend.detach
            position = position._replace(
                parameters=list(map(detach, position.parameters))
            )
            self.layout, self.parameters = (
                position[:2]
                if isinstance(start, Gaussian)
                else unconstrain(position, argument)
            )
            if self.backend.differentiates and not self.backend.compiles:
                data, rest = take_arrays(
                    self.backend, self.model.args, self.backend.owns
                )
                args = rest.fill(self.backend, list(map(detach, data)))
                self.model = self.model._replace(args=args)
        self.backend_is_default = position.backend_is_default
        self.problem: Problem | None = None

    @classmethod
    def of(
        cls,
        target: Target | Algorithm,
        init: Tree,
        starts: Tree,
        gaussian: bool = False,
        jacobian: bool = True,
    ) -> Launch:
        """Read whichever of `init` and `starts` was given, perhaps a `gaussian`."""
        if (init is None) == (starts is None):
            raise TypeError(
                "give either init, one position to start from, or starts, the same with"
                " a leading axis of paths"
            )
        start, argument = (init, "init") if starts is None else (starts, "starts")
        if isinstance(start, Gaussian) and not gaussian:
            raise TypeError(
                f"{argument} is a Gaussian, which only advi can start from:"
                " pass target.constrain(gaussian.mean)"
            )
        return cls(target, start, argument, jacobian)

    @property
    def rows(self) -> int:
        """The number of starts."""
        return sum(math.prod(leaf.shape) for leaf in self.parameters) // self.layout.dim

    def plan(
        self, algorithm: Algorithm, settings: Hashable, jacobian: bool = True
    ) -> Plan:
        """Fix how the target will be called."""
        target = self.target
        calling = Calling(
            self.layout,
            target.batched,
            target.noise or 0.0,
            target.batch_size,
            jacobian,
        )
        return Plan(calling, algorithm, settings, self.argument)

    def run(self, plan: Plan, rng: Any, progress: bool | None, *inputs: Any) -> Ran:
        """Run `algorithm(problem, starts, settings, *inputs)`, and raise for a bad target."""
        backend, seed = self.backend, self.backend.seed(rng)
        with self.running(plan, progress):
            if backend.compiles:
                ran = backend.call(
                    _program, plan, self.model, seed, self.parameters, *inputs
                )
            else:
                self.problem = make_problem(
                    plan, self.model, seed, self.target.executor
                )
                ran = solve(plan, self.problem, self.parameters, *inputs)
            _raise_if_failed(plan, self.model, ran.checks)
            return ran

    @contextmanager
    def running(self, plan: Plan, progress: bool | None) -> Iterator[None]:
        """Set the scene for a run, and explain what it raises."""
        count = None if self.backend.compiles else self._count
        name = plan.algorithm.__name__
        try:
            with self.backend.scope(self.ops.device), watching(progress, name, count):
                yield
        except WrongResult as error:
            raise ValueError(*error.args) from None
        except Exception as error:
            if isinstance(error, IndexError) and not self.target.batched:
                error.add_note(
                    "log_density was given one position. If it takes a leading axis of"
                    " them, pass Target(batched=True)."
                )
            if self.backend_is_default:
                error.add_note(
                    f"{self.argument} holds no array, so log_density was given NumPy's. If"
                    " it is written for another library, say so: Target(log_density,"
                    " backend='torch'), or backend='jax'."
                )
            raise

    def require_gradient(self, status: Array) -> None:
        """Raise `ValueError` if a start that the user gave has no finite gradient."""
        given = self.backend.to_numpy(status).reshape(-1)[: self.rows]
        for index in np.flatnonzero(given == Status.INVALID_START)[:1]:
            start = f"starts[{index}]" if self.argument == "starts" else "init"
            raise ValueError(
                f"log_density's gradient is not finite at the start, {start}. A sqrt, norm"
                " or log at 0 does that, even in the unused branch of a where."
            )

    def _count(self) -> int:
        if self.problem is None:
            return 0
        density, gradient, _ = self.problem.density.evaluations
        total = density + gradient
        return total if isinstance(total, int) else int(self.ops.xp.sum(total))


def make_problem(
    plan: Plan,
    model: Model,
    seed: Any,
    executor: Executor | None = None,
    lead: Shape = (),
    group: Any = 0,
) -> Problem:
    """Bind a plan to the user's functions and a seed."""
    density = Density(plan.calling, model, executor, lead)
    return Problem(density, Randomness(density.ops, seed, group))


def solve(plan: Plan, problem: Problem, parameters: list[Array], *inputs: Any) -> Ran:
    """Check the target, as soon as its values can be read, and run the algorithm."""
    xp, model = problem.xp, problem.density.model
    starts = xp.reshape(plan.calling.layout.join(parameters), (-1, problem.dim))
    starts = xp.broadcast_to(starts, (*problem.lead, *starts.shape))
    climbs = plan.argument != "gaussian"
    found = checks.check_target(problem, starts, climbs)
    if not problem.lead:
        _raise_if_failed(plan, model, found)
    result = plan.algorithm(problem, starts, plan.settings, *inputs)
    if climbs:
        found = checks.check_again(problem, found, result.centre)
        result = result.checked(problem.ops, found.status(xp))
    return Ran(result, found, problem.density.evaluations)


def _program(plan: Plan, model: Model, seed: Any, parameters: Any, *inputs: Any) -> Ran:
    return solve(plan, make_problem(plan, model, seed), parameters, *inputs)


def _raise_if_failed(plan: Plan, model: Model, found: checks.Checks) -> None:
    layout, own = plan.calling.layout, model.value_and_grad is not None
    if layout.ops.backend.is_concrete(found.fault):
        checks.raise_if_failed(found, layout, plan.argument, own)
