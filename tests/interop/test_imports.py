"""The other libraries are optional, and cost nothing until they are used."""

import subprocess
import sys

import pytest

from anygauss import interop


def test_importing_the_adapters_imports_no_other_library():
    code = "import sys, anygauss.interop; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "anygauss.interop" in loaded
    others = {
        "arviz",
        "bambi",
        "bridgestan",
        "blackjax",
        "jax",
        "numpyro",
        "pymc",
        "pyro",
        "pytensor",
        "torch",
    }
    assert not others & set(loaded)


@pytest.mark.parametrize("library", ["bambi", "numpyro", "pymc", "pyro", "stan"])
def test_a_missing_library_gives_its_install_command(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library.replace("stan", "bridgestan"), None)
    with pytest.raises(ImportError, match=rf"pip install 'anygauss\[{library}\]'"):
        getattr(interop, f"from_{library}")(print)
