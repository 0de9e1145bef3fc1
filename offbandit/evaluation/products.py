"""How alike the policies' lifts are: the sums of products of their scores, on the reward and the whole log.

Policies that mostly agree are one test more than many, so they need a smaller correction (comparer.py). They can also
be told apart more finely than their own intervals suggest (shortlist.py).
"""

from dataclasses import dataclass

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.evaluation.scores import MetricScorer, ModelScores
from offbandit.evaluation.statistics import Grouping
from offbandit.evaluation.weights import ImportanceWeights
from offbandit.logs.batch import Batch

MAX_RIVALS = 256  # beyond these, policies are taken to be unrelated
# The products cost rows × policies², so with many policies they come from a share of the rows. That share is at least
# the first number over the policies, and holds at least the second number of scores.
_IN_FULL, _MIN_SCORES = 16, 1 << 22

WEIGHTS, PLAIN = "weights", "plain"  # kinds of column; the other kinds are the keys of reward models

Source = tuple[str, str, int]  # the part and the policy whose weights give a lift, and its sign


@dataclass(frozen=True)
class Products:
    """For each kind of column, the matrix Σ xⱼ xₖ over observations, for the rivals j and k.

    The columns are D, the difference of the weights; D (r − m), with the mean reward m; and each model's score.
    """

    matrices: dict[str, Floats]

    def __add__(self, other: "Products") -> "Products":
        return Products({kind: matrix + other.matrices[kind] for kind, matrix in self.matrices.items()})


def sampled_share(rivals: int, rows: int) -> float:
    """The share of the observations that go into the products."""
    return min(max(_IN_FULL / rivals, _MIN_SCORES / (rivals * rows)), 1.0)


class ProductCollector:
    """Gathers the columns of one batch as the scan comes to them."""

    def __init__(self, batch: Batch, scorer: MetricScorer, sources: list[Source], share: float) -> None:
        self.scorer, self.sources, self.share = scorer, sources, share
        self.rows: Ints | slice = slice(None) if share == 1 else np.flatnonzero(batch.draw(0, "products") < share)
        self.grouping = Grouping.of(batch if share == 1 else batch.take(self.rows), None)
        self.reward = scorer.reward[self.rows]
        self.centred = self.reward - scorer.scale.scaled(scorer.scale.weighted.mean)
        self.columns: dict[str, Floats] = {}

    def add(self, part: str, name: str, weights: ImportanceWeights, models: dict[str, ModelScores]) -> None:
        """Take these weights and models' scores, if they give any rival's lift."""
        for index, sign in ((j, source[2]) for j, source in enumerate(self.sources) if source[:2] == (part, name)):
            difference, grouping = weights.weight[self.rows] - weights.expected, self.grouping
            plain = weights.score(self.scorer.observed)[self.rows] if weights.exact else difference * self.centred
            logged = self.reward if part == "value" else 0.0
            scores = {PLAIN: plain} | {key: model.score[self.rows] - logged for key, model in models.items()}
            columns = {kind: grouping.by_observation(values) for kind, values in scores.items()}
            weight = grouping.sample_weight
            columns[WEIGHTS] = difference if weight is None else difference * np.sqrt(weight)
            for kind, column in columns.items():
                if kind not in self.columns:
                    self.columns[kind] = np.zeros((len(self.sources), len(column)))
                np.multiply(column, sign, out=self.columns[kind][index])

    def products(self) -> Products:
        """Scaled up to the whole batch."""
        return Products({kind: columns @ columns.T / self.share for kind, columns in self.columns.items()})
