"""The verdict, in words."""

from anygauss._distributions.smoothing import threshold
from anygauss._inference.outcome import Concern

_REASONS = {
    Concern.FAILED: "the fit failed, and its status says how",
    Concern.FLAT: "the density does not depend on some parameter",
    Concern.MODE_NOT_REACHED: "the optimiser stopped short of the mode",
    Concern.MODES_LEFT_OUT: "there are more modes than it could find or hold",
    Concern.NOISE: "the log density's rounding or noise is as large as its changes",
    Concern.HEAVY_TAIL: "the importance weights have a heavy tail",
    Concern.FEW_EFFECTIVE: "a few proposals carry most of the weight",
    Concern.NARROW: "the weights make the posterior far wider than the Gaussian",
    Concern.DRIFT: "draws moved by Hamiltonian steps did not settle where the weights say",
}
_SPECIFIC_ADVICE = {
    Concern.FAILED: "Check the density, its data and the start.",
    Concern.FLAT: "Give it a prior, or mark it with constraints.fixed.",
    Concern.MODE_NOT_REACHED: "Raise max_iterations, or start nearer.",
    Concern.MODES_LEFT_OUT: "Remove symmetries, as constraints.ordered does for labels.",
    Concern.NOISE: "Use float64, or drop large constants from the density.",
}
_SAMPLER = (
    "Treat the draws as rough. Reparameterise (non-centre any hierarchy, and declare"
    " bounds as constraints), or start a sampler such as NUTS from inits()."
)


def describe(
    concerns: int, pareto_k: float, ess: float, proposals: int, method: str
) -> str:
    """Say whether to trust the draws; if not, why, and what to do next."""
    figures = (
        f"Pareto k = {pareto_k:.2f} (limit {threshold(proposals):.2f}),"
        f" ESS = {ess:.0f} of {proposals} proposals."
    )
    found = [concern for concern in _REASONS if concerns & concern]
    if not found:
        return f"Reliable. {figures}"
    if found[0] in _SPECIFIC_ADVICE:
        advice = _SPECIFIC_ADVICE[found[0]]
    elif proposals < 100:
        advice = "So few proposals cannot be judged: ask for at least 100."
    else:
        advice = (
            _SAMPLER if method == "fit" else "Try anygauss.fit, which adapts further."
        )
    reasons = "; ".join(_REASONS[concern] for concern in found)
    return f"Not reliable: {reasons}. {figures} {advice}"
