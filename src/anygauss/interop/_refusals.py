"""The models that no adapter takes, since their fit would be wrong or meaningless."""

from collections.abc import Iterable


def discrete_latent(name: str) -> ValueError:
    """Make the error for a latent variable that no Gaussian can stand for."""
    return ValueError(
        f"the latent variable {name!r} is discrete, and anygauss fits continuous ones"
        " only. Observe it, or sum it out, as a mixture distribution does."
    )


def point_mass(name: str) -> ValueError:
    """Make the error for a latent site whose distribution is a Delta."""
    return ValueError(
        f"the latent site {name!r} has a Delta distribution, which has no density."
        " Make it a deterministic site."
    )


def subsampled(plate: str) -> ValueError:
    """Make the error for a plate that sees only some of its rows."""
    return ValueError(
        f"the plate {plate!r} is subsampled, so the density is only an estimate."
        " Give it all the data."
    )


def random_density(names: Iterable[str]) -> ValueError:
    """Make the error for terms of the density that differ from call to call."""
    return ValueError(
        f"the density of {_listed(names)} is random, and anygauss needs the same value"
        " each time. Use all the data and no minibatch, and switch dropout off."
    )


def no_start(names: Iterable[str]) -> ValueError:
    """Make the error for terms of the density that were nowhere finite."""
    return ValueError(
        f"the density of {_listed(names)} is not finite at any start that was tried."
        " Check the data for NaN, and for values outside the distribution's support."
    )


def no_latents() -> ValueError:
    """Make the error for a model with nothing to infer."""
    return ValueError("the model has no latent variable to fit")


def refuse_obs_mask(sites: Iterable[str]) -> None:
    """Raise `ValueError` if `obs_mask` has split a site in two."""
    names = set(sites)
    for name in sorted(names):
        if {f"{name}_observed", f"{name}_unobserved"} <= names:
            raise ValueError(
                f"the site {name!r} has an obs_mask, which adds a flat latent"
                " for each observed value, so the posterior is improper. Mask the"
                " likelihood instead, or give the missing values a site of their own."
            )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "the model"
