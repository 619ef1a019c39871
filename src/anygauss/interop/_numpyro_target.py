"""The adapter for NumPyro.

The model is only ever traced: run op by op, it would compile each of its operations.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from anygauss._backend.protocol import Array, Shape, Tree
from anygauss._density.target import Target
from anygauss.interop import _refusals
from anygauss.interop._adapter import Adapter, Args, Completion
from anygauss.interop._export import Exporter, Groups, without_data
from anygauss.interop._numpyro_model import survey
from anygauss.interop._starts import Trial
from anygauss.interop._variables import Variables

# These programs run a few times each, so compiling is all that they cost.
_QUICKLY: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    _QUICKLY["xla_cpu_use_fusion_emitters"] = False


class NumPyroTarget(Adapter):
    """A NumPyro model, with its arguments by index or keyword.

    Attributes:
        init: A start that works.
    """

    def __init__(self, model: Callable[..., Any], arguments: dict[Any, Any]) -> None:
        found = survey(model, arguments)
        self._bound = found.bound
        data = tuple(arguments[key] for key in found.bound.traced)
        dtype = jax.dtypes.canonicalize_dtype(float)
        super().__init__(found.latents, found.derived, "jax", dtype, args=data)
        self._probe: Any = self._stage_probe(data)
        self._theta = self._choose_start()
        self.init: Variables = self._in_order(self._run(self._probe, self._theta)[2])
        self._probe = None  # It holds the data as it was.

    def _constrain(self, theta: Variables, args: Args) -> Variables:
        return self._bound.constrain(theta, *args)

    def _unconstrain(self, position: Variables, args: Args) -> Variables:
        return self._bound.unconstrain(position, *args)

    def _report(self, theta: Variables, args: Args) -> Variables:
        return self._bound.report(theta, *args)

    def _log_density(self, theta: Variables, args: Args, jacobian: bool) -> Array:
        bound = self._bound
        return (bound.log_density if jacobian else bound.log_joint)(theta, *args)

    def _attempt(self, args: Args) -> Callable[[Variables], Trial]:
        probe = self._probe or self._stage_probe(args)

        def attempt(theta: Variables) -> Trial:
            if self._library.is_tracing():  # Under the caller's jit, nothing is known.
                return Trial(0.0, {})
            theta = {name: np.asarray(x, self._dtype) for name, x in theta.items()}
            value, gradient, _ = jax.device_get(self._run(probe, theta))
            return Trial(float(value), gradient)

        return attempt

    def _faulty_terms(self, theta: Variables, args: Args) -> list[str]:
        terms = self._over(lambda x, _: self._bound.terms(x, *args), theta, (), args)
        return [name for name, term in terms.items() if not np.isfinite(term)]

    def _named_data(self, args: Args) -> dict[str, Any]:
        return _refusals.named_arguments(self._bound.model, self._bound.with_data(args))

    def _plain_target(self, jacobian: bool, seed: int) -> Target:
        bound = self._bound
        density = bound.log_density if jacobian else bound.log_joint
        return Target(density, args=self.args, postprocess=bound.report)

    def _completion(self) -> Completion:
        if self._library.is_tracing():
            return without_data("a fit under jax.jit")
        library, theta = self._library, self._theta
        # A trace has its own copy of the data, whatever becomes of the user's.
        staged = library.stage(lambda x: self._bound.observations(x, *self.args), theta)

        def data() -> Groups:
            return {"observed_data": jax.device_get(self._run(staged, theta)[0])}

        def pointwise(draws: Variables) -> Variables:
            draws = {name: np.asarray(x, self._dtype) for name, x in draws.items()}
            return jax.device_get(library.call(_pointwise, None, staged, draws))

        return Exporter(data, pointwise)

    def _read_start(self, start: Tree, argument: str, args: Args) -> Variables:
        # The adapter's own start has been checked, and checking again would compile.
        if (
            argument == "init"
            and args is self._first_args
            and isinstance(start, dict)
            and start.keys() == self.init.keys()
            and all(start[name] is value for name, value in self.init.items())
        ):
            return self._theta
        return super()._read_start(start, argument, args)

    def _wrapped(self, theta: Variables) -> Variables:
        if not self._bound.angles:
            return theta
        return self._over(lambda x, _: Adapter._wrapped(self, x), theta, (), ())

    def _over(
        self,
        function: Callable[[Variables, Args], Variables],
        variables: Variables,
        lead: Shape,
        args: Args,
    ) -> Variables:
        def mapped(variables: Variables) -> Variables:
            return function(variables, args)

        for _ in lead:
            mapped = jax.vmap(mapped)
        if self._library.is_tracing() or not self._is_concrete(variables, args):
            return mapped(variables)
        return self._run(self._library.stage(mapped, variables), variables)

    def _stage_probe(self, args: Args) -> Any:
        """Trace the one program that a start needs: density, gradient and sites."""

        def probe(theta: Variables) -> tuple[Array, Variables, Variables]:
            theta = Adapter._wrapped(self, theta)
            value, gradient = jax.value_and_grad(self._bound.log_density)(theta, *args)
            return value, gradient, self._bound.constrain(theta, *args)

        zeros = {x.leaf: np.zeros(x.leaf_shape, self._dtype) for x in self._latents}
        return self._library.stage(probe, zeros)

    def _run(self, staged: Any, theta: Variables) -> Any:
        return (_at_one if self._library.is_tracing() else _quickly)(staged, theta)

    def _in_order(self, position: Variables) -> Variables:
        return {latent.name: position[latent.name] for latent in self._latents}


def _at_one(staged: Any, theta: Variables) -> Any:
    return staged(theta)


_quickly = jax.jit(_at_one, compiler_options=_QUICKLY)


def _pointwise(_: None, observations: Any, draws: Variables) -> Variables:
    return jax.lax.map(lambda theta: observations(theta)[1], draws)
