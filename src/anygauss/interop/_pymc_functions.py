"""A PyMC model's graphs, each compiled when it is first called, and called on rows.

Compiling is most of a first fit. So the density with its gradient is the one function
that is always compiled to machine code; the rest are interpreted unless the model is big.
"""

from __future__ import annotations

import threading
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc import pytensorf
from pytensor.compile import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Constant, ancestors, graph_inputs
from pytensor.graph.replace import clone_replace
from pytensor.scan.op import Scan
from pytensor.tensor.random.type import RandomType

from anygauss._backend.protocol import Array
from anygauss.interop import _refusals
from anygauss.interop._variables import Packing, Variables, row_of

_INTERPRETED = "FAST_COMPILE"
_BIG_DATA = 20_000
"""Past this many numbers, a fit's arithmetic takes longer than compiling does."""

# A PyTensor function keeps its inputs and temporaries in storage of its own.
_ONE_CALLER = threading.RLock()

Data = dict[Any, Any]
"""The values of a model's shared variables."""


class Functions:
    """The functions of a model's value variables, whose initial `point` gives shapes.

    Attributes:
        shared: The variables that `set_data` may change.

    Raises:
        ValueError: Naming a variable whose density is random.
    """

    def __init__(self, model: Any, point: Variables) -> None:
        self._model, self._point = model, point
        shapes = {name: value.shape for name, value in point.items()}
        self._packing = Packing(shapes, np.result_type(*point.values()))
        variables = [*model.free_RVs, *model.observed_RVs, *model.potentials]
        terms = zip(variables, model.logp(variables, sum=False), strict=True)
        self._terms = {variable.name: term for variable, term in terms}
        if random := [name for name, term in self._terms.items() if _is_random([term])]:
            raise _refusals.random_density(random)
        graph = [*self._terms.values(), *model.deterministics, *model.data_vars]
        nodes = list(ancestors(graph))
        self.shared = [
            v for v in nodes if isinstance(v, SharedVariable) and not _is_generator(v)
        ]
        constants = [v.data for v in nodes if isinstance(v, Constant)]
        size = sum(getattr(x, "size", 0) for x in (*constants, *self.data().values()))
        loops = any(v.owner and isinstance(v.owner.op, Scan) for v in nodes)
        self._is_big = loops or size > _BIG_DATA
        self._densities: dict[tuple[bool, bool], Any] = {}

    def data(self) -> Data:
        """Give the shared variables' values, which `set_data` replaces and never edits."""
        return {variable: variable.get_value(borrow=True) for variable in self.shared}

    @cached_property
    def differentiable(self) -> bool:
        """Whether PyTensor can differentiate the density."""
        try:
            self._density(True, True)
        except (NotImplementedError, NullTypeGradError):
            return False
        return True

    def values(self, rows: Variables, jacobian: bool) -> Array:
        """Give the log densities, `[n]`."""
        gradient = self.differentiable and not self._is_big
        return self._call_density(rows, jacobian, gradient)[0]

    def values_and_gradients(
        self, rows: Variables, jacobian: bool
    ) -> tuple[Array, Variables]:
        """Give them with their gradients."""
        values, gradients = self._call_density(rows, jacobian, True)
        return values, self._packing.split(gradients)

    @cached_property
    def terms(self) -> RowFunction:
        """Each variable's term of the density."""
        return self._row_function(self._terms, _INTERPRETED)

    @cached_property
    def pointwise(self) -> RowFunction:
        """Each observed variable's log likelihood."""
        names = [variable.name for variable in self._model.observed_RVs]
        return self._row_function({name: self._terms[name] for name in names})

    @cached_property
    def observed(self) -> RowFunction:
        """Each observed variable's value."""
        model = self._model
        values = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
        return self._row_function(values, _INTERPRETED)

    def report(self, variables: Sequence[Any]) -> RowFunction:
        """Compile the values of free and deterministic variables."""
        values = self._model.replace_rvs_by_values(variables)
        names = [variable.name for variable in variables]
        return self._row_function(dict(zip(names, values, strict=True)))

    @cached_property
    def unconstrain(self) -> RowFunction:
        """The value variables, from the free ones."""
        model, leaves = self._model, {}
        given = {rv: rv.type(rv.name) for rv in model.free_RVs}
        for rv, value in given.items():
            if (transform := model.rvs_to_transforms[rv]) is not None:
                value = transform.forward(value, *rv.owner.inputs)
            leaves[model.rvs_to_values[rv].name] = value
        outputs = clone_replace(list(leaves.values()), given)
        named = dict(zip(leaves, outputs, strict=True))
        return RowFunction(list(given.values()), named, self.shared, _INTERPRETED)

    def _row_function(
        self, outputs: dict[str, Any], mode: str | None = None
    ) -> RowFunction:
        mode = mode or (None if self._is_big else _INTERPRETED)
        return RowFunction(self._model.value_vars, outputs, self.shared, mode)

    def _call_density(self, rows: Variables, jacobian: bool, gradient: bool) -> Any:
        flat = self._packing.join(rows)
        with _ONE_CALLER:
            results = list(map(self._density(jacobian, gradient), flat))
        return [np.array(column) for column in zip(*results, strict=True)]

    def _density(self, jacobian: bool, gradient: bool) -> Any:
        if (jacobian, gradient) not in self._densities:
            self._densities[jacobian, gradient] = self._compile(jacobian, gradient)
        return self._densities[jacobian, gradient]

    def _compile(self, jacobian: bool, gradient: bool) -> Any:
        model, inputs = self._model, self._model.value_vars
        terms = self._terms.values() if jacobian else model.logp(None, False, False)
        total = pt.add(0.0, *(_tensor(term).sum() for term in terms))
        outputs = [pytensorf.rewrite_pregrad(total)]
        if gradient:
            slopes = pytensor.grad(outputs[0], inputs, disconnected_inputs="ignore")
            outputs.append(pt.concatenate([_tensor(s).ravel() for s in slopes]))
        outputs, flat = pytensorf.join_nonshared_inputs(self._point, outputs, inputs)
        with model:  # It says whether parameters are checked.
            function = pytensorf.compile([flat], outputs, on_unused_input="ignore")
        function.trust_input = True  # Checking a row takes longer than a small model.
        return function


