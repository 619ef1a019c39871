"""The verdict: the concerns as records, and all of it in words."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygauss._distributions.smoothing import threshold
from anygauss._inference.outcome import ConcernKind


class Concern(NamedTuple):
    """A reason not to trust the draws.

    Attributes:
        parameters: The names of those that it is about; none if it is about the whole.
    """

    kind: ConcernKind
    parameters: tuple[str, ...] = ()


class Evidence(NamedTuple):
    """What was checked.

    Attributes:
        ess: The least of the draws' coordinates, for `fit`; else that of the weights.
        chains: 0 if the draws came from the weights.
        divergences: How many of the draws follow a divergent transition.
        rows: Those evaluated.
    """

    pareto_k: float
    weights_ess: float
    proposals: int
    ess: float
    draws: int = 0
    chains: int = 0
    r_hat: float = math.nan
    divergences: int = 0
    rows: int = 0


_MOST_NAMES = 4

_TRY_FIT = "Use anygauss.fit, which adapts further."
_GO_ON = "Go on with fit(target, result, max_evaluations={more})."

# For each kind: what is wrong, and the next step.
_WORDS = {
    ConcernKind.FAILED: (
        "the fit failed, and its status says how",
        "Check the density, its data and the start.",
    ),
    ConcernKind.RESOLUTION: (
        "the posterior is narrower than the spacing of its dtype's numbers",
        "Use float64, or subtract a reference value from the parameter.",
    ),
    ConcernKind.NOISE: (
        "the log density's rounding or noise is as large as its changes",
        "Use float64, or drop large constants from the density.",
    ),
    ConcernKind.IMPROPER: (
        "the density does not fall off in some direction, so it seems improper",
        "Give that direction a proper prior, or mark a parameter with constraints.fixed.",
    ),
    ConcernKind.EXCEPTIONS: (
        "the density raised where it seems to have mass, first {first_error!r}",
        "Mend that; or, if the support does end there, declare a constraint or return -inf.",
    ),
    ConcernKind.BUDGET: ("max_evaluations is not enough, after {rows:,} rows", _GO_ON),
    ConcernKind.MODE_NOT_REACHED: (
        "the optimiser stopped short of the mode",
        "Raise max_iterations, or use anygauss.fit.",
    ),
    ConcernKind.OTHER_MODES: (
        "there are modes that the draws leave out",
        "Remove any symmetry, as constraints.ordered does for labels.",
    ),
    ConcernKind.UNFINISHED: (
        "the first pass did not settle it, and no more could follow",
        "Call fit for this data set alone, outside jax.jit and jax.vmap.",
    ),
    ConcernKind.DIVERGENCES: (
        "trajectories diverged even at the smallest step size, so a narrow region may be missed",
        "Give the scale there a prior that keeps it from 0, or smooth any jump in the density.",
    ),
    ConcernKind.R_HAT: ("the chains disagree", _GO_ON),
    ConcernKind.MODE_MASSES: ("the modes' shares of the mass are uncertain", _GO_ON),
    ConcernKind.HEAVY_TAIL: ("the importance weights have a heavy tail", _TRY_FIT),
    ConcernKind.LOW_ESS: ("there are too few effective draws", _GO_ON),
    ConcernKind.NARROW: ("the posterior is far wider than the Gaussian", _TRY_FIT),
}
_MENDED_BY_FIT = ConcernKind.OTHER_MODES | ConcernKind.LOW_ESS


def describe(
    concerns: tuple[Concern, ...],
    evidence: Evidence | None,
    method: str = "",
    first_error: str = "",
) -> str:
    """Say whether to trust the draws; if not, why, how far off they may be, and what to do."""
    if not concerns:
        return f"Reliable. {_figures(evidence)}".rstrip()
    rows = 0 if evidence is None else evidence.rows
    values = {
        "first_error": first_error,
        "rows": rows,
        "more": f"{max(4 * rows, 100_000):_}",
    }
    reasons = "; ".join(
        _WORDS[c.kind][0].format(**values) + _about(c.parameters) for c in concerns
    )
    gravest = concerns[0].kind
    advice = _WORDS[gravest][1].format(**values)
    if method != "fit" and gravest in _MENDED_BY_FIT:
        advice = _TRY_FIT
    elif method != "fit" and gravest is ConcernKind.BUDGET:
        advice = "Raise max_evaluations."
    if evidence and evidence.proposals < 100 and gravest is ConcernKind.HEAVY_TAIL:
        advice = "So few proposals cannot be judged: ask for at least 100."
    parts = (
        f"Not reliable: {reasons}.",
        _figures(evidence),
        _error(concerns, evidence),
        advice,
    )
    return " ".join(filter(None, parts))


def _about(names: tuple[str, ...]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
    return f" ({', '.join(names[:_MOST_NAMES])}{more})" if names else ""


def _figures(e: Evidence | None) -> str:
    if e is None:
        return ""
    if e.chains:
        return (
            f"{e.chains} chains: least ESS = {e.ess:.0f} of {e.draws} draws,"
            f" largest R-hat = {e.r_hat:.3f}, {e.divergences} divergent."
        )
    return (
        f"Pareto k = {e.pareto_k:.2f} (limit {threshold(e.proposals):.2f}),"
        f" ESS = {e.weights_ess:.0f} of {e.proposals} proposals."
    )


def _error(concerns: tuple[Concern, ...], e: Evidence | None) -> str:
    """Say how large the error may be: two standard errors, if too few draws is all it is."""
    if e is None:
        return ""
    mild = all(c.kind in ConcernKind.BUDGET | ConcernKind.LOW_ESS for c in concerns)
    if mild and e.ess >= 30:
        return f"Means may be off by {2 / math.sqrt(e.ess):.2f} sds, and tails by more."
    return "The error may be of any size."
