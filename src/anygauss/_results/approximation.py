"""`Approximation`: what `fit`, `pathfinder`, `advi` and `laplace` return."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from anygauss import _arguments, _limits
from anygauss._backend.ops import tree_map
from anygauss._backend.protocol import Array, Container, Tree
from anygauss._density.density import Evaluations
from anygauss._density.problem import Randomness, Stream
from anygauss._density.target import Export
from anygauss._distributions import factored, resampling
from anygauss._distributions.gaussian import Gaussian
from anygauss._errors import Status
from anygauss._inference.outcome import Outcome, Sample
from anygauss._positions.layout import Layout, labelled_arrays
from anygauss._positions.skeleton import Skeleton
from anygauss._positions.transform import Transform
from anygauss._results import arviz, plot
from anygauss._results.reporter import Reporter
from anygauss._results.scalars import plain
from anygauss._results.summary import Summary, summarise
from anygauss._results.verdict import describe
from anygauss._results.weighted import Weighted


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


@dataclass(frozen=True, eq=False)
class Origin:
    """What a result keeps of the call that made it, other than arrays."""

    method: str
    reporter: Reporter
    draws: Skeleton
    coords: dict[str, Any]
    dims: dict[str, Any]
    export: Any


class ApproximationArrays(NamedTuple):
    """The outcome, the counts, the draws' leaves, and what `postprocess` reads."""

    outcome: Outcome
    evaluations: Evaluations
    draws: list[Array]
    data: list[Array]


