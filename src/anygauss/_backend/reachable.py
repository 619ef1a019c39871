"""The data that a user's function can read without being handed it."""

import array
import gc
import os
import sys
import sysconfig
from collections.abc import Iterator
from enum import Enum
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from anygauss._backend.registry import is_array

_ATOMS = (type(None), int, float, complex, str, bytes, range, Enum)
_PLAIN = frozenset([type(None), bool, int, float, str])
_WRAPPERS = (list, tuple, set, frozenset, partial, MethodType, SimpleNamespace)
_MOST_OBJECTS = 50_000


def reachable(root: object) -> Iterator[Any]:
    """Walk through closures, globals, attributes and containers.

    Yields the arrays met, and tuples that describe all else. Two walks yield the
    same exactly when nothing that they can see differs. The walk stays out of
    installed libraries' code, but not out of their objects.
    """
    pending: list[Any] = [root]
    seen: dict[int, tuple[int, object]] = {}
    while pending:
        value = pending.pop()
        if is_array(value):
            yield value
        elif isinstance(value, _ATOMS):
            yield type(value), value
        elif id(value) in seen:
            yield "seen", seen[id(value)][0]
        elif len(seen) == _MOST_OBJECTS:
            yield "unknown", object()
            return
        else:
            seen[id(value)] = len(seen), value
            label, children = _open(value)
            yield label, len(children)
            pending.extend(children)


class Identity:
    """Makes any object hashable, and keeps it alive so that its id stays its own."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value


def _open(value: Any) -> tuple[Any, list[Any]]:
    """Give a hashable label for an object, and the objects that it holds."""
    kind = type(value)
    if kind is FunctionType:
        return value.__code__, _read_by(value)
    if kind in (list, tuple) and _PLAIN.issuperset(map(type, value)):
        return (kind, tuple(value), tuple(map(type, value))), []
    if isinstance(value, dict):
        return kind, [*value, *value.values()]
    if isinstance(value, bytearray | array.array):
        return bytes(value), []
    if isinstance(value, type):
        return Identity(value), _members(value)
    if isinstance(value, ModuleType) and not _is_library(value.__name__):
        return Identity(value), [v for v in vars(value).values() if _is_data(v)]
    if isinstance(value, _WRAPPERS) or kind.__module__ == "collections":
        return kind, gc.get_referents(value)
    if kind.__module__.partition(".")[0] in sys.stdlib_module_names:
        # Libraries, locks, loggers and the like hold no data of a model's.
        return Identity(value), []
    if hasattr(value, "__wrapped__") and _is_library(kind.__module__):
        return Identity(value), [value.__wrapped__]
    getattr(value, "__dict__", None)  # Else the referents change once it is asked for.
    children = gc.get_referents(value)
    holds_data = any(child is not kind for child in children)
    return (kind if holds_data else Identity(value)), children


def _is_data(value: object) -> bool:
    return is_array(value) or isinstance(value, _ATOMS)


def _members(kind: type) -> list[Any]:
    if _is_library(kind.__module__):
        return []
    members = [
        member.fget if isinstance(member, property) else member
        for name, member in vars(kind).items()
        if isinstance(member, FunctionType) or not name.startswith("__")
    ]
    unwrapped = [getattr(member, "__func__", member) for member in members]
    return [*unwrapped, *kind.__bases__]


def _read_by(function: FunctionType) -> list[Any]:
    values: list[Any] = [function.__defaults__, function.__kwdefaults__, vars(function)]
    for cell in function.__closure__ or ():
        values.extend(gc.get_referents(cell))
    names, scope = _names(function.__code__), function.__globals__
    used = [scope[name] for name in names if name in scope]
    if _is_library(scope.get("__name__", "")):
        return [*values, *(v for v in used if _is_data(v))]
    values.extend(used)
    modules = [value for value in values if isinstance(value, ModuleType)]
    for module in modules:
        if not _is_library(module.__name__):
            found = [vars(module)[name] for name in names if name in vars(module)]
            values.extend(found)
            modules.extend(
                v for v in found if isinstance(v, ModuleType) and v not in modules
            )
    return values


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[str, ...]:
    nested = [_names(c) for c in code.co_consts if isinstance(c, CodeType)]
    return tuple(sorted(set(code.co_names).union(*nested)))


@cache
def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package.startswith("anygauss"):
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and (
        file.startswith(sysconfig.get_path("purelib"))
        or f"{os.sep}site-packages{os.sep}" in file
    )
