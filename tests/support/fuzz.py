"""Puts any value in any place of a JSON document."""

import copy

from hypothesis import strategies as st

ODD = [None, True, -1, 1e300, "", "é/../\x00{0}%s", "9" * 5000, [], [None], [[1]], {}, {"name": {}}]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


def paths(value):
    steps = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [(step, *rest) for step in steps for rest in [(), *paths(value[step])]]


def with_value(document, path, value):
    changed = parent = copy.deepcopy(document)
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1]] = value
    return changed
