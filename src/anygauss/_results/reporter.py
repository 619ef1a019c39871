"""From flat unconstrained rows to what a user's draws look like."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from anygauss._backend.protocol import Array, Tree
from anygauss._backend.registry import is_array
from anygauss._density.data_sets import Skeleton, take_arrays
from anygauss._density.target import Model
from anygauss._positions.layout import Layout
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
        try:
            pickle.dumps((self.postprocess, self.args))
        except (pickle.PicklingError, AttributeError, TypeError):
            _, nothing = take_arrays(self.layout.ops.backend, ())
            state |= {"postprocess": _lost, "args": nothing}
        return state


def _lost(*_: Any) -> None:
    raise RuntimeError(
        "new draws need this result's postprocess, which could not be pickled with it."
        " Define it at the top level of a module, or use the draws that it holds."
    )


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
            return postprocess(transform.build(parameters, lead), *args)
        return over_rows(
            ops,
            lambda *row: postprocess(transform.build(row), *args),
            lead,
            *parameters,
        )

    return over_rows(ops, one_data_set, tuple(theta.shape[:-2]), theta, *data)
