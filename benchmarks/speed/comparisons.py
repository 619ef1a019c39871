"""What is compared with what, on which targets."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module

from benchmarks.common.timing import Task
from benchmarks.speed.problems import PROBLEMS
from benchmarks.speed.settings import JAX_ADVI_STEPS, TORCH_ADVI_STEPS

# A builder in this package, as `module.function`, then its arguments after the
# problem. Naming it, rather than importing it, keeps each worker to one library.
Side = tuple[str, *tuple[object, ...]]

SIZES = ("small", "medium", "large")


@dataclass(frozen=True)
class Comparison:
    """Our method, its peer and the limit; `score` names the problem's error."""

    peer_name: str
    ours: Side
    peer: Side
    limit: Side | None
    sizes: tuple[str, ...] = SIZES
    score: str = "draws_error"


def build(size: str, builder: str, *args: object) -> Task:
    """Make one side's task, in its worker."""
    module, _, function = builder.rpartition(".")
    make = getattr(import_module(f"{__package__}.{module}"), function)
    return make(PROBLEMS[size](), *args)


def _advi_jax(rank: int) -> Comparison:
    return Comparison(
        "NumPyro",
        ("ours.advi", "jax", rank, JAX_ADVI_STEPS),
        ("peers.numpyro.advi", rank, JAX_ADVI_STEPS),
        ("limits.advi", "jax", JAX_ADVI_STEPS),
    )


def _advi_torch(peer_name: str, traced: bool) -> Comparison:
    return Comparison(
        peer_name,
        ("ours.advi", "torch", 0, TORCH_ADVI_STEPS),
        ("peers.pyro.advi", TORCH_ADVI_STEPS, traced),
        ("limits.advi", "torch", TORCH_ADVI_STEPS),
    )


def _map(
    peer_name: str, peer: Side, backend: str, sizes: tuple[str, ...], starts: int = 1
) -> Comparison:
    ours = ("ours.map_estimate", backend, starts)
    limit = ("limits.map_estimate", backend, starts)
    return Comparison(peer_name, ours, peer, limit, sizes, "mode_error")


COMPARISONS = {
    "pathfinder-jax": Comparison(
        "BlackJAX",
        ("ours.pathfinder", "jax"),
        ("peers.blackjax.pathfinder",),
        ("limits.proposals", "jax"),
    ),
    "pathfinder-stan": Comparison(
        "CmdStan",
        ("ours.pathfinder", "jax"),
        ("peers.cmdstan.pathfinder",),
        ("limits.proposals", "jax"),
    ),
    "fit-stan": Comparison(
        "CmdStan",
        ("ours.fit", "jax"),
        ("peers.cmdstan.pathfinder",),
        ("limits.proposals", "jax"),
    ),
    "pathfinder-numpy": Comparison(
        "pymc-extras",
        ("ours.pathfinder", "numpy"),
        ("peers.pymc.pathfinder",),
        ("limits.proposals", "numpy"),
    ),
    "advi-jax": _advi_jax(rank=0),
    "advi-jax-rank4": _advi_jax(rank=4),
    "advi-torch": _advi_torch("Pyro, traced", traced=True),
    "advi-torch-untraced": _advi_torch("Pyro", traced=False),
    "map-numpy": _map(
        "SciPy", ("peers.scipy.map_estimate", 1), "numpy", (*SIZES, "huge")
    ),
    "map-numpy-64": _map(
        "SciPy", ("peers.scipy.map_estimate", 64), "numpy", ("small",), starts=64
    ),
    "map-torch": _map("torch.optim", ("peers.torch.map_estimate",), "torch", SIZES),
    "map-jax": _map("Optax", ("peers.optax.map_estimate",), "jax", SIZES),
    "psis": Comparison(
        "ArviZ",
        ("ours.psis",),
        ("peers.arviz.psis",),
        limit=None,
        sizes=("weights",),
        score="shape_error",
    ),
    "many-jax": Comparison(
        "BlackJAX",
        ("ours.fit_many", "jax"),
        ("peers.blackjax.pathfinder_many",),
        ("limits.many_proposals",),
        sizes=("many",),
    ),
    "many-torch": Comparison(
        "a loop over fit",
        ("ours.fit_many", "torch"),
        ("ours.fit_loop", "torch"),
        limit=None,
        sizes=("many",),
    ),
}
