"""Reading `fit_many`'s data, as people hold it."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import optree

from anygauss._backend.registry import backend_of, is_array
from anygauss._density.data_sets import has_rows
from anygauss._methods.prepare import PreparedTarget
from anygauss._positions.layout import is_number_list, locate, type_name
from anygauss._positions.skeleton import take_arrays


def read_data_sets(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Turn pandas objects, and lists with an entry for each data set, into arrays."""

    def read(path: tuple[Any, ...], leaf: Any) -> Any:
        if hasattr(leaf, "columns"):
            raise TypeError(
                f"{locate('args', path)} is a {type_name(leaf)}, whose rows may be data sets or"
                " observations. Pass frame.to_numpy() with a row for each data set,"
                " or close over it."
            )
        if type(leaf) is not list:
            return (
                np.asarray(leaf)
                if hasattr(leaf, "__array__") and not is_array(leaf)
                else leaf
            )
        entries = [read((*path, i), entry) for i, entry in enumerate(leaf)]
        if len({tuple(np.shape(entry)) for entry in entries}) > 1:
            raise ValueError(
                f"{locate('args', path)} is a list, so it has an entry for each data set, but"
                " their shapes differ. Pad them and pass a mask, or use a tuple for several arrays."
            )
        first = entries[0]
        return (
            backend_of(first).stack(entries) if is_array(first) else np.asarray(entries)
        )

    def holds_sets(node: Any) -> bool:
        numeric = type(node) is list and all(
            hasattr(x, "shape") or is_number_list([x]) for x in node
        )
        return numeric and bool(node)

    mapper: Any = optree.tree_map_with_path
    return tuple(mapper(read, args, is_leaf=holds_sets))


def count_sets(prepared: PreparedTarget) -> int:
    """Count the data sets, and put their arrays where the position is."""
    backend, ops = prepared.backend, prepared.ops
    arrays, skeleton = take_arrays(backend, prepared.model.args, has_rows)
    if not arrays or arrays[0].shape[0] == 0:
        raise ValueError("args must hold an array with a leading axis of data sets")
    names = skeleton.names(backend, "args")
    for name, array in zip(names, arrays, strict=True):
        if array.shape[0] != arrays[0].shape[0]:
            raise ValueError(
                f"{name} has {array.shape[0]} rows, but {names[0]} has {arrays[0].shape[0]}:"
                " each array needs a row for each data set. Close over those that are shared."
            )
    placed = [
        x
        if backend.owns(x)
        else ops.array(x)
        if x.dtype.kind == "f"
        else ops.integers(x)
        for x in arrays
    ]
    prepared.model = prepared.model._replace(args=skeleton.fill(backend, placed))
    return int(arrays[0].shape[0])


def one_set(prepared: PreparedTarget, index: int) -> PreparedTarget:
    """Give the same target and start, with the data of one set."""
    backend, alone = prepared.backend, copy.copy(prepared)
    arrays, skeleton = take_arrays(backend, prepared.model.args, has_rows)
    args = skeleton.fill(backend, [array[index, ...] for array in arrays])
    alone.model = prepared.model._replace(args=args, postprocess=None)
    return alone
