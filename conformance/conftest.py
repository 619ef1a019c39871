"""Runs each test that takes `lib` on every chosen backend, at each precision."""

import pytest

from conformance import options

pytest.register_assert_rewrite("conformance.support")

from conformance.support import libraries  # noqa: E402

MARKERS = {
    "float64": "needs double precision",
    "compiled_float32": "also runs in float32 on backends that compile each call",
    "long": "left out on the slow imitations of a device, unless they are asked for",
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
    names = {lib.name, libraries.STAND_IN} if lib.stand_in else {lib.name}
    if marker("only") and names.isdisjoint(marker("only").args):
        return False
    if marker("requires") and not getattr(lib.backend, *marker("requires").args):
        return False
    by_default = not item.config.getoption("backend")
    imitation = lib.stand_in or lib.name.startswith("strict")
    if marker("long") and by_default and imitation:
        return False
    if lib.kernels == "host":
        # One precision is enough. float32 asks more, since the kernels are float64.
        precision = "float64" if marker("float64") else "float32"
        return _runs_a_method(item) and lib.precision == precision
    if lib.stand_in and by_default and _runs_a_method(item):
        return lib.precision == "float64"
    if lib.precision == "float64":
        return True
    affordable = marker("compiled_float32") or not lib.backend.compiles
    return bool(affordable) and not marker("float64")


def _runs_a_method(item):
    return item.path.parent.name == "methods"


@pytest.fixture
def lib(request):
    """An array library, at one precision and on one device."""
    with request.param.active():
        yield request.param
