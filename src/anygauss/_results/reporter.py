"""From flat unconstrained rows to what a user's draws look like."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array, Shape, Tree
from anygauss._backend.registry import is_array
from anygauss._density.target import Model
from anygauss._positions.layout import Layout, type_name
from anygauss._positions.skeleton import Skeleton, take_arrays
from anygauss._positions.transform import Transform, over_rows


@dataclass(frozen=True, eq=False)
class Reporter:
    """The part of a target that outlives the fit: constraints and `postprocess`.

    The arrays of `args`, which `postprocess` needs, travel beside it as `data`.
    """

    layout: Layout
    constraints: tuple[Any, ...]
    postprocess: Callable[..., Any] | None
    batched: bool
    args: Skeleton

    @classmethod
    def of(
        cls, layout: Layout, model: Model, batched: bool, varies: Any = is_array
    ) -> tuple[Reporter, list[Array]]:
        """Make one, and give its data: the leaves of `args` for which `varies` holds."""
        args = () if model.postprocess is None else model.args
        data, rest = take_arrays(layout.ops.backend, args, varies)
        return cls(layout, model.constraints, model.postprocess, batched, rest), data

    def report(self, theta: Array, data: list[Array]) -> Tree:
        """Turn `[..., n, d]` rows into draws. The leading axes `...` are `data`'s too."""
        ops = self.layout.ops
        if self.args.structure is None:
            _Lost().forward()
        static = self.layout, self.batched, self.args.structure, self.args.gaps
        objects = self.constraints, self.postprocess, self.args.leaves
        transform = Transform(self.layout, self.constraints)
        with ops.backend.scope(ops.device):
            if self.postprocess is not None:
                return ops.backend.call(_postprocessed, static, *objects, theta, data)
            if self.layout.is_flat and not transform.bounded:
                parameters = [theta]
            else:
                parameters = ops.backend.call(
                    _constrained, self.layout, self.constraints, theta
                )
            return transform.build(parameters, tuple(theta.shape[:-1]))

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        if not _pickles((self.postprocess, self.args)):
            state |= {"postprocess": _Lost().forward, "args": Skeleton(None, (), ())}
        return state | {
            "constraints": tuple(
                c if _pickles(c) else _Lost() for c in self.constraints
            )
        }


class _Lost:
    """Stands for a user's function or constraint that could not be pickled."""

    def forward(self, *_: Any) -> None:
        raise RuntimeError(
            "new draws need this result's postprocess and constraints, which could not"
            " be pickled with it. Define them at the top level of a module, or use the"
            " draws that it holds."
        )


def _pickles(value: object) -> bool:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def _constrained(layout: Layout, constraints: tuple[Any, ...], theta: Array) -> Any:
    return Transform(layout, constraints).forward(theta)[0]


def _postprocessed(
    static: Any, constraints: Any, postprocess: Any, rest: Any, theta: Array, data: Any
) -> Tree:
    layout, batched, structure, gaps = static
    ops, transform = layout.ops, Transform(layout, constraints)

    def one_data_set(theta: Array, *arrays: Array) -> Tree:
        args = Skeleton(structure, rest, gaps).fill(ops.backend, arrays[: len(gaps)])
        parameters = transform.forward(ops.backend.copy(theta))[0]
        lead = (theta.shape[0],)
        if batched:
            result = postprocess(transform.build(parameters, lead), *args)
            return _checked(ops, result, lead)

        def one(*row: Array) -> Tree:
            return postprocess(transform.build(row), *args)

        alike = _repeats(ops, one, [p[0, ...] for p in parameters])
        return _checked(
            ops, over_rows(ops, one, lead, *parameters, vectorize=alike), lead
        )

    return over_rows(ops, one_data_set, tuple(theta.shape[:-2]), theta, *data)


def _repeats(ops: Ops, function: Callable[..., Tree], row: list[Array]) -> bool:
    """Say whether one call may stand for all, as it cannot if it draws its own noise."""
    backend = ops.backend
    if backend.compiles or not backend.vectorizes:
        return True
    first, second = (
        take_arrays(backend, over_rows(ops, function, (), *map(backend.copy, row)))[0]
        for _ in range(2)
    )
    with suppress(*backend.vectorize_errors):
        return all(ops.xp.all(a == b) for a, b in zip(first, second, strict=True))
    return True


def _checked(ops: Ops, result: Tree, lead: Shape) -> Tree:
    leaves, rest = take_arrays(ops.backend, result)
    if not leaves:
        raise TypeError(
            f"postprocess must return arrays, got {type_name(result)}: is a return missing?"
        )
    for index, leaf in enumerate(leaves):
        if tuple(leaf.shape[:1]) != lead:
            raise ValueError(
                f"with batched=True, {rest.names(ops.backend, 'postprocess(...)')[index]}"
                f" must keep the leading axis of {lead[0]}, got shape {tuple(leaf.shape)}"
            )
    return result
