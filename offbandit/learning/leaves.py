"""The best action for a set of rows. Constants, tables and trees all cut the rows into leaves, and use this in each.

A leaf is summarised by its totals, a vector of length 2K: each action's total score, and then the number of rows that
logged each action. Totals add, so they can be gathered batch by batch.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from offbandit.arrays import Floats, Ints, total_by
from offbandit.learning.rows import ScoredBatch, TrainingRows
from offbandit.policies.partitions import Branch, Tree


def leaf_totals(rows: ScoredBatch, order: Ints, leaf: Ints, leaves: int) -> Floats:
    """(leaves, 2K): the totals of each leaf, given the leaf of each row. `order` is `TrainingRows.order`."""
    actions = len(order)
    scores = total_by(
        (leaf[:, None] * actions + np.arange(actions)).ravel(), rows.weighted_scores(order).ravel(), leaves * actions
    )
    counts = total_by(leaf * actions + rows.batch.action, None, leaves * actions)
    return np.hstack([scores.reshape(leaves, actions), counts.reshape(leaves, actions)])


def best_actions(totals: Floats, rows: TrainingRows) -> dict[str, Any]:
    """The fields of a `Partition` in which each leaf plays its action of highest total score.

    A leaf plays only an action whose reward one of its rows shows, since the scores of the others rest on no data. A
    tie goes to the action that is best over all rows.
    """
    batch, order = rows.sample.batch, rows.order
    scores, counts = np.hsplit(totals, 2)
    logged = (counts > 0) | rows.sample.full_information
    plays = order[np.where(logged, scores, -np.inf)[:, order].argmax(axis=1)]
    return {
        "actions": batch.actions,
        "order": order,
        "plays": plays,
        "logged": None if batch.available is None else logged,
    }


def best_constant(totals: Floats, rows: TrainingRows) -> Tree:
    """The tree with a single leaf, from the totals of all rows."""
    return Tree(**best_actions(totals[None], rows), root=0)


def pruned(trees: list[Tree]) -> list[Tree]:
    """Trees that share their leaves, without the tests that change what none of them plays."""
    first, kept = trees[0], list[int]()
    if first.logged is not None:  # each leaf has a fallback of its own
        return trees

    def leaves(node: Branch | int) -> list[int]:
        return [node] if isinstance(node, int) else leaves(node.yes) + leaves(node.no)

    def prune(node: Branch | int) -> Branch | int:
        if isinstance(node, Branch) and any(np.ptp(tree.plays[leaves(node)]) for tree in trees):
            return Branch(node.test, prune(node.yes), prune(node.no))
        kept.append(leaves(node)[0])
        return len(kept) - 1

    root = prune(first.root)
    return [replace(tree, root=root, plays=tree.plays[kept]) for tree in trees]
