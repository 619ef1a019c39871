"""`Approximation`: what `fit`, `pathfinder`, `advi` and `laplace` return."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from anygauss import _arguments
from anygauss._backend.ops import tree_map
from anygauss._backend.protocol import Array, Container, Tree
from anygauss._density.ledger import Evaluations
from anygauss._density.target import Export
from anygauss._distributions.gaussian import Gaussian
from anygauss._inference.outcome import ConcernKind, Outcome, Sample
from anygauss._positions.layout import Layout, labelled_arrays
from anygauss._positions.transform import Transform, constrain
from anygauss._results import arviz, new_draws, pairs, plot
from anygauss._results.origin import Origin
from anygauss._results.scalars import plain, statuses
from anygauss._results.summary import Summary, summarise_chains
from anygauss._results.verdict import Concern, Evidence, describe
from anygauss._results.weighted import Weighted

_STAND_IN_CHAINS = 4
"""How many chains draws that came from weights are laid out as."""


class Paths(NamedTuple):
    """What each path found, stacked.

    Attributes:
        elbo: -inf where the path failed.
        status: `Status` codes.
        trace: ELBO estimates along the way, `[paths, t]`, NaN where there is none.
            Pathfinder has one for each screened iterate, and ADVI for each 50 steps.
    """

    gaussian: Gaussian
    elbo: Array
    iterations: Array
    status: Array
    trace: Array


class ApproximationArrays(NamedTuple):
    """The outcome, the counts, the draws' leaves, and what `postprocess` reads."""

    outcome: Outcome
    evaluations: Evaluations
    draws: list[Array]
    data: list[Array]


