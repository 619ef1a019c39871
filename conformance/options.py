"""The `--backend` option, as a pytest plugin."""


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        default=[],
        metavar="NAME",
        help="run the conformance suite on this backend: a built-in one, one with an"
        " entry point, torch-cuda, strict or strict-float32. May be repeated.",
    )
