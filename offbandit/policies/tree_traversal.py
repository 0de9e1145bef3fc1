"""The compiled loops of the ensembles in `models`. They are apart so that numba loads only when trees are played.

They check no bounds. `width` does that beforehand for trees that come from a file.
"""

from typing import Any

import numpy as np

from offbandit.arrays import Bools, Floats, Ints
from offbandit.jit import jit

_BLOCK = 256  # rows that take each step together, so that the processor need not wait for one row's path
_ZERO = 1e-35  # LightGBM takes anything smaller for 0


@jit
def add_leaves(
    inputs: Any,
    roots: Ints,
    first_output: Ints,
    feature: Ints,
    threshold: Floats,
    children: Ints,
    values: Floats,
    scores: Floats,
) -> None:
    """Add each tree's leaf values to `scores`, (rows, outputs), in place."""
    # With unsigned indices, numba need not test for negative ones.
    rows, nodes, branches = np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint64), children.ravel().view(np.uint64)
    for start in range(0, len(inputs), _BLOCK):
        block, sums = inputs[start : start + _BLOCK], scores[start : start + _BLOCK]
        for tree in range(len(roots)):
            for index in range(len(block)):
                rows[index], nodes[index] = index, roots[tree]
            walking = np.uint64(len(block) if feature[roots[tree]] >= 0 else 0)
            while walking:
                count, walking = walking, np.uint64(0)
                for index in range(count):
                    row = rows[index]
                    node = nodes[row]
                    node = branches[node + node + np.uint64(block[row, np.uint64(feature[node])] > threshold[node])]
                    nodes[row], rows[walking] = node, row
                    walking += np.uint64(feature[node] >= 0)
            for output in range(values.shape[1]):
                column = np.uint64(first_output[tree] + output)
                for index in range(len(block)):
                    sums[index, column] += values[nodes[index], output]


@jit
def add_mixed_leaves(
    inputs: Floats,
    roots: Ints,
    first_output: Ints,
    feature: Ints,
    threshold: Floats,
    children: Ints,
    values: Floats,
    missing_left: Bools,
    zero_is_missing: Bools,
    tests_category: Bools,
    left_categories: Ints,
    span: int,
    scores: Floats,
) -> None:
    """`add_leaves`, with missing values and categories."""
    for tree in range(len(roots)):
        for row in range(len(inputs)):
            node = roots[tree]
            while feature[node] >= 0:
                value = inputs[row, feature[node]]
                if np.isnan(value) or (zero_is_missing[node] and abs(value) <= _ZERO):
                    left = missing_left[node]
                elif not tests_category[node]:
                    left = value <= threshold[node]
                elif 0 <= value < span:
                    key = node * span + int(value)
                    found = np.searchsorted(left_categories, key)
                    left = found < len(left_categories) and left_categories[found] == key
                else:
                    left = False
                node = children[node, 0 if left else 1]
            for output in range(values.shape[1]):
                scores[row, first_output[tree] + output] += values[node, output]
