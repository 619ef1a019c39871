"""What importing the package gives, and what it costs."""

import inspect
import sys

import pytest

import anygauss as ag
from anygauss._backend import registry
from tests.support import run_python

EXPORTS = """
    AnyGaussError Approximation ConvergenceWarning Evaluations Gaussian Mode
    Concern ConcernKind NoApproximationError NotPositiveDefiniteError PSIS Paths Status Summary
    Target UnreliableWarning Weighted advi constraints fit fit_many importance interop laplace
    map_estimate pathfinder psis
"""
CONSTRAINTS = """
    Constraint correlation_cholesky fixed greater_than interval less_than ordered
    periodic positive positive_definite positive_ordered real simplex zero_sum
"""
ADAPTERS = "from_bambi from_numpyro from_pymc from_pyro from_stan from_torch"


@pytest.mark.parametrize(
    ("module", "names"),
    [(ag, EXPORTS), (ag.constraints, CONSTRAINTS), (ag.interop, ADAPTERS)],
    ids=["anygauss", "constraints", "interop"],
)
def test_the_exports_exist_and_are_documented(module, names):
    assert set(module.__all__) >= set(names.split())
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []


def test_all_public_names_are_exported():
    assert {name for name in vars(ag) if name[0] != "_"} - {"backend"} == set(
        ag.__all__
    )


SAMPLING = {"starts": None, "draws": 1000, "rng": None}
SPREAD = {"paths": 4, "jitter": 2.0}
DEFAULTS = {
    ag.fit: SAMPLING | SPREAD | {"rank": None},
    ag.pathfinder: SAMPLING | SPREAD | {"history": 6, "elbo_draws": 5},
    ag.advi: SAMPLING | {"rank": 0, "steps": 10_000, "gradient_draws": 1},
    ag.laplace: SAMPLING | {"history": 10, "max_iterations": 1000},
    ag.map_estimate: {"jacobian": False, "history": 10, "max_iterations": 1000},
    ag.importance: {"rng": None, "mixture": False},
    ag.psis: {"r_eff": 1.0},
}


@pytest.mark.parametrize("function", DEFAULTS)
def test_options_are_keywords_with_their_documented_defaults(function):
    parameters = inspect.signature(function).parameters.values()
    keywords = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    assert keywords.items() >= DEFAULTS[function].items()


def test_failures_share_a_base_class():
    assert issubclass(ag.NoApproximationError, ag.AnyGaussError)
    assert issubclass(ag.NotPositiveDefiniteError, ag.AnyGaussError)


def test_a_numpy_fit_imports_no_other_array_library_or_extra():
    imported = run_python("""
        import sys
        import anygauss as ag
        repr(ag.laplace(lambda x: -x * x, 1.0, draws=30))
        print(*sys.modules)
    """).split()
    heavy = "arviz cupy dask jax matplotlib numpyro pandas pymc pyro scipy torch tqdm"
    assert set(imported) & set(heavy.split()) == set()


# The extra, the module that it installs, and a call that needs it.
EXTRAS = [
    ("arviz", "arviz", lambda result: result.to_arviz()),
    ("plot", "matplotlib", lambda result: result.plot()),
    ("progress", "tqdm", lambda _: ag.fit(lambda x: -x * x, 0.0, progress=True)),
    ("jax", "jax", lambda _: ag.Target(print, backend="jax")),
    ("torch", "torch", lambda _: ag.Target(print, backend="torch")),
    ("cupy", "cupy", lambda _: ag.Target(print, backend="cupy")),
    ("numpyro", "numpyro", lambda _: ag.interop.from_numpyro(print)),
    ("pyro", "pyro", lambda _: ag.interop.from_pyro(print)),
    ("pymc", "pymc", lambda _: ag.interop.from_pymc()),
]


@pytest.mark.parametrize(
    ("extra", "module", "call"), EXTRAS, ids=[e[0] for e in EXTRAS]
)
def test_a_missing_extra_gives_its_install_command(
    posterior, monkeypatch, extra, module, call
):
    for name in [
        module,
        *(name for name in sys.modules if name.startswith(module + ".")),
    ]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(registry, "_built_in", registry._built_in.__wrapped__)
    with pytest.raises(ImportError, match=rf"pip install .anygauss\[{extra}\]"):
        call(posterior)
