"""The exact search for the best tree, from 2-D histograms of the scores for each pair of features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.engine import Threads
from offbandit.learning.classes import loops
from offbandit.learning.classes.bins import Grid
from offbandit.learning.rows import Fold, Rows, Scored

PASS_FLOATS = 1 << 22  # the histograms of one pass over the rows; more pairs take more passes

Path = tuple[tuple[int, int], ...]  # tests, and the side of each: 0 passes


class Binned(NamedTuple):
    bins: Any  # (axes, rows)
    earnings: Floats
    action: Ints


@dataclass(frozen=True)
class Plan:
    """A tree and what it earns. A leaf has only `totals`."""

    value: float
    totals: Floats
    test: int = -1
    sides: tuple["Plan", ...] = ()


@dataclass(frozen=True)
class Search:
    grid: Grid
    fold: Fold
    actions: int
    min_leaf: float
    all_logged: bool
    toll: float  # what a split must gain: just more than rounding could, so that the simplest tree wins a tie

    @classmethod
    def over(cls, rows: Rows, grid: Grid, min_leaf: float) -> "Search":
        order, sample = rows.order, rows.sample

        def binned(part: Scored) -> Binned:
            earnings, action = np.ascontiguousarray(part.earnings(order), np.float64), part.batch.action
            return Binned(grid.bins(part.batch.frame), earnings, np.array(action, np.int64))

        toll = 1e-11 * rows.count * float(np.abs(sample.scores).mean() * sample.weight.mean()) + 1e-300
        return cls(grid, rows.prepared(binned), len(order), min_leaf, sample.batch.rewards is not None, toll)

    def exact(self, depth: int) -> Plan:
        return self.deep() if depth == 3 else self.shallow(depth)

    def shallow(self, depth: int, path: Path = ()) -> Plan:
        """The best tree of depth 1 or 2 for the rows at the end of a path."""
        best = _Best(self, splits=depth > 1)
        for pairs in self.passes(1, depth):
            best.consider(self._histograms(pairs, path, None)[0], pairs)
        return best.plan()

    def deep(self) -> Plan:
        """The best tree of depth 3. The tests on one axis share a layer of histograms for each of its bins."""
        plans = [self.shallow(2)]
        for axis in range(len(self.grid.axes)):
            tests = range(self.grid.first_test[axis], self.grid.first_test[axis + 1])
            best = {test: (_Best(self, True), _Best(self, True)) for test in tests}
            for pairs in self.passes(self.grid.sizes[axis], 2):
                sums = np.pad(self._histograms(pairs, (), axis).cumsum(axis=0), ((1, 0), (0, 0), (0, 0)))
                list(Threads().map(self._on_both_sides(best, sums, pairs), tests))
            plans += [self.joined(test, yes.plan(), no.plan()) for test, (yes, no) in best.items()]
        return max(plans, key=lambda plan: plan.value)

    def looking_ahead(self, depth: int, path: Path = ()) -> Plan:
        """Each split is the root of the best tree of depth 2 from there."""
        plan = self.shallow(2, path)
        if depth == 2 or not plan.sides:
            return plan
        return self.joined(plan.test, *(self.looking_ahead(depth - 1, (*path, (plan.test, side))) for side in (0, 1)))

    def passes(self, layers: int, depth: int) -> Iterator[Ints]:
        """The pairs of axes for each pass, with the first cell of each one's histogram."""
        sizes, pairs, cells = self.grid.sizes.tolist(), list[tuple[int, int, int]](), 0
        for first in range(len(sizes)):
            for second in range(first, len(sizes) if depth > 1 else first + 1):
                if pairs and (cells + sizes[first] * sizes[second]) * layers * 2 * self.actions > PASS_FLOATS:
                    yield np.array(pairs)
                    pairs, cells = [], 0
                pairs.append((first, second, cells))
                cells += sizes[first] * sizes[second]
        yield np.array(pairs)

    def leaf(self, totals: Floats) -> Plan:
        return Plan(loops.worth(totals, self.min_leaf, self.all_logged), totals)

    def joined(self, test: int, yes: Plan, no: Plan) -> Plan:
        return Plan(yes.value + no.value - self.toll, yes.totals + no.totals, test, (yes, no))

    def _histograms(self, pairs: Ints, path: Path, layered_by: int | None) -> Floats:
        sizes, runs = self.grid.sizes, self.grid.runs
        cells = pairs[-1, 2] + sizes[pairs[-1, 0]] * sizes[pairs[-1, 1]]
        shape = (1 if layered_by is None else sizes[layered_by], cells, 2 * self.actions)

        def summarise(rows: Binned) -> Floats:
            for test, side in path:
                axis, low, high = runs[test]
                kept = ((low <= rows.bins[axis]) & (rows.bins[axis] < high)) != side
                rows = Binned(rows.bins.compress(kept, axis=1), rows.earnings[kept], rows.action[kept])
            layer = np.zeros_like(rows.action) if layered_by is None else rows.bins[layered_by].astype(np.int64)
            loops.fill(histograms := np.zeros(shape), pairs, sizes, rows.bins, layer, rows.earnings, rows.action)
            return histograms

        return np.asarray(self.fold(summarise, np.add))

    def _on_both_sides(
        self, best: dict[int, tuple["_Best", "_Best"]], sums: Floats, pairs: Ints
    ) -> Callable[[int], None]:
        def consider(test: int) -> None:
            _, low, high = self.grid.runs[test]
            best[test][0].consider(inside := sums[high] - sums[low], pairs)
            best[test][1].consider(sums[-1] - inside, pairs)

        return consider


class _Best:
    """For some rows, the best subtree so far on each side of every test."""

    def __init__(self, search: Search, splits: bool) -> None:
        tests = len(search.grid.tests)
        self.search, self.splits, self.totals = search, splits, np.empty(0)
        self.value, self.child = np.full((tests, 2), -np.inf), np.full((tests, 2), -1)
        self.leaves = np.zeros((tests, 2, 2, 2 * search.actions))

    def consider(self, cells: Floats, pairs: Ints) -> None:
        search, grid = self.search, self.search.grid
        self.totals = cells[pairs[-1, 2] :].sum(axis=0)
        rules = self.splits, float(search.min_leaf), search.all_logged, search.toll
        loops.improve(cells, pairs, grid.sizes, grid.runs, grid.first_test, *rules, self.value, self.child, self.leaves)

    def plan(self) -> Plan:
        search, values = self.search, self.value.sum(axis=1)
        root, whole = int((values >= values.max() - search.toll / 4).argmax()), search.leaf(self.totals)
        if not values[root] - search.toll > whole.value:
            return whole
        sides = [
            search.leaf(yes) if child < 0 else search.joined(int(child), search.leaf(yes), search.leaf(no))
            for child, (yes, no) in zip(self.child[root], self.leaves[root], strict=True)
        ]
        return search.joined(root, *sides)
