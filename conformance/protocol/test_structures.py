"""Taking trees apart and putting them back."""

from collections import namedtuple

Pair = namedtuple("Pair", "second first")


def nested(leaves):
    a, b, c, d, e = leaves
    return {"z": [d, (e,)], "a": a, "m": Pair(b, c)}


def test_leaves_come_by_sorted_key_and_none_is_one(lib):
    assert lib.backend.flatten(nested([0, 1, None, 3, 4]))[0] == [0, 1, None, 3, 4]


def test_an_array_is_one_leaf(lib):
    array = lib.array([1, 2])
    (leaf,), structure = lib.backend.flatten(array)
    assert leaf is array
    assert lib.backend.paths(structure) == [()]


def test_is_leaf_stops_the_descent(lib):
    tree = {"a": [1, 2], "b": (3, None)}
    leaves, _ = lib.backend.flatten(tree, lambda node: isinstance(node, list))
    assert leaves == [[1, 2], 3, None]


def test_unflatten_restores_the_containers(lib):
    structure = lib.backend.flatten(nested(range(5)))[1]
    rebuilt = lib.backend.unflatten(structure, list("abcde"))
    assert rebuilt == nested("abcde")
    assert type(rebuilt["m"]) is Pair


def test_structures_are_hashable_and_ignore_leaves_and_key_order(lib):
    trees = {"a": 1, "b": 2}, {"b": 3, "a": None}, {"a": 1, "c": 2}
    first, same, other = (lib.backend.flatten(tree)[1] for tree in trees)
    assert {first} == {same}
    assert first != other


def test_paths_hold_keys_field_names_and_indices(lib):
    structure = lib.backend.flatten(nested([0, 1, None, 3, 4]))[1]
    expected = [("a",), ("m", "second"), ("m", "first"), ("z", 0), ("z", 1, 0)]
    assert lib.backend.paths(structure) == expected
