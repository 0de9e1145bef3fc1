"""Read the trees of a fitted LightGBM or XGBoost model from the library's own JSON.

Both number their nodes in their own way, so each tree is walked from its root, which puts children after their parent.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Floats
from offbandit.policies.trees import TreeArrays


class _Node(NamedTuple):
    value: float = 0.0  # of a leaf
    children: Sequence[Any] = ()  # left and right, as the library names them
    feature: int = -1
    threshold: float = 0.0
    missing_left: bool = False
    zero_is_missing: bool = False
    left_categories: Sequence[int] | None = None


def read_lightgbm(model: Any) -> tuple[list[TreeArrays], Floats]:
    """The trees that `predict` uses, up to the best iteration. The first ones include the starting value."""
    dump = model.booster_.dump_model()
    trees, outputs = dump["tree_info"], dump["num_tree_per_iteration"]
    factor = outputs / len(trees) if dump["average_output"] else 1.0  # a random forest averages
    read = (_walked(tree["tree_structure"], _lightgbm_node, factor, at % outputs) for at, tree in enumerate(trees))
    return list(read), np.zeros(outputs)


def _lightgbm_node(node: dict[str, Any]) -> _Node:
    if "split_feature" not in node:
        return _Node(node["leaf_value"])
    test = _Node(children=(node["left_child"], node["right_child"]), feature=node["split_feature"])
    if node["decision_type"] == "==":  # a missing category always goes right
        return test._replace(left_categories=[int(level) for level in str(node["threshold"]).split("||")])
    threshold, missing = node["threshold"], node["missing_type"]
    missing_left = threshold >= 0 if missing == "None" else node["default_left"]  # if training had none, NaN is 0
    return test._replace(threshold=threshold, missing_left=missing_left, zero_is_missing=missing == "Zero")


def read_xgboost(model: Any) -> tuple[list[TreeArrays], Floats]:
    """The trees that `predict` uses, up to the best iteration, and the margin from which each output starts.

    They must be given float32 inputs. The start is stored before or after the link, depending on the objective and the
    version, so it is taken from the model's own margin for a row with no values.
    """
    booster = model.get_booster()
    booster = booster[: model.best_iteration + 1] if hasattr(model, "best_iteration") else booster
    boosting = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    stored = boosting.get("gbtree", boosting)["model"]
    factors = boosting.get("weight_drop") or stored.get("weight_drop") or [1.0] * len(stored["trees"])  # of DART
    trees = [
        _walked(0, _xgboost_nodes(tree), factor, output)
        for tree, factor, output in zip(stored["trees"], factors, stored["tree_info"], strict=True)
    ]
    nothing = np.full((1, booster.num_features()), np.nan)
    start = np.ravel(booster.inplace_predict(nothing, predict_type="margin", validate_features=False)).astype(float)
    for tree in trees:
        start[tree.first_output] -= _value_of_nothing(tree)
    return trees, start


def _xgboost_nodes(tree: dict[str, Any]) -> Callable[[int], _Node]:
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    listed = {node: tree["categories"][start : start + size] for node, start, size in spans}

    def node(index: int) -> _Node:
        left, right = tree["left_children"][index], tree["right_children"][index]
        number, missing_left = np.float32(tree["split_conditions"][index]), bool(tree["default_left"][index])
        if left < 0:
            return _Node(float(number))
        test = _Node(feature=tree["split_indices"][index])
        if index in listed:  # the listed categories go right there, and left here
            return test._replace(children=(right, left), missing_left=not missing_left, left_categories=listed[index])
        below = float(np.nextafter(number, np.float32(-np.inf)))  # x < t is x ≤ the float32 before t
        return test._replace(children=(left, right), threshold=below, missing_left=missing_left)

    return node


def _value_of_nothing(tree: TreeArrays) -> float:
    """Of the leaf that a row reaches if all its values are missing."""
    node = 0
    while tree.feature[node] >= 0:
        node = tree.children[node, 0 if tree.missing_left[node] else 1]
    return float(tree.values[node, 0])


def _walked(root: Any, read: Callable[[Any], _Node], factor: float, output: int) -> TreeArrays:
    nodes, children = [read(root)], []
    for node in nodes:  # which grows as the walk goes on
        children.append([len(nodes), len(nodes) + 1] if node.children else [0, 0])
        nodes += map(read, node.children)
    value, _, feature, threshold, missing_left, zero_is_missing, categories = zip(*nodes, strict=True)
    return TreeArrays(
        feature=np.array(feature),
        threshold=np.array(threshold, dtype=np.float64),
        children=np.array(children),
        values=factor * np.array(value)[:, None],
        first_output=output,
        missing_left=np.array(missing_left),
        left_categories={at: np.array(each, dtype=np.int64) for at, each in enumerate(categories) if each is not None},
        zero_is_missing=np.array(zero_is_missing),
    )
