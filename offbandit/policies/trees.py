"""Read the trees of a fitted scikit-learn model into plain arrays.

A single tree shows its nodes in the documented attribute `tree_`, and forests and `GradientBoosting*` are lists of such
trees. `HistGradientBoosting*` has no public view of its trees, so treelite converts it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offbandit.arrays import Bools, Floats, Ints

_CATEGORY_TEST = 2  # treelite's `node_type`; 0 is a leaf, and 1 a test against a threshold


@dataclass(frozen=True, eq=False)
class TreeArrays:
    """One tree of m nodes. Node 0 is the root, and children come after their parent.

    Attributes:
        feature: (m,) the input column that each node tests; negative at a leaf.
        threshold: (m,) a number goes left if it is at most this.
        children: (m, 2) the left and the right child.
        values: (m, outputs) what a leaf adds to the model's outputs.
        first_output: The model's output to which the first column of `values` is added.
        missing_left: (m,) whether a missing value goes left.
        left_categories: For each node that tests a category, the categories that go left. Other categories go right,
            except that one which training never saw counts as missing.
        zero_is_missing: (m,) whether 0 goes where a missing value does; or one answer for all nodes.
    """

    feature: Ints
    threshold: Floats
    children: Ints
    values: Floats
    first_output: int
    missing_left: Bools
    left_categories: Mapping[int, Ints] = field(default_factory=dict)
    zero_is_missing: Bools | bool = False


def read_tree(tree: Any, factor: float, first_output: int = 0) -> TreeArrays:
    """A fitted `DecisionTree*` or `ExtraTree*`, with its leaves' values multiplied by `factor`."""
    nodes = tree.tree_
    children = np.column_stack([nodes.children_left, nodes.children_right])
    values = factor * nodes.value.reshape(nodes.node_count, -1)
    return TreeArrays(nodes.feature, nodes.threshold, children, values, first_output, nodes.missing_go_to_left != 0)


def read_histogram_boosting(model: Any) -> tuple[list[TreeArrays], Floats]:
    """The trees of a fitted `HistGradientBoosting*`, and the value from which each output starts.

    The start plus the sum of the trees is the raw prediction, before any link function such as the logistic.
    Categories must be whole numbers from 0.
    """
    import treelite

    with np.errstate(invalid="ignore"):  # treelite casts a column's categories to integers, and NaN may be among them
        converted = treelite.sklearn.import_model(model)
    # Each field is a view of memory that is freed with `converted`, so all are copied.
    header = converted.get_header_accessor()
    outputs = np.array(header.get_field("class_id")).tolist()
    trees = [_from_treelite(converted.get_tree_accessor(index), output) for index, output in enumerate(outputs)]
    return trees, np.array(header.get_field("base_scores"), dtype=np.float64)


def _from_treelite(tree: Any, output: int) -> TreeArrays:
    def copy(name: str, dtype: type = np.int64) -> Any:
        return np.array(tree.get_field(name), dtype=dtype)

    categories, begin, end = copy("category_list"), copy("category_list_begin"), copy("category_list_end")
    tests_category = np.flatnonzero(copy("node_type") == _CATEGORY_TEST).tolist()
    return TreeArrays(
        feature=copy("split_index"),
        threshold=copy("threshold", np.float64),
        children=np.column_stack([copy("cleft"), copy("cright")]),
        values=copy("leaf_value", np.float64)[:, None],
        first_output=output,
        missing_left=copy("default_left", np.bool_),
        left_categories={node: categories[begin[node] : end[node]] for node in tests_category},
    )
