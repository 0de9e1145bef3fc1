"""The compiled walk down stored trees. It checks no bounds: `Ensemble.width` has, for any that came from a file."""

from typing import Any

from numba import njit

from offbandit.arrays import Floats, Ints


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def add_leaves(
    inputs: Any,
    roots: Ints,
    first_output: Ints,
    feature: Ints,
    threshold: Floats,
    children: Ints,
    values: Floats,
    merit: Floats,
) -> None:
    for tree in range(len(roots)):
        for row in range(len(inputs)):
            node = roots[tree]
            while feature[node] >= 0:
                node = children[node, int(inputs[row, feature[node]] > threshold[node])]
            for output in range(values.shape[1]):
                merit[row, first_output[tree] + output] += values[node, output]
