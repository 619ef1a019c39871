"""Running a Pyro model without leaving a trace on Pyro's or Torch's global state."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import pyro
import torch
from torch.distributions import Distribution

from anygauss._backend.protocol import Array
from anygauss._backend.registry import get_backend
from anygauss.interop import _refusals
from anygauss.interop._pyro_handlers import Constrain, Discover
from anygauss.interop._starts import candidate_starts

Sites = dict[str, Array]


class BoundModel:
    """A model that takes its data by position, with the values of `keywords` last."""

    def __init__(self, model: Callable[..., Any], keywords: tuple[str, ...]) -> None:
        self.model, self.keywords = model, keywords
        # The params that the model made here, and the user's store has never seen.
        self._own: dict[str, dict[str, Any]] = {"params": {}, "constraints": {}}

    def log_density(self, position: Sites, *data: Any) -> Array:
        """Give the log density of unconstrained sites, Jacobians included."""
        return sum(self._log_densities(position, data).values())

    def report(self, position: Sites, *data: Any) -> Sites:
        """Give the constrained sites and the deterministic ones."""
        with _unvalidated():  # Proposals outside the support are reported too.
            return self._run(Constrain(position), data).reported()

    def find_start(self, *data: Any) -> Sites:
        """Check the model's sites, and give a position of finite density."""
        with _keeping_random_state(), _unvalidated():
            torch.default_generator.manual_seed(0)  # For params that start at random.
            found = self._run(Discover(), data)
        _refusals.refuse_obs_mask(found.sites)
        if not found.position:
            raise _refusals.no_latents()
        zeros = list(found.position.values())
        dtype = reduce(torch.promote_types, [zero.dtype for zero in zeros])
        shapes = {name: tuple(zero.shape) for name, zero in found.position.items()}
        backend, device = get_backend("torch"), zeros[0].device
        for candidate in candidate_starts(shapes):
            start = {k: backend.array(x, dtype, device) for k, x in candidate.items()}
            try:
                terms = self._log_densities(start, data)
            except backend.support_errors as error:
                fault = error
                continue
            if faulty := [name for name, term in terms.items() if not term.isfinite()]:
                fault = _refusals.no_start(faulty)
                continue
            self._refuse_randomness(start, data, terms)
            return start
        raise fault

    def _refuse_randomness(self, start: Sites, data: Any, terms: Sites) -> None:
        # Every run sees the same random state, which hides dropout from later checks.
        with _keeping_random_state():
            for device in {"cpu", *(leaf.device for leaf in start.values())}:
                torch.rand(64, device=device)
            again = self._log_densities(start, data)
        if random := [k for k in terms if not torch.isclose(terms[k], again[k])]:
            raise _refusals.random_density(random)

    def _log_densities(self, position: Sites, data: Any) -> Sites:
        return self._run(Constrain(position), data).log_densities()

    def _run(self, handler: Constrain, data: Any) -> Constrain:
        split = len(data) - len(self.keywords)
        keywords = dict(zip(self.keywords, data[split:], strict=True))
        with _keeping_random_state(), self._keeping_param_store(), handler:
            self.model(*data[:split], **keywords)
        return handler

    @contextmanager
    def _keeping_param_store(self) -> Iterator[None]:
        store = pyro.get_param_store()
        theirs = store.get_state()
        merged = {part: own | theirs[part] for part, own in self._own.items()}
        with store.scope(merged) as state:
            yield
        for part, own in self._own.items():
            own.update({k: v for k, v in state[part].items() if k not in theirs[part]})


def _keeping_random_state() -> Any:
    gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return torch.random.fork_rng(range(gpus))


@contextmanager
def _unvalidated() -> Iterator[None]:
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)