class Approximation(Container):
    """An approximate posterior, with a verdict on it. It prints as a table.

    From `fit_many` or `jax.vmap`, every attribute has a leading axis of data sets, and
    `result[i]` is one of them. With `draws=0`, the draws and the verdict are `None`.
    """

    _static: Origin
    _arrays: ApproximationArrays

    @property
    def draws(self) -> Tree:
        """Equally weighted draws in random order: the position with a leading axis."""
        return self._static.draws.fill(self._layout.ops.backend, self._arrays.draws)

    @cached_property
    def weighted(self) -> Weighted | None:
        """The proposals, reported as the draws are, with their raw log ratios."""
        if self._sample is None:
            return None
        draws = self._report(self._sample.proposals)
        return Weighted._unchecked(draws, self._sample.log_weights)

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
        gaussians, *rest = self._outcome.paths
        return Paths(Gaussian._assemble(self._layout, gaussians), *rest)

    @property
    def pareto_k(self) -> Array | None:
        """The shape of the importance weights' tail, k̂."""
        return self._sample and self._sample.pareto_k

    @property
    def ess(self) -> Array | None:
        """The importance weights' effective sample size."""
        return self._sample and self._sample.ess

    @property
    def reliable(self) -> Any:
        """Whether k̂ and the ESS pass, and nothing else speaks against the draws."""
        return self._sample and self._plain(self._outcome.concerns, int) == 0

    @property
    def verdict(self) -> str | None:
        """The same in words, with what to do next."""
        if self._sample is None:
            return None
        _, log_weights, _, k, ess = self._one_sample("verdict")
        concerns, rows = int(self._outcome.concerns), log_weights.shape[0]
        return describe(concerns, float(k), float(ess), rows, self._static.method)

    @property
    def status(self) -> Any:
        """`Status.CONVERGED`, or the failure that could not be raised here."""
        return self._plain(self._outcome.status, Status)

    @property
    def log_evidence(self) -> Array | None:
        """Laplace's formula for `laplace`, and otherwise the importance estimate."""
        return self._outcome.log_evidence

    @property
    def evaluations(self) -> Evaluations:
        """The rows asked of the target."""
        return Evaluations(*(self._plain(n, int) for n in self._arrays.evaluations))

    def sample(self, n: int, rng: Any = None) -> Tree:
        """Give `n` plain draws of `gaussian`, reported as the draws are."""
        return self._report(self._new_rows(_gaussian_rows, n, rng))

    def inits(self, n: int, rng: Any = None, unconstrained: bool = False) -> Tree:
        """Give `n` distinct draws, to start a sampler's chains.

        They are taken from `draws`, or with `draws=0` from `gaussian`. Raises
        `ValueError` if there are fewer distinct ones than `n`.
        """
        if self._sample is None:
            theta = self._new_rows(_gaussian_rows, n, rng)
        else:
            theta = self._new_rows(_distinct_rows, n, rng)
        return self._layout.unflatten(theta) if unconstrained else self._report(theta)

    def summary(self) -> Summary:
        """Give each element's mean, sd and quantiles, with k̂ and the ESS."""
        sample = self._one_sample("summary()")
        k, ess = float(sample.pareto_k), float(sample.ess)
        return summarise(self._named_draws(), None, k, ess, str(self.verdict))

    def to_arviz(
        self, coords: Any = None, dims: Any = None, log_likelihood: bool = False
    ) -> Any:
        """Give the draws as one chain of ArviZ's, with the verdict among the attributes.

        ArviZ's own ESS cannot see repeated draws: read `attrs["importance_ess"]`.
        """
        sample, origin = self._one_sample("to_arviz()"), self._static
        attributes = {
            "inference_library": "anygauss",
            "method": origin.method,
            "pareto_k": float(sample.pareto_k),
            "importance_ess": float(sample.ess),
            "reliable": int(self.reliable),
            "verdict": self.verdict,
        }
        posterior = {
            k: v.reshape(4, -1, *v.shape[1:]) for k, v in self._named_draws().items()
        }
        export = Export({"posterior": posterior}, origin.coords, origin.dims)
        if origin.export is not None:
            transform = Transform(self._layout, origin.reporter.constraints)
            export = origin.export(
                export, transform.position(sample.draws), log_likelihood
            )
        return arviz.convert(export, coords, dims, attributes)

    def plot(self) -> Any:
        """Draw the ELBO along the paths, the weights' tail and the margins, as a Figure."""
        sample, host = self._one_sample("plot()"), self._layout.ops.backend.to_numpy
        return plot.figure(
            self._static.method,
            host(self.paths.trace),
            host(sample.log_weights),
            self._named_draws(),
            self.summary(),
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
        index = range(len(self))[operator.index(index)]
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
        lead = f", data_sets={len(self)}" if self.elbo.ndim else ""
        return f"Approximation({self._static.method}, dim={self._layout.dim}{lead})"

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
        if self.elbo.ndim:
            raise ValueError(f"{what} is for one data set: take result[i] first")
        return self._sample

    def _named_draws(self) -> dict[str, np.ndarray[Any, Any]]:
        return labelled_arrays(self._layout.ops.backend, self.draws)

    def _plain(self, value: Array, kind: Any) -> Any:
        return plain(self._layout.ops.backend, value, kind)

    def _report(self, theta: Array) -> Tree:
        return self._static.reporter.report(theta, self._arrays.data)

    def _new_rows(self, program: Any, n: int, rng: Any) -> Array:
        n, ops = _arguments.count("n", n), self._layout.ops
        _limits.require_rows("n", n, self._layout.dim)
        with ops.backend.scope(ops.device):
            seed = ops.backend.seed(rng)
            theta, available = ops.backend.call(program, (ops, n), self._outcome, seed)
        if isinstance(available := self._plain(available, int), int) and available < n:
            raise ValueError(
                f"n is {n}, but only {available} of the draws are distinct."
                " Ask the fit for more draws, or use sample(n)."
            )
        return theta


def _gaussian_rows(static: Any, outcome: Outcome, seed: Any) -> tuple[Array, int]:
    (ops, n), (*lead, dim) = static, outcome.gaussian.mean.shape
    normals = Randomness(ops, seed).normal(Stream.SAMPLE, (*lead, n, dim))
    return factored.color(outcome.gaussian, normals), n


def _distinct_rows(static: Any, outcome: Any, seed: Any) -> tuple[Array, Array]:
    (ops, n), draws = static, outcome.sample.draws
    uniforms = Randomness(ops, seed).uniform(Stream.RESAMPLE, tuple(draws.shape[:-1]))
    chosen, available = resampling.distinct(ops, draws, uniforms, n)
    return ops.take(draws, chosen), available
