"""Running a Pyro model without leaving a trace on Pyro's or Torch's global state."""

from __future__ import annotations

import math
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyro
import torch

from anygauss._backend.protocol import Array
from anygauss._backend.registry import arrays_in
from anygauss.interop import _refusals
from anygauss.interop._pyro_handlers import Constrain, Discover, is_failed_check
from anygauss.interop._starts import radii
from anygauss.interop._variables import Shapes, Variables

# Pyro's handler stack and param store are shared by all threads.
_ONE_MODEL = threading.RLock()


class BoundModel:
    """A model that takes its data by position, with the values of `keywords` last."""

    def __init__(self, model: Callable[..., Any], keywords: tuple[str, ...]) -> None:
        self.model, self.keywords = model, keywords
        # The params that the model made here, and the user's store has never seen.
        self._own: dict[str, dict[str, Any]] = {"params": {}, "constraints": {}}
        # Global state is saved and restored only for a model that touches it.
        self._has_params, self._draws_noise = True, True
        self._device = torch.get_default_device()
        self._shapes: Shapes = {}  # Of what was last reported.

    def log_density(self, theta: Variables, *data: Any, jacobian: bool = True) -> Array:
        """Give the log density of unconstrained sites: -inf where a check fails."""
        try:
            return self.checked_log_density(theta, data, jacobian)
        except ValueError as error:
            return _one_invalid_row(error, theta).new_full((), -math.inf)

    def checked_log_density(
        self, theta: Variables, data: tuple[Any, ...], jacobian: bool
    ) -> Array:
        """Give the same, but let a distribution's check raise `ValueError`."""
        first, *rest = self.run(Constrain(theta), data).terms(jacobian).values()
        return sum(rest, first)

    def report(self, theta: Variables, *data: Any, seed: int = 0) -> Variables:
        """Give the latent sites and the deterministic ones: NaN where a check fails."""
        try:
            with self._own_noise(theta, seed):
                sites = self.run(Constrain(theta), data).reported()
        except ValueError as error:
            leaf = _one_invalid_row(error, theta)
            return {k: leaf.new_full(s, math.nan) for k, s in self._shapes.items()}
        self._shapes = {name: value.shape for name, value in sites.items()}
        return sites

    def run(self, handler: Constrain, data: tuple[Any, ...]) -> Constrain:
        """Run the model under a handler, and give that back."""
        with _ONE_MODEL, ExitStack() as stack:
            if self._draws_noise:
                stack.enter_context(self._keeping_random_state())
            if self._has_params:
                stack.enter_context(self._keeping_param_store())
            with handler:
                self._call(data)
        return handler

    def arguments(self, data: tuple[Any, ...]) -> dict[Any, Any]:
        """Give the data by index or keyword."""
        keys = *range(len(data) - len(self.keywords)), *self.keywords
        return dict(zip(keys, data, strict=True))

    def discover(self, data: tuple[Any, ...]) -> Discover:
        """Find the model's sites. Raises `ValueError` if it runs at no position."""
        tensors = [x for x in arrays_in(data) if isinstance(x, torch.Tensor)]
        self._device = tensors[0].device if tensors else self._device
        rng, faults = np.random.default_rng(0), []
        with _ONE_MODEL, self._keeping_random_state():
            for radius in radii():
                found = Discover(radius, rng)
                try:
                    self.run(found, data)
                except _refusals.Refusal:
                    raise
                except (ValueError, torch.linalg.LinAlgError) as error:
                    faults.append(error)
                else:
                    break
            else:
                named = _refusals.named_arguments(self.model, self.arguments(data))
                missing = _refusals.with_missing_values(named)
                where = "any start that was tried"
                raise _refusals.no_density([], where, missing, str(faults[0]))
        _refusals.refuse_obs_mask(found.sites)
        self._has_params = found.has_params
        return found

    def refuse_randomness(self, theta: Variables, data: tuple[Any, ...]) -> None:
        """Raise `ValueError` if the density differs from run to run, as with dropout."""
        self._device = next(iter(theta.values())).device
        with _ONE_MODEL, self._keeping_random_state():
            self._draws_noise, before = False, self._random_state()
            first, second = (self.run(Constrain(theta), data).terms(True) for _ in "12")
            self._draws_noise = not torch.equal(before, self._random_state())
        if random := [k for k in first if not torch.isclose(first[k], second[k])]:
            raise _refusals.random_density(random)

    def _call(self, data: tuple[Any, ...]) -> None:
        split = len(data) - len(self.keywords)
        self.model(*data[:split], **dict(zip(self.keywords, data[split:], strict=True)))

    @contextmanager
    def _keeping_param_store(self) -> Iterator[None]:
        store = pyro.get_param_store()
        theirs = store.get_state()
        merged = {part: own | theirs[part] for part, own in self._own.items()}
        with store.scope(merged) as state:
            yield
        for part, own in self._own.items():
            own.update({k: v for k, v in state[part].items() if k not in theirs[part]})

    @contextmanager
    def _own_noise(self, theta: Variables, seed: int) -> Iterator[None]:
        """Give any noise in deterministic sites a seed of its own for each position."""
        if not self._draws_noise:
            yield
            return
        for leaf in theta.values():
            seed = zlib.crc32(leaf.numpy(force=True).tobytes(), seed % 2**32)
        with _ONE_MODEL, self._keeping_random_state():
            torch.default_generator.manual_seed(seed)
            if self._device.type != "cpu":
                torch.get_device_module(self._device).manual_seed(seed)
            yield

    def _keeping_random_state(self) -> Any:
        if self._device.type == "cpu":
            return torch.random.fork_rng([])
        return torch.random.fork_rng([self._device], device_type=self._device.type)

    def _random_state(self) -> Array:
        states = [torch.get_rng_state()]
        if self._device.type != "cpu":
            module = torch.get_device_module(self._device)
            states.append(module.get_rng_state(self._device))
        return torch.cat(states)


def _one_invalid_row(error: ValueError, theta: Variables) -> Array:
    """Give a leaf of `theta`, if the error says that this one position is impossible."""
    if not is_failed_check(error):
        raise error
    leaf = next(iter(theta.values()))
    # Under vmap any row may be to blame. There this raises, which asks for a loop.
    leaf.detach().sum().item()
    return leaf