class RowFunction:
    """Named outputs for each row of named inputs.

    The data is an input too, so a result can outlive `set_data`.
    """

    def __init__(
        self,
        inputs: list[Any],
        outputs: dict[str, Any],
        shared: list[Any],
        mode: str | None,
    ) -> None:
        self._inputs, self._names, self._shared = inputs, list(outputs), shared
        stand_ins = {variable: variable.type() for variable in shared}
        graphs = clone_replace(list(outputs.values()), stand_ins)
        # New generators, so that noise in a Deterministic leaves the model's alone.
        graphs = pytensorf.replace_rng_nodes(graphs) if _is_random(graphs) else graphs
        self._generators = pytensorf.find_rng_nodes(graphs)
        self._function = pytensorf.compile(
            [*inputs, *stand_ins.values()],
            graphs,
            mode=mode,
            random_seed=0,
            on_unused_input="ignore",
        )
        self._function.trust_input = True

    def __call__(self, rows: Variables, data: Data, seed: int = 0) -> Variables:
        """Give `[n, ...]` outputs. Any noise follows the seed and the rows."""
        rows = {v.name: np.array(rows[v.name], v.dtype) for v in self._inputs}
        values = [data[variable] for variable in self._shared]
        count = len(next(iter(rows.values())))
        with _ONE_CALLER, np.errstate(all="ignore"):
            if self._generators:
                digests = [zlib.crc32(leaf.tobytes()) for leaf in rows.values()]
                pytensorf.reseed_rngs(self._generators, [seed, *digests])
            results = [
                self._function(*row_of(rows, index).values(), *values)
                for index in range(count)
            ]
        columns = map(np.array, zip(*results, strict=True))
        return dict(zip(self._names, columns, strict=True))


def _tensor(variable: Any) -> Any:
    """Drop the labels of a variable from `pymc.dims`."""
    return variable if isinstance(variable, pt.TensorVariable) else variable.values


def _is_generator(variable: Any) -> bool:
    return isinstance(variable.type, RandomType)


def _is_random(graphs: list[Any]) -> bool:
    return any(map(_is_generator, graph_inputs(graphs)))
