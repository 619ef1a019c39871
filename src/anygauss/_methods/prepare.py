"""What all public methods do around their algorithm: read the start, run, and raise."""

from __future__ import annotations

import math
import secrets
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array, Tree
from anygauss._backend.registry import backend_of, is_array
from anygauss._density import checks, turns
from anygauss._density.problem import Kernel, Problem
from anygauss._density.rows import WrongResult
from anygauss._density.target import Target, as_target
from anygauss._distributions.gaussian import Gaussian
from anygauss._errors import Status
from anygauss._inference import modes
from anygauss._inference.starts import DEFAULT_JITTER, Spread
from anygauss._methods.progress import watching
from anygauss._optimize.lbfgs import Stopping
from anygauss._positions.bounds import Periodic
from anygauss._positions.skeleton import take_arrays
from anygauss._positions.transform import unconstrain

Density = Target | Callable[..., Any]


class Plan(NamedTuple):
    """An algorithm, with all of its call that is not an array.

    Attributes:
        climbs: Whether it starts at the starts, which must then be inside the support.
        confines: Whether it needs periodic coordinates confined to one turn.
    """

    algorithm: Kernel
    settings: Hashable
    climbs: bool = True
    confines: bool = True


class PreparedTarget:
    """A target and its start, read and checked.

    Attributes:
        argument: `"init"` or `"starts"`, whichever was given.
        layout: Of the unconstrained position.
        parameters: The start's unconstrained leaves.
        seed: The backend's.
    """

    def __init__(
        self,
        target: Density,
        start: Tree | Gaussian,
        argument: str,
        rng: Any,
        jacobian: bool = True,
    ) -> None:
        target = as_target(target)
        given = None if isinstance(start, Gaussian) else start
        self.original, self.argument, self.jacobian = target, argument, jacobian
        self.lowered = target._lower(given, argument, jacobian, _report_seed(rng))
        self.target = self.lowered.target
        if isinstance(start, Gaussian):
            position = self.target._read(start.mean, argument, len(start.shape))
        else:
            position = self.target._read(
                self.lowered.start, argument, int(argument == "starts")
            )
        self.ops, self.backend = position.layout.ops, position.layout.ops.backend
        if self.target.executor is not None and self.backend.compiles:
            raise ValueError(
                f"executor cannot run rows of a program that {self.backend.name} compiles:"
                " use NumPy arrays, or shard the data over devices"
            )
        self.model = self.target._model(position.constraints)
        with self.backend.scope(self.ops.device):
            self.seed, detach = self.backend.seed(rng), self.backend.detach
            position = position._replace(
                parameters=list(map(detach, position.parameters))
            )
            self.layout, self.parameters = position.layout, position.parameters
            if given is not None:
                self.layout, self.parameters = unconstrain(position, argument)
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
        target: Density,
        init: Tree,
        starts: Tree,
        rng: Any,
        *,
        gaussian: bool = False,
        jacobian: bool = True,
    ) -> PreparedTarget:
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
        if hasattr(start, "inits"):
            raise TypeError(
                f"{argument} is an earlier result, which only fit can go on from:"
                " pass starts=result.inits(4)"
            )
        if hasattr(start, "named_parameters"):
            raise TypeError(
                f"{argument} is a Torch module. Write"
                " anygauss.fit(*anygauss.interop.from_torch(module, log_density, *args))"
            )
        return cls(target, start, argument, rng, jacobian)

    @property
    def rows(self) -> int:
        """The number of starts."""
        return sum(math.prod(leaf.shape) for leaf in self.parameters) // self.layout.dim

    def starts(self, ops: Ops) -> Array:
        """Give the flat starts, `[rows, d]`, where the kernels run."""
        leaves = ops.receive(self.parameters, self.ops)
        return ops.xp.concat(
            [
                ops.xp.reshape(leaf, (self.rows, math.prod(leaf.shape) // self.rows))
                for leaf in leaves
            ],
            axis=-1,
        )

    def frequencies(self) -> np.ndarray[Any, Any] | None:
        """Give one over each periodic coordinate's turn, or `None` if there is none."""
        parts = []
        for index, shape in self.layout.parameters.items():
            mark = self.model.constraints[index]
            turn = mark.high - mark.low if isinstance(mark, Periodic) else math.inf
            turn = backend_of(turn).to_numpy(turn) if is_array(turn) else turn
            parts.append(np.broadcast_to(1 / turn, shape).ravel())
        return np.concatenate(parts) if any(part.any() for part in parts) else None

    def run(self, problem: Problem, plan: Plan, *inputs: Any) -> Any:
        """Check the target and run the plan. Raises for a bad target, where it can."""
        ops, frequencies = problem.ops, self.frequencies() if plan.confines else None
        arrays = (
            self.starts(ops),
            None if frequencies is None else ops.array(frequencies),
        )
        inputs = ops.receive(inputs, self.ops)
        if problem.backend.compiles:
            result, found = problem.run(solve, plan, *arrays, *inputs)
        else:
            result, found = solve(
                problem, plan, *arrays, *inputs, on_checks=self._raise_if_failed
            )
        self._raise_if_failed(found)
        return result

    @contextmanager
    def running(self, name: str, progress: bool | None) -> Iterator[None]:
        """Set the scene for a run, and explain what it raises."""
        try:
            with (
                self.backend.scope(self.ops.device),
                watching(progress, name, self._progress),
            ):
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
        if self.problem is not None and self.problem.ledger.refused:
            return
        given = backend_of(status).to_numpy(status).reshape(-1)[: self.rows]
        for index in np.flatnonzero(given == Status.INVALID_START)[:1]:
            start = f"starts[{index}]" if self.argument == "starts" else "init"
            raise ValueError(
                f"log_density's gradient is not finite at the start, {start}. A sqrt, norm"
                " or log at 0 does that, even in the unused branch of a where."
            )

    def _raise_if_failed(self, found: checks.Checks) -> None:
        if backend_of(found.fault).is_concrete(found.fault):
            own = self.model.value_and_grad is not None
            checks.raise_if_failed(found, self.layout, self.argument, own)

    def _progress(self) -> tuple[int, str]:
        rows = 0 if self.problem is None else self.problem.ledger.rows
        return (
            (rows, self.problem.note)
            if self.problem and isinstance(rows, int)
            else (0, "")
        )


def solve(
    problem: Problem,
    plan: Plan,
    starts: Array,
    frequencies: Array | None,
    *inputs: Any,
    on_checks: Callable[[checks.Checks], None] | None = None,
) -> tuple[Any, checks.Checks]:
    """Check the target, and run the algorithm from `[rows, d]` starts."""
    ops, xp = problem.ops, problem.xp
    starts = xp.broadcast_to(starts, (*problem.batch_shape, *starts.shape))
    found = checks.check_target(problem, starts, plan.climbs)
    if on_checks is not None:
        on_checks(found)
    if frequencies is not None:
        starts = _confine(problem, starts, frequencies, plan.climbs)
    result = plan.algorithm(problem, plan.settings, starts, *inputs)
    if plan.climbs:
        exhausted = ops.flags(problem.batch_shape, False) | (problem.ledger.refused > 0)
        found = checks.check_again(problem, found, result.centre)
        result = result.checked(ops, found.status(xp), exhausted)
    return result, found


def _confine(
    problem: Problem, starts: Array, frequencies: Array, climbs: bool
) -> Array:
    """Centre each angle's turn on the highest mode, and move the starts into that turn."""
    ops, centre = problem.ops, starts[..., 0, :]
    if climbs:
        spread, stopping = Spread(4, DEFAULT_JITTER, 0), Stopping(100, 0.1, nudge=True)
        with problem.reserving(problem.ledger.limit or 0):
            path = modes.ascend(problem, starts[..., :1, :], spread, 5, stopping)
        centre = ops.pick(path.position, problem.xp.argmax(path.value, axis=-1))
    problem.density.turns = turns.Turns(frequencies, centre)
    return turns.nearest(ops, problem.density.turns, starts)


def _report_seed(rng: Any) -> int:
    """Seed what an adapter's draws report. A generator is read, and not advanced."""
    if isinstance(rng, Integral):
        return int(rng) % 2**32
    if rng is None:
        return secrets.randbits(32)
    if is_array(rng):  # A key.
        backend = backend_of(rng)
        return backend.host_seed(rng) % 2**32 if backend.is_concrete(rng) else 0
    if isinstance(rng, np.random.Generator):
        return zlib.crc32(repr(rng.bit_generator.state).encode())
    state: Any = rng.get_state() if hasattr(rng, "get_state") else None  # Torch's.
    return zlib.crc32(bytes(state.tolist())) if is_array(state) else 0