class Approximation(Container):
    """An approximate posterior, with a verdict on it. It prints as a table.

    From `fit_many` or `jax.vmap`, every attribute has a leading axis of data sets, and
    `result[i]` is one of them. With `draws=0`, the draws and their figures are `None`, and so
    are `reliable` and `verdict` unless there is a concern. The annotations are those of the
    ordinary call.
    """

    _static: Origin
    _arrays: ApproximationArrays

    @property
    def draws(self) -> Tree:
        """Equally weighted draws in random order: the position with a leading axis."""
        return self._static.draws.fill(self._layout.ops.backend, self._arrays.draws)

    @cached_property
    def weighted(self) -> Weighted:
        """The proposals, reported as the draws are, with their raw log ratios.

        Where chains ran, these are the draws, with equal weights.
        """
        sample = self._sample
        if sample is None:
            return cast(Weighted, None)
        single = self._is_printable()
        draws = (
            self.draws
            if single
            and int(sample.chains)
            and sample.proposals.shape == sample.draws.shape
            else self._report(sample.proposals)
        )
        return Weighted._unchecked(
            draws, sample.log_weights, self.verdict if single else None
        )

    @property
    def gaussian(self) -> Gaussian:
        """The best Gaussian, over the unconstrained position."""
        return Gaussian._assemble(self._layout, self._outcome.gaussian)

    @property
    def elbo(self) -> Array:
        """Its evidence lower bound, from 100 fresh draws."""
        return self._outcome.elbo

    @property
    def paths(self) -> Paths:
        """Each path's Gaussian, bound, iterations, status and trace."""
        record = self._outcome.paths
        gaussians = Gaussian._assemble(self._layout, record.gaussian)
        status = statuses(self._layout.ops.backend, record.status)
        return Paths(gaussians, record.elbo, record.iterations, status, record.trace)

    @property
    def pareto_k(self) -> Array:
        """The shape of the importance weights' tail, k̂. It decides nothing where chains ran."""
        return self._sample and self._sample.pareto_k

    @property
    def ess(self) -> Array:
        """For `fit`, the least effective size of the draws' coordinates; else the weights'."""
        return self._sample and self._sample.ess

    @property
    def concerns(self) -> tuple[Concern, ...]:
        """What speaks against the draws, gravest first. Raises `ValueError` for many fits."""
        self._require_one("concerns")
        bits, suspects = int(self._outcome.concerns), self._host(self._outcome.suspects)
        return tuple(
            Concern(
                kind, self._static.name_coordinates(np.flatnonzero(suspects & kind))
            )
            for kind in ConcernKind(bits)
        )

    @property
    def reliable(self) -> bool:
        """Whether there is no concern. From `fit_many` or under `jax.jit`, an array."""
        with self._layout.ops.on_device():
            sound = self._plain(self._outcome.concerns, int) == 0
        return cast(bool, None if self._sample is None and sound is True else sound)

    @property
    def verdict(self) -> str:
        """What was checked, what is wrong and where, how far off it may be, and what to do."""
        if self._sample is None and (self.elbo.ndim or not self.concerns):
            return cast(str, None)
        self._require_one("verdict")
        return describe(
            self.concerns,
            self._evidence(),
            self._static.method,
            self._static.first_error,
        )

    @property
    def status(self) -> Any:
        """`Status.CONVERGED`, or the failure that could not be raised here."""
        return statuses(self._layout.ops.backend, self._outcome.status)

    @property
    def log_evidence(self) -> Array:
        """Laplace's formula for `laplace`; else from the weights, or a bridge to the chains."""
        return self._outcome.log_evidence

    @property
    def log_evidence_se(self) -> Array:
        """Its standard error; infinite where that cannot be known.

        For `laplace` it includes the formula's distance from the importance estimate.
        """
        return self._outcome.log_evidence_se

    @property
    def evaluations(self) -> Evaluations:
        """The rows that this call asked of the target."""
        return Evaluations(*(self._plain(n, int) for n in self._arrays.evaluations))

    def sample(self, n: int, rng: Any = None) -> Tree:
        """Give `n` plain draws of `gaussian`, reported as the draws are."""
        return self._report(self._at_random(new_draws.gaussian_rows, n, rng))

    def inits(self, n: int, rng: Any = None, unconstrained: bool = False) -> Tree:
        """Give `n` distinct draws, to start a sampler's chains.

        They are taken from `draws`, or with `draws=0` from `gaussian`. Raises
        `ValueError` if there are fewer distinct ones than `n`.
        """
        ops = self._layout.ops
        with ops.on_device():
            if self._sample is None:
                theta = self._at_random(new_draws.gaussian_rows, n, rng)
                return (
                    self._layout.unflatten(theta)
                    if unconstrained
                    else self._report(theta)
                )
            chosen = self._at_random(new_draws.distinct_places, n, rng)
            if unconstrained:
                return self._layout.unflatten(ops.take(self._sample.draws, chosen))
            return self._static.draws.fill(
                ops.backend, ops.take(self._arrays.draws, chosen)
            )

    def summary(self) -> Summary:
        """Give each element's mean, sd and quantiles, with its standard error, ESS and R-hat."""
        sample = self._one_sample("summary()")
        figures = float(sample.pareto_k), float(sample.ess), self.verdict
        return summarise_chains(
            self._named_draws(), self._as_chains(sample), bool(sample.chains), *figures
        )

    def to_arviz(
        self, coords: Any = None, dims: Any = None, log_likelihood: bool = False
    ) -> Any:
        """Give the draws to ArviZ, whose ESS, standard errors and R-hat are then true of them.

        Chains stay chains, with `diverging` in `sample_stats`. Draws from weights are laid
        out as four chains. A remainder that would leave them unequal is dropped.

        Args:
            coords, dims: As ArviZ takes them. They override the target's.
            log_likelihood: Whether to add that group, which needs an adapter's target.

        Raises:
            ValueError: If `dims` names no variable, or there is no log likelihood to give.
        """
        sample = self._one_sample("to_arviz()")
        origin, ops = self._static, self._layout.ops
        order = self._as_chains(sample)
        groups = {
            "posterior": {name: x[order] for name, x in self._named_draws().items()}
        }
        if sample.chains:
            diverging = self._host(sample.diverging)[: order.size]
            groups["sample_stats"] = {"diverging": diverging.reshape(order.shape)}
        export = Export(groups, origin.coords, origin.dims)
        if origin.export is not None:
            with ops.backend.scope(ops.device):
                theta = ops.array(self._host(sample.draws)[order.ravel()])
                positions = constrain(
                    Transform(self._layout, origin.reporter.constraints), theta
                )
            export = origin.export(export, positions, log_likelihood)
        elif log_likelihood:
            raise ValueError(
                "log_likelihood=True needs a fit of an adapter's target that was not pickled. For"
                " a plain Target, return the terms from postprocess and make them a group yourself."
            )
        attributes = {
            "inference_library": "anygauss",
            "method": origin.method,
            "pareto_k": float(sample.pareto_k),
            "importance_ess": float(sample.weights_ess),
            "reliable": int(self.reliable),
            "verdict": self.verdict,
        }
        return arviz.convert(export, coords, dims, attributes)

    def plot(
        self, kind: Literal["overview", "pairs"] = "overview", parameters: Any = None
    ) -> Any:
        """Draw a Matplotlib figure.

        Args:
            kind: `"overview"` has how the fit went, and the margins. `"pairs"` is a corner plot.
            parameters: For `"pairs"`: names of elements, or of whole leaves. By default, the
                six most doubtful.

        Raises:
            ValueError: For an unknown kind or name.
        """
        sample, draws = self._one_sample("plot()"), self._named_draws()
        if kind not in ("overview", "pairs"):
            raise ValueError(f"kind must be 'overview' or 'pairs', got {kind!r}")
        if kind == "pairs":
            diverged = self._host(sample.order)[self._host(sample.diverging)]
            return pairs.figure(
                draws, self.summary(), self.concerns, diverged, parameters
            )
        order = self._as_chains(sample) if sample.chains else None
        trace = self._host(self.paths.trace)
        log_weights = self._host(sample.log_weights)
        return plot.figure(
            self._static.method, trace, log_weights, draws, self.summary(), order
        )

    def __len__(self) -> int:
        if not self.elbo.ndim:
            raise TypeError(
                "one approximation has no length: only fit_many's result has"
            )
        return self.elbo.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> Approximation:
        index = _arguments.index(index, len(self))
        with self._layout.ops.on_device():
            arrays = tree_map(lambda array: array[index, ...], self._arrays)
        result: Approximation = self._assemble(self._static, arrays)
        return result

    def __iter__(self) -> Iterator[Approximation]:
        return (self[index] for index in range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        with suppress(RuntimeError):  # The user's functions may not survive pickling.
            _ = self.weighted
        return self.__dict__

    def __repr__(self) -> str:
        if self._is_printable():
            return repr(self.summary())
        batch_shape = f", data_sets={len(self)}" if self.elbo.ndim else ""
        return (
            f"Approximation({self._static.method}, dim={self._layout.dim}{batch_shape})"
        )

    def _repr_html_(self) -> str | None:
        return self.summary()._repr_html_() if self._is_printable() else None

    @property
    def _layout(self) -> Layout:
        return self._static.reporter.layout

    @property
    def _outcome(self) -> Outcome:
        return self._arrays.outcome

    @property
    def _sample(self) -> Sample | None:
        return self._arrays.outcome.sample

    def _is_printable(self) -> bool:
        concrete = self._layout.ops.backend.is_concrete(self.elbo)
        return self._sample is not None and concrete and not self.elbo.ndim

    def _one_sample(self, what: str) -> Sample:
        if self._sample is None:
            raise ValueError(f"{what} needs draws, and this fit was made with draws=0")
        self._require_one(what)
        return self._sample

    def _require_one(self, what: str) -> None:
        if self.elbo.ndim:
            raise ValueError(f"{what} is for one data set: take result[i] first")

    def _as_chains(self, sample: Sample) -> np.ndarray[Any, Any]:
        """Index the draws as `[chains, draws]`."""
        order = self._host(sample.order)
        chains = min(int(sample.chains) or _STAND_IN_CHAINS, len(order))
        return order[: len(order) // chains * chains].reshape(chains, -1)

    def _evidence(self) -> Evidence | None:
        if (sample := self._sample) is None:
            return None
        return Evidence(
            pareto_k=float(sample.pareto_k),
            weights_ess=float(sample.weights_ess),
            proposals=sample.log_weights.shape[0],
            ess=float(sample.ess),
            draws=sample.draws.shape[0],
            chains=int(sample.chains),
            r_hat=float(sample.r_hat),
            divergences=int(self._host(sample.diverging).sum()),
            rows=self.evaluations.rows,
        )

    def _host(self, array: Array) -> np.ndarray[Any, Any]:
        return self._layout.ops.backend.to_numpy(array)

    def _named_draws(self) -> dict[str, np.ndarray[Any, Any]]:
        return labelled_arrays(self._layout.ops.backend, self.draws)

    def _plain(self, value: Array, kind: Any) -> Any:
        return plain(self._layout.ops.backend, value, kind)

    def _report(self, theta: Array) -> Tree:
        return self._static.reporter.report(theta, self._arrays.data)

    def _at_random(self, program: Any, n: int, rng: Any) -> Array:
        return new_draws.run(self._layout, program, self._outcome, n, rng)
