"""Each folder imports only from the layers above it, and only adapters name a library."""

import ast
import re
from pathlib import Path

import pytest

import anygauss

SOURCE = Path(anygauss.__file__).parent
PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"
LAYERS = re.findall(r"^\| `(\w+)` \|", PAGE.read_text(encoding="utf-8"), re.MULTILINE)


def imports(folder):
    for path in (SOURCE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def test_the_manual_lists_every_folder():
    assert sorted(LAYERS) == sorted(
        path.parent.name for path in SOURCE.glob("*/__init__.py")
    )


@pytest.mark.parametrize("folder", LAYERS)
def test_nothing_is_imported_from_below(folder):
    used = {
        name.split(".")[1] for name in imports(folder) if name.startswith("anygauss.")
    }
    assert used & set(LAYERS[LAYERS.index(folder) + 1 :]) == set()


@pytest.mark.parametrize("folder", sorted(set(LAYERS) - {"interop"}))
def test_the_algorithms_name_no_array_library_but_the_hosts(folder):
    assert {name.split(".")[0] for name in imports(folder)} & {
        "jax",
        "torch",
        "cupy",
    } == set()
