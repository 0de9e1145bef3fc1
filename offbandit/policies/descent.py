"""The compiled walk down stored trees. It checks no bounds: `Ensemble.width` has, for any that came from a file."""

from typing import Any

import numpy as np
from numba import njit

from offbandit.arrays import Floats, Ints

_BLOCK = 256  # rows that take each step together, so that the processor need not wait for one row's path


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
    rows, nodes = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.int64)
    for start in range(0, len(inputs), _BLOCK):
        size = min(_BLOCK, len(inputs) - start)
        for tree in range(len(roots)):
            for place in range(size):
                rows[place], nodes[place] = place, roots[tree]
            walking = size if feature[roots[tree]] >= 0 else 0
            while walking:
                count, walking = walking, 0
                for place in range(count):
                    row = rows[place]
                    node = nodes[row]
                    nodes[row] = node = children[node, int(inputs[start + row, feature[node]] > threshold[node])]
                    rows[walking] = row
                    walking += int(feature[node] >= 0)
            for row in range(size):
                for output in range(values.shape[1]):
                    merit[start + row, first_output[tree] + output] += values[nodes[row], output]
