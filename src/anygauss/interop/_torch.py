"""`from_torch`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anygauss._density.target import Target
from anygauss._errors import import_extra
from anygauss._positions.layout import type_name
from anygauss.interop._variables import Variables


def from_torch(
    module: Any,
    log_density: Callable[..., Any],
    /,
    *args: Any,
    constraints: Any = None,
) -> tuple[Target, Variables]:
    """Make a Torch target of a module's trainable parameters, and start at their values.

    Positions and draws are dicts by parameter name, as `torch.func.functional_call`
    takes them. Frozen parameters and buffers stay as they are, and the module is left
    unchanged. No other thread may use it while a fit runs.

    Args:
        module: An `nn.Module`. Switch dropout off with `module.eval()`.
        log_density: `(module, *args)` to a scalar: the log prior plus the log
            likelihood, summed over the data.
        args: The data, which becomes `target.args`.
        constraints: A dict of constraints by parameter name. By default all are real.

    Raises:
        TypeError: If `module` is no `nn.Module`, or `log_density` no function.
        ValueError: If the module has no trainable parameter, or is lazy and has not run.
        ImportError: If Torch is not installed.
    """
    torch = import_extra("torch", "torch")
    from anygauss.interop._torch_module import ModuleDensity

    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module must be an nn.Module, got {type_name(module)}")
    if not callable(log_density):
        raise TypeError(f"log_density must be a function, got {type_name(log_density)}")
    trainable = {k: v for k, v in module.named_parameters() if v.requires_grad}
    if not trainable:
        raise ValueError("the module has no parameter that requires a gradient")
    if any(map(torch.nn.parameter.is_lazy, trainable.values())):
        raise ValueError("the module is lazy: run it once, so that it has its weights")
    density = ModuleDensity(module, log_density).at
    init = {name: value.detach().clone() for name, value in trainable.items()}
    return Target(density, args=args, constraints=constraints, backend="torch"), init
