"""`Adapter`: a target whose constraints belong to another library."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from anygauss._backend.protocol import Array, Backend, Shape, Tree
from anygauss._backend.registry import arrays_in, get_backend
from anygauss._density.target import Export, Lowered, Target
from anygauss._positions.layout import locate
from anygauss.interop import _refusals
from anygauss.interop._export import without_data
from anygauss.interop._starts import Trial, find_start
from anygauss.interop._variables import (
    ANGLE,
    Latent,
    Variables,
    Whole,
    read_variables,
    row_of,
)

Args = tuple[Any, ...]
Completion = Callable[[Export, Variables, bool], Export]


class Adapter(Target, ABC):
    """A library's model, as a target over the model's own variables.

    The methods never call it. They call the plain target that `_lower` gives, over the
    library's unconstrained leaves. A subclass writes the abstract methods, in which
    `theta` is one position of those leaves, with its angles wrapped.

    Args:
        latents: The free variables, each after those that its support depends on.
        derived: The names of what else draws report.
    """

    def __init__(
        self,
        latents: list[Latent],
        derived: Iterable[str],
        backend: str,
        dtype: Any,
        device: Any = None,
        args: Args = (),
    ) -> None:
        if not latents:
            raise _refusals.no_latents()
        super().__init__(
            self._own_log_density,
            args=args,
            postprocess=self._own_report,
            backend=backend,
        )
        self._latents, self._derived = latents, frozenset(derived)
        self._library: Backend = get_backend(backend)
        self._dtype, self._device, self._first_args = dtype, device, args
        self._functions = self._model(())._replace(args=())

    # What each library supplies.

    @abstractmethod
    def _constrain(self, theta: Variables, args: Args) -> Variables:
        """Give the free variables."""

    @abstractmethod
    def _unconstrain(self, position: Variables, args: Args) -> Variables:
        """Undo `_constrain`. A leaf is not finite if its variable is out of bounds."""

    @abstractmethod
    def _report(self, theta: Variables, args: Args) -> Variables:
        """Give the free variables and the derived ones."""

    @abstractmethod
    def _log_density(self, theta: Variables, args: Args, jacobian: bool) -> Array:
        """Give the log density, with all its constants."""

    @abstractmethod
    def _attempt(self, args: Args) -> Callable[[Variables], Trial]:
        """Give a function that tries a position of NumPy leaves as a start."""

    @abstractmethod
    def _faulty_terms(self, theta: Variables, args: Args) -> list[str]:
        """Name the variables whose term of the density is not finite."""

    @abstractmethod
    def _named_data(self, args: Args) -> dict[str, Any]:
        """Give the model's data by name, to look for missing values in."""

    @abstractmethod
    def _plain_target(self, jacobian: bool, seed: int) -> Target:
        """Give the target over the unconstrained leaves."""

    @abstractmethod
    def _completion(self) -> Completion:
        """Give what completes `to_arviz`, from the data as it is now."""

    # The public methods of a target.

    def constrain(self, theta: Tree) -> Tree:
        """Map the library's unconstrained leaves to the model's own variables.

        Leading axes pass through.
        """
        theta, lead = self._read_theta(theta)
        return self._over(self._constrain, theta, lead, self.args)

    def unconstrain(self, position: Tree) -> Tree:
        """Undo `constrain`. Raises `ValueError` for a variable outside its support."""
        position, lead = self._read_position(position, "position")
        return self._inside(position, lead, "position", self.args)

    def unconstrained_log_density(self, theta: Tree) -> Array:
        """Give the log density of unconstrained leaves, Jacobian included.

        Leading axes pass through.
        """
        theta, lead = self._read_theta(theta)

        def one(theta: Variables, args: Args) -> Variables:
            return {"value": self._log_density(theta, args, True)}

        return self._over(one, theta, lead, self.args)["value"]

    def _own_log_density(self, position: Variables, *args: Any) -> Array:
        position, _ = self._read_position(position, "init")
        return self._log_density(self._unconstrain(position, args), args, False)

    def _own_report(self, position: Variables, *args: Any) -> Variables:
        position, _ = self._read_position(position, "init")
        return self._report(self._unconstrain(position, args), args)

    # Preparing a call.

    def _lower(self, start: Tree, argument: str, jacobian: bool, seed: int) -> Lowered:
        if self._model(())._replace(args=()) != self._functions or self.constraints:
            raise TypeError(
                "an adapter's density, constraints and postprocess are its model's:"
                " change the model, and adapt it again"
            )
        target = self._plain_target(jacobian, seed)
        marks: dict[str, Any] = {
            x.leaf: Whole() for x in self._latents if x.shape != x.leaf_shape
        }
        marks |= {x.leaf: ANGLE for x in self._latents if x.is_angle}
        target.constraints = marks or None
        target.noise, target.executor = self.noise, self.executor
        target.kernels = self.kernels
        target.batch_size = self.batch_size or target.batch_size
        many = self._has_data_sets()
        args = self._first_args if many else self.args

        def position(theta: Variables, several: bool) -> Variables:
            lead = tuple(theta[self._latents[0].leaf].shape[: int(several)])
            return self._over(self._constrain, theta, lead, args)

        return Lowered(
            target,
            None if start is None else self._read_start(start, argument, args),
            position,
            {latent.leaf: latent.name for latent in self._latents},
            without_data("fit_many") if many else self._completion(),
        )

    def _has_data_sets(self) -> bool:
        """Say whether `args` has gained the leading axis that `fit_many` asks for."""
        pairs = zip(arrays_in(self._first_args), arrays_in(self.args), strict=False)
        return any(now.ndim == first.ndim + 1 for first, now in pairs)

    def _choose_start(self, centre: Variables | None = None) -> Variables:
        """Give an unconstrained start near `centre`, by default 0, or raise."""
        centre = centre or {x.leaf: np.zeros(x.leaf_shape) for x in self._latents}
        theta, trial = find_start(self._attempt(self.args), centre)
        theta = self._read_theta(theta)[0]
        if not trial.works:
            raise self._failure(trial, theta, self.args, "any start that was tried")
        return theta

    def _read_start(self, start: Tree, argument: str, args: Args) -> Variables:
        """Unconstrain `init` or `starts`, or raise an error that names a variable."""
        position, lead = self._read_position(start, argument)
        theta = self._inside(position, lead, argument, args)
        if not self._is_concrete(theta, args):
            return theta
        attempt, host = self._attempt(args), self._library.to_numpy
        for index in range(math.prod(lead)):
            row = row_of(theta, index) if lead else theta
            trial = attempt({name: host(leaf) for name, leaf in row.items()})
            if not trial.works:
                where = f"starts[{index}]" if lead else "init"
                raise self._failure(trial, row, args, f"the start, {where}")
        return theta

    def _failure(
        self, trial: Trial, theta: Variables, args: Args, where: str
    ) -> ValueError:
        missing = _refusals.with_missing_values(self._named_data(args))
        if math.isfinite(trial.value):
            steep = [x.name for x in self._latents if x.leaf in trial.steep]
            return _refusals.no_gradient(steep, where, missing)
        terms = self._faulty_terms(theta, args)
        return _refusals.no_density(terms, where, missing, trial.reason)

    def _inside(
        self, position: Variables, lead: Shape, argument: str, args: Args
    ) -> Variables:
        """Unconstrain, or raise for the first variable that is outside its support."""
        theta = self._over(self._unconstrain, position, lead, args)
        if not self._is_concrete(theta, ()):
            return theta
        host = self._library.to_numpy
        outside = [
            x for x in self._latents if not np.isfinite(host(theta[x.leaf])).all()
        ]
        # A transform that drops elements, as a simplex's does, may never look at them.
        if not outside and (
            bound := [x for x in self._latents if x.shape != x.leaf_shape]
        ):
            back = self._over(self._constrain, theta, lead, args)
            outside = [
                x for x in bound if _differ(host(back[x.name]), host(position[x.name]))
            ]
        if outside:
            name = outside[0].name
            raise ValueError(
                f"{locate(argument, (name,))} must lie strictly inside the variable's"
                f" support, got {np.array2string(host(position[name]), threshold=10)}"
            )
        return self._wrapped(theta)

    # Reading and mapping positions.

    def _read_position(self, given: Tree, argument: str) -> tuple[Variables, Shape]:
        shapes = {latent.name: latent.shape for latent in self._latents}
        return self._read_dict(given, argument, shapes, self._derived)

    def _read_theta(self, given: Tree) -> tuple[Variables, Shape]:
        shapes = {latent.leaf: latent.leaf_shape for latent in self._latents}
        theta, lead = self._read_dict(given, "theta", shapes, frozenset())
        return self._wrapped(theta), lead

    def _read_dict(
        self, given: Tree, argument: str, shapes: Any, ignored: frozenset[str]
    ) -> tuple[Variables, Shape]:
        library, dtype = self._library, self._dtype
        dtypes = [leaf.dtype for leaf in arrays_in(given) if library.owns(leaf)]
        # Where the library follows its inputs' precision, a start may ask for more.
        if library.differentiates and library.xp.float64 in dtypes:
            dtype = library.xp.float64
        return read_variables(
            given, argument, shapes, ignored, library, dtype, self._device
        )

    def _wrapped(self, theta: Variables) -> Variables:
        angles = [latent.leaf for latent in self._latents if latent.is_angle]
        return theta | {leaf: ANGLE.forward(theta[leaf])[0] for leaf in angles}

    def _is_concrete(self, theta: Variables, args: Args) -> bool:
        return all(map(self._library.is_concrete, arrays_in((theta, args))))

    def _over(
        self,
        function: Callable[[Variables, Args], Variables],
        variables: Variables,
        lead: Shape,
        args: Args,
    ) -> Variables:
        """Apply a function of one position along the leading axes `lead`."""
        if not lead:
            return function(variables, args)
        results = [
            function({k: v[(*index, ...)] for k, v in variables.items()}, args)
            for index in np.ndindex(lead)
        ]
        xp = self._library.xp
        return {
            name: xp.reshape(
                xp.stack([r[name] for r in results]), (*lead, *first.shape)
            )
            for name, first in results[0].items()
        }


def _differ(first: Array, second: Array) -> bool:
    scale = np.abs(second).max(initial=1e-30)
    return not np.allclose(first, second, rtol=0, atol=1e-3 * scale)
