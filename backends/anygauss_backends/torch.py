"""Torch: `vmap` over rows, then one pass of autograd."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from anygauss.backend import Array, Backend, Distribution, Shape
from anygauss_backends._shared import amended, put_row_in_place, stream_seed

_compat: Any = array_api_compat.torch


def _maximum(x: Array, y: Any) -> Array:
    return x.clamp(min=y)


def _minimum(x: Array, y: Any) -> Array:
    return x.clamp(max=y)


class _Allocations(torch.overrides.TorchFunctionMode):
    """Adds up the tensors that operations make, leaving out views."""

    bytes = 0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        for tensor in result if isinstance(result, tuple) else (result,):
            if isinstance(tensor, torch.Tensor) and not tensor._is_view():
                self.bytes += tensor.numel() * tensor.element_size()
        return result


class TorchBackend(Backend):
    """The backend for `torch.Tensor`."""

    name = "torch"
    xp = amended(
        _compat,
        vecdot=lambda x, y: (x * y).sum(-1),
        maximum=_maximum,
        minimum=_minimum,
        where=torch.where,
        sum=lambda x, axis=None, keepdims=False: (
            x if axis == () else x.sum(axis, keepdims)
        ),
        isfinite=lambda x: x.abs() < torch.inf,
        take=lambda x, indices, axis=0: x.index_select(axis, indices),
    )
    support_errors = (*Backend.support_errors, torch.linalg.LinAlgError)
    vectorize_errors = (RuntimeError,)
    differentiates = True
    vectorizes = True

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def is_host(self, device: Any) -> bool:
        return bool((device or torch.get_default_device()).type == "cpu")

    def index_dtype(self, device: Any) -> Any:
        return torch.int64

    def array(self, values: Any, dtype: Any, device: Any) -> Array:
        if isinstance(values, np.ndarray):
            values = values.copy()  # Torch takes no read-only or reversed array.
        return torch.as_tensor(values, dtype=dtype, device=device)

    def copy(self, array: Array) -> Array:
        return array.clone()

    def rows(self, array: Array) -> list[Array]:
        # Nobody may write into the views that `unbind` makes.
        return [row.clone() for row in array.unbind()]

    def detach(self, array: Array) -> Array:
        # Autograd refuses what was made in inference mode.
        return array.clone() if array.is_inference() else array.detach()

    def to_numpy(self, array: Array) -> Array:
        return array.numpy(force=True)

    @contextmanager
    def scope(self, device: Any) -> Iterator[None]:
        # Tensors made in inference mode could never enter autograd.
        with super().scope(device), torch.inference_mode(False), torch.no_grad():
            yield

    def seed(self, rng: Any) -> Any:
        if isinstance(rng, torch.Generator):
            return int(torch.randint(2**62, (), generator=rng, device=rng.device))
        return super().seed(rng)

    def random(
        self,
        distribution: Distribution,
        seed: Any,
        stream: tuple[Any, ...],
        shape: Shape,
        dtype: Any,
        device: Any,
    ) -> Array:
        device = device or torch.get_default_device()
        generator = torch.Generator(device).manual_seed(stream_seed(seed, stream))
        draw = torch.randn if distribution == "normal" else torch.rand
        return draw(shape, generator=generator, dtype=dtype, device=device)

    def vectorize(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.vmap(function)

    def evaluate(self, function: Callable[[Array], Any], rows: Array) -> Any:
        with torch.enable_grad():  # The density may take derivatives of its own.
            return tuple(result.detach() for result in function(rows))

    def value_and_grad(
        self, function: Callable[[Array], Array], rows: Array
    ) -> tuple[Array, Array]:
        with torch.enable_grad():
            rows = rows.detach().requires_grad_()
            values = function(rows)
            if not values.requires_grad:
                return values, torch.zeros_like(rows)
            # Unlike `backward`, this leaves the user's own `.grad` alone. The graph
            # is retained because a part of it may be the user's, and be met again.
            (gradient,) = torch.autograd.grad(
                values.sum(), rows, retain_graph=True, materialize_grads=True
            )
        return values.detach(), gradient

    def allocated(self, staged: Any, rows: Array) -> int:
        with _Allocations() as allocations:
            staged(rows)
        # Autograd keeps most of these, and its backward pass makes about as many again.
        return 2 * allocations.bytes

    def solve_positive(self, matrix: Array, rows: Array) -> Array:
        # The checked form waits for the GPU.
        return torch.linalg.solve_ex(matrix, rows.mT).result.mT

    def all_true(self, mask: Array) -> bool:
        return bool(mask if mask.numel() == 1 else mask.all())

    def all_finite(self, array: Array) -> bool:
        size = array if array.numel() == 1 else torch.linalg.vector_norm(array)
        return abs(float(size)) < 1e18  # So that its square is finite too.

    def largest(self, values: Array, k: int) -> Array:
        return values.topk(k).indices

    def scatter(self, array: Array, indices: Array, values: Array) -> Array:
        return array.scatter(-1, indices, values)

    def put_row(self, matrix: Array, index: Array, row: Array) -> Array:
        return put_row_in_place(self, matrix.contiguous(), index, row)


backend = TorchBackend()
