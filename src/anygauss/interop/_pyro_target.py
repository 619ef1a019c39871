"""The adapter for Pyro."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from anygauss._backend.protocol import Array
from anygauss._density.target import Target
from anygauss.interop import _refusals
from anygauss.interop._adapter import Adapter, Args, Completion
from anygauss.interop._export import Exporter
from anygauss.interop._pyro_handlers import Constrain, Unconstrain
from anygauss.interop._pyro_model import BoundModel
from anygauss.interop._starts import Trial
from anygauss.interop._variables import Variables, row_of

_ROWS_AT_ONCE = 64


class PyroTarget(Adapter):
    """A Pyro model, with its arguments."""

    def __init__(
        self, model: Callable[..., Any], args: Args, kwargs: dict[str, Any]
    ) -> None:
        self._bound, data = BoundModel(model, tuple(kwargs)), (*args, *kwargs.values())
        found = self._bound.discover(data)
        if not found.latents:
            raise _refusals.no_latents()
        leaves = list(found.theta.values())
        dtype = reduce(torch.promote_types, [leaf.dtype for leaf in leaves])
        device = leaves[0].device
        super().__init__(found.latents, found.reported(), "torch", dtype, device, data)
        self._theta = self._choose_start()
        self._bound.refuse_randomness(self._theta, data)

    def find_init(self) -> Variables:
        """Give a start that works."""
        with torch.no_grad():
            return self.constrain(self._theta)

    def _constrain(self, theta: Variables, args: Args) -> Variables:
        sites = self._bound.report(theta, *args)
        return {latent.name: sites[latent.name] for latent in self._latents}

    def _unconstrain(self, position: Variables, args: Args) -> Variables:
        return self._bound.run(Unconstrain(position, self._latents), args).theta

    def _report(self, theta: Variables, args: Args) -> Variables:
        return self._bound.report(theta, *args)

    def _log_density(self, theta: Variables, args: Args, jacobian: bool) -> Array:
        return self._bound.log_density(theta, *args, jacobian=jacobian)

    def _attempt(self, args: Args) -> Callable[[Variables], Trial]:
        @torch.inference_mode(False)
        @torch.enable_grad()
        def attempt(theta: Variables) -> Trial:
            theta = self._read_theta(theta)[0]
            leaves = [leaf.requires_grad_() for leaf in theta.values()]
            try:
                value = self._bound.checked_log_density(theta, args, True)
            except self._library.support_errors as error:
                return Trial(-math.inf, {}, str(error))
            if not value.requires_grad:
                return Trial(float(value), {})
            slopes = torch.autograd.grad(
                value, leaves, retain_graph=True, materialize_grads=True
            )
            return Trial(value.item(), _on_host(dict(zip(theta, slopes, strict=True))))

        return attempt

    def _faulty_terms(self, theta: Variables, args: Args) -> list[str]:
        try:
            terms = self._bound.run(Constrain(theta), args).terms(True)
        except self._library.support_errors:
            return []  # The trial's reason names the site.
        return [name for name, term in terms.items() if not term.isfinite()]

    def _named_data(self, args: Args) -> dict[str, Any]:
        return _refusals.named_arguments(self._bound.model, self._bound.arguments(args))

    def _plain_target(self, jacobian: bool, seed: int) -> Target:
        density = partial(self._bound.log_density, jacobian=jacobian)
        report = partial(self._bound.report, seed=seed)
        return Target(density, args=self.args, postprocess=report)

    @torch.no_grad()
    def _completion(self) -> Completion:
        run = partial(self._bound.run, data=self.args)
        try:
            before = run(Constrain(self._theta))
            observed, terms = _on_host(before.observed()), _on_host(before.pointwise())
        except self._library.support_errors as error:  # As new `args` may bring about.
            return Exporter(dict, f"the model failed at the adapter's start: {error}")

        def one(theta: Variables) -> Variables:
            return run(Constrain(theta)).pointwise()

        @torch.no_grad()
        def pointwise(draws: Variables) -> Variables:
            for name, now in _on_host(one(self._theta)).items():
                if now.shape != terms[name].shape or not np.allclose(now, terms[name]):
                    raise ValueError(
                        f"the data or params behind {name!r} have changed since the"
                        " fit, so its log likelihood would be wrong: fit again"
                    )
            draws = self._read_theta(draws)[0]
            return _on_host(self._over_draws(one, draws)) if terms else {}

        return Exporter(lambda: {"observed_data": observed}, pointwise)

    def _over_draws(
        self, function: Callable[[Variables], Variables], draws: Variables
    ) -> Variables:
        try:
            return torch.vmap(function, chunk_size=_ROWS_AT_ONCE)(draws)
        except self._library.vectorize_errors:  # The model branches on its sites.
            count = len(next(iter(draws.values())))
            rows = [function(row_of(draws, index)) for index in range(count)]
            return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}


def _on_host(tensors: Variables) -> Variables:
    return {k: torch.as_tensor(v).numpy(force=True).copy() for k, v in tensors.items()}
