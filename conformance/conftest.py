"""Runs each test that takes `lib` on every chosen backend, at each precision."""

import pytest

from conformance import options

pytest.register_assert_rewrite("conformance.support")

from conformance.support import libraries  # noqa: E402

MARKERS = {
    "float64": "needs double precision",
    "compiled_float32": "also runs in float32 on backends that compile each call",
    "long": "left out on array-api-strict, which is slow, unless that is asked for",
    "only(*names)": "runs on these backends alone",
    "requires(attribute)": "runs on backends for which this attribute is true",
}


def pytest_addoption(parser, pluginmanager):
    if not pluginmanager.is_registered(options):
        options.pytest_addoption(parser)


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    # A backend that was asked for by name must never pass by being skipped.
    for name in config.getoption("backend"):
        if reason := libraries.why_unavailable(name):
            raise pytest.UsageError(f"--backend {name}: {reason}")


def pytest_generate_tests(metafunc):
    names = list(dict.fromkeys(metafunc.config.getoption("backend") or libraries.NAMES))
    if "backend_name" in metafunc.fixturenames:
        metafunc.parametrize("backend_name", names)
    if "lib" in metafunc.fixturenames:
        available = [name for name in names if not libraries.why_unavailable(name)]
        chosen = [lib for name in available for lib in libraries.load(name)]
        metafunc.parametrize("lib", chosen, ids=str, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Drop what does not apply, so that a skip always means something is missing."""
    items[:] = filter(_applies, items)


def _applies(item):
    lib = item.callspec.params.get("lib") if hasattr(item, "callspec") else None
    if not isinstance(lib, libraries.Library):
        return True
    marker = item.get_closest_marker
    if marker("only") and lib.name not in marker("only").args:
        return False
    if marker("requires") and not getattr(lib.backend, *marker("requires").args):
        return False
    by_default = not item.config.getoption("backend")
    if marker("long") and by_default and lib.name.startswith("strict"):
        return False
    if lib.precision == "float64":
        return True
    affordable = marker("compiled_float32") or not lib.backend.compiles
    return bool(affordable) and not marker("float64")


@pytest.fixture
def lib(request):
    """An array library, at one precision and on one device."""
    with request.param.active():
        yield request.param
