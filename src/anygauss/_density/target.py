"""`Target`: a log density, with all that is needed to call it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from anygauss import _arguments
from anygauss._backend.protocol import Array, Backend, Tree
from anygauss._backend.registry import get_backend
from anygauss._positions.layout import type_name
from anygauss._positions.reading import Position, read_position
from anygauss._positions.transform import Transform, unconstrain


class Model(NamedTuple):
    """The user's own objects. A compiling backend traces the arrays among them."""

    log_density: Callable[..., Any]
    value_and_grad: Callable[..., Any] | None
    postprocess: Callable[..., Any] | None
    args: tuple[Any, ...]
    constraints: tuple[Any, ...]


class Export(NamedTuple):
    """What ArviZ is given: groups of named NumPy arrays, with their labels.

    Attributes:
        groups: `posterior`, `sample_stats` and the like. Arrays of draws are
            `[chains, draws, ...]`.
    """

    groups: dict[str, dict[str, Any]]
    coords: dict[str, Any]
    dims: dict[str, Any]


class Lowered(NamedTuple):
    """A target and a start in the coordinates that the methods work in.

    A plain target lowers to itself. An adapter's lowers to its library's unconstrained
    variables, and says how to get back.

    Attributes:
        position: From one position of `target`, or several along a leading axis (its
            second argument is then true), to the user's own variables.
        names: The user's name for each leaf that the library renames.
        export: Completes an `Export`, given the draws as positions of `target`, with
            one leading axis, chain after chain; and whether to add the log likelihood.
    """

    target: Target
    start: Tree
    position: Callable[[Tree, bool], Tree] | None = None
    names: dict[str, str] | None = None
    export: Callable[[Export, Tree, bool], Export] | None = None


class Target:
    """A log density, with its data, constraints and gradient.

    Args:
        log_density: `(position, *args)` to a scalar, up to a constant.
        args: The data, as a tuple. On JAX its arrays and floats are traced, so new
            data of the same shapes compiles nothing.
        batched: Whether `log_density`, `value_and_grad` and `postprocess` take a
            leading axis of positions, and give one result for each.
        value_and_grad: `(position, *args)` to `(value, gradient)`, in the user's
            coordinates. By default: autodiff, or else central differences.
        constraints: One constraint, or a structure of them. A leaf left out is real.
        postprocess: `(position, *args)` to what draws report instead of the position.
        noise: The density's absolute error. By default: rounding.
        batch_size: The most rows evaluated at once. By default it follows what one
            row allocates.
        executor: Evaluates the rows of a costly density in parallel. Autodiff cannot
            follow them there, so gradients are `value_and_grad`'s or differences.
        backend: Its name, for an `init` that holds no array.
        kernels: Where the algorithms' own arithmetic runs: `"host"`, in NumPy's float64,
            or `"device"`, beside the data. By default it follows shapes and devices.

    Attributes:
        coords, dims: The labels that `to_arviz` uses by default.

    Raises:
        TypeError, ValueError: For an argument of the wrong kind or range.
    """

    def __init__(
        self,
        log_density: Callable[..., Any],
        *,
        args: Any = (),
        batched: bool = False,
        value_and_grad: Callable[..., Any] | None = None,
        constraints: Any = None,
        postprocess: Callable[..., Any] | None = None,
        noise: float | None = None,
        batch_size: int | None = None,
        executor: Executor | None = None,
        backend: str | Backend | None = None,
        kernels: Literal["host", "device"] | None = None,
    ) -> None:
        optional = {"value_and_grad": value_and_grad, "postprocess": postprocess}
        given = {name: value for name, value in optional.items() if value is not None}
        for name, function in {"log_density": log_density, **given}.items():
            if not callable(function):
                raise TypeError(f"{name} must be a function, got {type_name(function)}")
        if batched not in (True, False):
            raise TypeError(f"batched must be True or False, got {batched!r}")
        if executor is not None and not hasattr(executor, "submit"):
            raise TypeError(
                "executor must be a concurrent.futures.Executor,"
                f" got {type_name(executor)}"
            )
        if kernels not in (None, "host", "device"):
            raise ValueError(
                f"kernels must be 'host', 'device' or None, got {kernels!r}"
            )
        if noise is not None:
            noise = _arguments.magnitude("noise", noise, zero=True)
        if batch_size is not None:
            batch_size = _arguments.count("batch_size", batch_size)
        self.log_density, self.value_and_grad = log_density, value_and_grad
        self.args, self.batched = as_args(args), bool(batched)
        self.constraints, self.postprocess = constraints, postprocess
        self.noise, self.batch_size, self.executor = noise, batch_size, executor
        self.backend = None if backend is None else get_backend(backend)
        self.kernels = kernels
        self.coords: dict[str, Any] = {}
        self.dims: dict[str, Any] = {}

    def constrain(self, theta: Tree) -> Tree:
        """Map an unconstrained position to the user's coordinates.

        With the built-in constraints, leading axes pass through.
        """
        with self._bind(theta, 0) as (transform, flat):
            return transform.position(flat)

    def unconstrain(self, position: Tree) -> Tree:
        """Undo `constrain`. Raises `ValueError` for a leaf outside its constraint."""
        read = self._read(position, "position")
        with read.layout.ops.on_device():
            layout, parameters = unconstrain(read, "position")
        return layout.build(parameters)

    def unconstrained_log_density(self, theta: Tree) -> Array:
        """Give the log density of an unconstrained position, Jacobian included.

        It is batched as `log_density` is, and the backend can differentiate it.
        """
        with self._bind(theta, int(self.batched)) as (transform, flat):
            parameters, log_jacobian = transform.forward(flat)
            position = transform.build(parameters, tuple(flat.shape[:-1]))
            return self.log_density(position, *self.args) + log_jacobian

    def _lower(self, start: Tree, argument: str, jacobian: bool, seed: int) -> Lowered:
        """Prepare one call of a method.

        Args:
            start: `init` or `starts`, as `argument` says. It is `None` if the method
                starts from unconstrained coordinates, such as a Gaussian's.
            jacobian: Whether the density is to include the log Jacobian.
            seed: For any randomness in what draws report.
        """
        return Lowered(self, start)

    def _read(self, tree: Tree, argument: str, leading_axes: int = 0) -> Position:
        return read_position(
            tree,
            argument,
            constraints=self.constraints,
            backend=self.backend,
            args=self.args,
            leading_axes=leading_axes,
        )

    @contextmanager
    def _bind(
        self, theta: Tree, leading_axes: int
    ) -> Iterator[tuple[Transform, Array]]:
        layout, parameters, constraints, _ = self._read(theta, "theta", leading_axes)
        with layout.ops.on_device():
            yield Transform(layout, constraints), layout.join(parameters)

    def _model(self, constraints: tuple[Any, ...]) -> Model:
        functions = self.log_density, self.value_and_grad, self.postprocess
        return Model(*functions, self.args, constraints)


def as_target(target: Target | Callable[..., Any]) -> Target:
    """Wrap a bare log density."""
    if not isinstance(target, Target) and not callable(target):
        raise TypeError(
            f"target must be a Target or a log density, got {type_name(target)}"
        )
    return target if isinstance(target, Target) else Target(target)


def as_args(args: Any) -> tuple[Any, ...]:
    """Read `args`. A lone array, dict or named tuple is one argument."""
    if type(args) is list:
        raise TypeError(
            "args must be a tuple: write args=(x, y) for several arguments,"
            " or args=(values,) for one list"
        )
    return args if type(args) is tuple else (args,)
