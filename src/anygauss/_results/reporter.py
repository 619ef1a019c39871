"""From flat unconstrained rows to what a user's draws look like."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array, Shape, Tree
from anygauss._backend.registry import is_array
from anygauss._density.target import Model
from anygauss._positions.layout import Layout, type_name
from anygauss._positions.skeleton import Skeleton, compute, is_data, take_arrays
from anygauss._positions.transform import Transform, constrain, over_rows
from anygauss._results.snapshot import Witness, alike, copied, frozen


@dataclass(frozen=True, eq=False)
class Reporter:
    """The part of a target that outlives the fit: constraints and `postprocess`.

    The arrays of `args`, which `postprocess` needs, travel beside it as `data`.

    Attributes:
        snapshot: `postprocess` as it was at the time of the fit, once that is over.
        witness: What it gave then.
    """

    layout: Layout
    constraints: tuple[Any, ...]
    postprocess: Callable[..., Any] | None
    batched: bool
    args: Skeleton
    snapshot: Callable[..., Any] | None = None
    witness: Witness | None = None

    @classmethod
    def of(
        cls, layout: Layout, model: Model, batched: bool, varies: Any = is_array
    ) -> tuple[Reporter, list[Array]]:
        """Make one, and give its data: copies of the leaves of `args` for which `varies` holds."""
        backend = layout.ops.backend
        args = () if model.postprocess is None else model.args
        data, rest = take_arrays(
            backend, args, lambda leaf: varies(leaf) and is_data(leaf)
        )
        with layout.ops.on_device():
            data = [copied(backend, array) for array in data]
        return cls(layout, model.constraints, model.postprocess, batched, rest), data

    def first_report(
        self, theta: Array | None, data: list[Array], sets: bool
    ) -> tuple[Tree, Reporter]:
        """Report a fit's draws, if it has any, and give the reporter for any later ones."""
        if self.postprocess is None:
            return None if theta is None else self.report(theta, data), self
        backend = self.layout.ops.backend
        later = replace(self, snapshot=frozen(backend, self.postprocess))
        if theta is None:
            return None, later
        if not backend.is_concrete(theta):
            return self._postprocessed(theta, data, True), later
        # Two calls show which results are random. Other shapes would compile anew.
        few = theta if backend.compiles else theta[..., :1, :]
        shown = (
            (few, data)
            if backend.compiles or not sets
            else (few[0, ...], [x[0, ...] for x in data])
        )
        first, again = (self._postprocessed(*shown, True) for _ in range(2))
        pairs = zip(self._first_rows(first), self._first_rows(again), strict=True)
        witness = Witness(*shown, [a if alike(a, b) else None for a, b in pairs])
        later = replace(later, witness=witness)
        if backend.compiles and (self.batched or later._repeats):
            return first, later
        return self._postprocessed(theta, data, later._repeats), later

    def report(self, theta: Array, data: list[Array]) -> Tree:
        """Turn `[..., n, d]` rows into draws. The leading axes `...` are `data`'s too."""
        if self.args.structure is None:
            _Lost().forward()
        ops = self.layout.ops
        if self.postprocess is None:
            with ops.backend.scope(ops.device):
                return constrain(Transform(self.layout, self.constraints), theta)
        if self.witness is None:
            as_it_was = replace(self, postprocess=self.snapshot or self.postprocess)
            return as_it_was.first_report(theta, data, theta.ndim > 2)[0]
        now = self._postprocessed(self.witness.theta, self.witness.data, True)
        self.witness.require_same(self._first_rows(now))
        return self._postprocessed(theta, data, self._repeats)

    @property
    def _repeats(self) -> bool:
        """Whether one call may stand for all, as it cannot if it draws its own noise."""
        return self.witness is None or all(
            leaf is not None for leaf in self.witness.leaves
        )

    def _first_rows(self, result: Tree) -> list[Any]:
        backend = self.layout.ops.backend
        return [
            backend.to_numpy(leaf)[:1].copy()
            for leaf in take_arrays(backend, result, backend.owns)[0]
        ]

    def _postprocessed(self, theta: Array, data: list[Array], at_once: bool) -> Tree:
        ops, backend = self.layout.ops, self.layout.ops.backend
        numbers, rest = take_arrays(backend, self.args.leaves, is_data)
        transform = Transform(self.layout, self.constraints)
        postprocess: Any = self.snapshot or self.postprocess

        def one_data_set(numbers: list[Any], theta: Array, *arrays: Array) -> Tree:
            args = self.args._replace(leaves=rest.fill(backend, numbers)).fill(
                backend, arrays
            )
            parameters = transform.forward(backend.copy(theta))[0]
            rows = (theta.shape[0],)
            if self.batched:
                return _checked(
                    ops, postprocess(transform.build(parameters, rows), *args), rows
                )

            def one(*row: Array) -> Tree:
                return postprocess(transform.build(row), *args)

            return _checked(
                ops, over_rows(ops, one, rows, *parameters, vectorize=at_once), rows
            )

        def all_data_sets(theta: Array, numbers: list[Any], data: list[Array]) -> Tree:
            sets = tuple(theta.shape[:-2])
            return over_rows(
                ops,
                partial(one_data_set, numbers),
                sets,
                theta,
                *data,
                vectorize=at_once,
            )

        with backend.scope(ops.device):
            if at_once:
                return compute(backend, all_data_sets, theta, numbers, data)
            return all_data_sets(theta, numbers, data)

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        if not pickles((self.postprocess, self.args)):
            state |= {
                "postprocess": _Lost().forward,
                "args": Skeleton(None, (), ()),
                "witness": None,
            }
        constraints = tuple(c if pickles(c) else _Lost() for c in self.constraints)
        return state | {"constraints": constraints, "snapshot": None}


class _Lost:
    """Stands for a user's function or constraint that could not be pickled."""

    def forward(self, *_: Any) -> None:
        raise RuntimeError(
            "new draws need this result's postprocess and constraints, which could not"
            " be pickled with it. Define them at the top level of a module, or use the"
            " draws that it holds."
        )


def pickles(value: object) -> bool:
    """Say whether a user's object survives pickling."""
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return False
    return True


def _checked(ops: Ops, result: Tree, batch_shape: Shape) -> Tree:
    leaves, rest = take_arrays(ops.backend, result)
    if not leaves:
        raise TypeError(
            f"postprocess must return arrays, got {type_name(result)}: is a return missing?"
        )
    for index, leaf in enumerate(leaves):
        if tuple(leaf.shape[:1]) != batch_shape:
            raise ValueError(
                f"with batched=True, {rest.names(ops.backend, 'postprocess(...)')[index]}"
                f" must keep the leading axis of {batch_shape[0]}, got shape {tuple(leaf.shape)}"
            )
    return result
