"""The models that no adapter takes, since their fit would be wrong or meaningless."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any


class Refusal(ValueError):
    """A fault of the model, as opposed to a position outside its support."""


def discrete_latent(name: str) -> Refusal:
    """Make the error for a latent variable that no Gaussian can stand for."""
    return Refusal(
        f"the latent variable {name!r} is discrete, and anygauss fits continuous ones"
        " only. Observe it, or sum it out, as a mixture distribution does."
    )


def point_mass(name: str) -> Refusal:
    """Make the error for a latent site whose distribution is a Delta."""
    return Refusal(
        f"the latent site {name!r} has a Delta distribution, which has no density."
        " Make it a deterministic site."
    )


def no_coordinates(name: str, support: Any) -> Refusal:
    """Make the error for a latent site that its library cannot unconstrain."""
    return Refusal(
        f"the support of the latent site {name!r}, {support}, has no unconstrained"
        " coordinates. Use the reparam handler on it."
    )


def subsampled(plate: str) -> Refusal:
    """Make the error for a plate that sees only some of its rows."""
    return Refusal(
        f"the plate {plate!r} is subsampled, so the density is only an estimate."
        " Give it all the data."
    )


def random_density(names: Iterable[str]) -> Refusal:
    """Make the error for terms of the density that differ from call to call."""
    return Refusal(
        f"the density of {_listed(names)} is random, and anygauss needs the same value"
        " each time. Use all the data and no minibatch, and switch dropout off."
    )


def no_density(
    names: Iterable[str], where: str, missing: list[str], reason: str
) -> Refusal:
    """Make the error for terms of the density that are not finite at a start."""
    said = f" The library said: {reason.strip()}" if reason else ""
    advice = (
        "Check the data for NaN, and for values outside the distribution's support."
    )
    return Refusal(
        f"the density of {_listed(names)} is not finite at {where}."
        f" {_missing(missing) or advice}{said}"
    )


def no_gradient(names: Iterable[str], where: str, missing: list[str]) -> Refusal:
    """Make the error for variables whose gradient is not finite at a start."""
    advice = "A sqrt, norm or log at 0 does that, even in the unused branch of a where."
    return Refusal(
        f"the gradient in {_listed(names)} is not finite at {where}."
        f" {_missing(missing) or advice}"
    )


def with_missing_values(data: Mapping[str, Any]) -> list[str]:
    """Name the arrays and pandas Series that hold a NaN."""
    arrays = {name: x for name, x in data.items() if hasattr(x, "dtype")}
    return [name for name, x in arrays.items() if (x != x).any()]


def named_arguments(model: Any, arguments: Mapping[Any, Any]) -> dict[str, Any]:
    """Key arguments by the names in the model's signature, instead of by index."""
    parameters = inspect.signature(model).parameters.values()
    names = dict(enumerate(p.name for p in parameters if p.kind < p.VAR_POSITIONAL))
    return {
        key if isinstance(key, str) else names.get(key, f"args[{key}]"): value
        for key, value in arguments.items()
    }


def no_latents() -> Refusal:
    """Make the error for a model with nothing to infer."""
    return Refusal("the model has no latent variable to fit")


def refuse_obs_mask(sites: Iterable[str]) -> None:
    """Raise `ValueError` if `obs_mask` has split a site in two."""
    names = set(sites)
    for name in sorted(names):
        if {f"{name}_observed", f"{name}_unobserved"} <= names:
            raise Refusal(
                f"the site {name!r} has an obs_mask, which adds a flat latent"
                " for each observed value, so the posterior is improper. Mask the"
                " likelihood instead, or give the missing values a site of their own."
            )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "the model"


def _missing(names: list[str]) -> str:
    advice = "Drop those observations, or model the missing values."
    return f"The data {_listed(names)} holds NaN. {advice}" if names else ""
