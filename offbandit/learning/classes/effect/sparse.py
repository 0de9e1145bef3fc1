"""A sparse Bayesian model of each action's reward, for effects that are faint and rest on few features.

    link(μ_a(x)) = c_a + Σ_j (g_j + d_ja) φ_j(x)

The terms φ come from `dictionary.py`. g is the baseline that all actions share, and d is the effect. Most of both are
0, and the prior learns from the data how many are not, and how large. The result is the posterior mean, which averages
over every explanation that the log allows. A lasso commits to one and shrinks it, so it errs more on a faint effect.

The prior is the sum of single effects of Wang, Sarkar, Carbonetto and Stephens (2020), A simple new approach to
variable selection in regression. Here it is fitted by Gibbs sampling, within the steps of Newton's method.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from offbandit.arrays import Floats, Ints, total_by
from offbandit.learning.classes.effect.dictionary import LINE, VARIANCE_FLOOR, Dictionary, Entry, Term
from offbandit.learning.classes.effect.examples import EffectExamples
from offbandit.learning.classes.regression import PRIOR_ROWS
from offbandit.policies.models import ACTIVATIONS, Activation, Chain, LinearLayer, Model
from offbandit.policies.terms import ONE, Ramp, Terms

# The prior. Before the data say otherwise, it expects about so many lines, curves and products.
_EXPECTED_IN_BASELINE, _EXPECTED_IN_EFFECT = (2.0, 1.0, 1.0), (1.0, 0.5, 0.5)
# A coefficient has this many times the variance of its estimate, since much smaller ones could not be found anyway;
_PRIOR_TO_NOISE = 6.0
_MAX_PRIOR_VARIANCE = 0.25  # but at most this, on the logit or as a share of the reward's variance

_SEARCHES, _MAX_STEPS = 3, 10  # the first steps of Newton's method each search the dictionary
_SWEEPS = 120  # in a step that is followed by a search. Later ones may be the last, and take three times as many
_SETTLED = 10  # a step that moves the fit by less than this, in squared standard errors, is the last
_MAX_LINES = 256  # of more inputs, those most correlated with some action's reward are kept
_MAX_GRAM = 1 << 23  # lines × lines × actions
_MAX_SEARCHED_ACTIONS = 64  # with more there are only lines, as a search costs time for each action


class Link(NamedTuple):
    """How a mean μ follows from the linear predictor η."""

    name: str  # in `ACTIVATIONS`

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(ACTIVATIONS[self.name](eta))

    def eta(self, mean: float) -> float:
        return mean if self is IDENTITY else float(np.log((mean + 1e-9) / (1 - mean + 1e-9)))

    def slope(self, mean: Floats) -> Floats:
        """dμ/dη, which for these links is also the reward's variance, up to the dispersion."""
        return np.ones(len(mean)) if self is IDENTITY else np.maximum(mean * (1 - mean), 1e-6)

    def dispersion(self, rows: EffectExamples, mean: Floats) -> float:
        """The floor keeps the precision finite on rewards that have no noise."""
        residual, total = (np.average((rows.reward - each) ** 2, weights=rows.weight) for each in (mean, mean.mean()))
        return float(residual + 1e-4 * total + 1e-30) if self is IDENTITY else 1.0

    def step_size(self, rows: EffectExamples, eta: Floats, change: Floats) -> float:
        """On the logit, Newton's method overshoots where a rare reward rises. Take the longest step that does not."""
        if self is IDENTITY:
            return 1.0
        tried = {size: eta + size * change for size in (1.0, 0.5, 0.25, 0.1)}
        losses = {size: rows.weight @ (np.logaddexp(0, new) - rows.reward * new) for size, new in tried.items()}
        return next(size for size, loss in losses.items() if loss <= min(losses.values()) + 2)


IDENTITY, LOGIT = Link("identity"), Link("logistic")


class SparseFit(NamedTuple):
    """A model with an output for each action. Its outputs lack what was taken from the examples' `baseline`."""

    model: Model
    baseline_slope: float = 0.0

    def table(self, rows: EffectExamples) -> Floats:
        """(n, K): the whole prediction of each action's reward."""
        table = rows.table(self.model)
        return table if rows.baseline is None else table + self.baseline_slope * rows.baseline[:, None]


def fit_sparse(rows: EffectExamples, link: Link, rng: np.random.Generator) -> SparseFit:
    """The examples' `baseline`, if they have one, is one more term of the baseline. That needs the identity link."""
    columns = _strongest_inputs(rows)
    inputs = rows.inputs if len(columns) == rows.inputs.shape[1] else rows.inputs[:, columns]
    dictionary, given, spread = Dictionary.of(inputs), [], 1.0
    if rows.baseline is not None:
        spread = float(rows.baseline.std()) or 1.0
        inputs = np.vstack([inputs.T, rows.baseline / spread], dtype=np.float32).T
        given = [Term((ONE, Ramp(len(columns), 1.0, float(inputs[:, -1].mean()), -np.inf, np.inf)), LINE, 0.0)]
    terms, layer = _newton(replace(rows, inputs=inputs), link, dictionary, given, rng)
    slope = float(layer.weights[0, 0]) / spread if given else 0.0
    used = [index for index in range(len(given), len(terms)) if layer.weights[index].any()] or [len(given)]
    basis = Terms.of([terms[index].ramps for index in used])
    offsets = layer.offsets - (0 if rows.baseline is None else slope * rows.baseline.mean())
    steps = replace(basis, inputs=columns[basis.inputs]), LinearLayer(layer.weights[used], offsets)
    return SparseFit(Chain((*steps, Activation(link.name))), slope)


def _strongest_inputs(rows: EffectExamples) -> Ints:
    most, width = min(_MAX_LINES, int(np.sqrt(_MAX_GRAM / rows.actions))), rows.inputs.shape[1]
    if width <= most:
        return np.arange(width)
    evidence = np.zeros(width)
    for own in (own for own in rows.by_action if own.start < own.stop):
        centred = rows.weight[own] * (rows.reward[own] - np.average(rows.reward[own], weights=rows.weight[own]))
        inputs = rows.inputs[own]
        evidence += (centred.astype(np.float32) @ inputs) ** 2 / (np.einsum("ij,ij->j", inputs, inputs) + 1)
    return np.sort(np.argsort(-evidence, kind="stable")[:most])


def _newton(
    rows: EffectExamples, link: Link, dictionary: Dictionary, given: list[Term], rng: np.random.Generator
) -> tuple[list[Term], LinearLayer]:
    """Each step takes the likelihood as normal around the present fit, and moves to the posterior mean under that.

    The `given` terms come first, and may be part of the baseline only.
    """
    terms, start = given + dictionary.lines, link.eta(float(np.average(rows.reward, weights=rows.weight)))
    layer = LinearLayer(np.zeros((0, rows.actions)), np.full(rows.actions, start))
    eta = np.full((2, len(rows)), start)  # of each row's own action, and of the baseline
    sampler, factors = _Sampler.empty(64 + 2 * len(terms), rows.actions, len(given), rng), list[Entry]()
    for step in range(_MAX_STEPS):
        mean = link.mean(eta)
        slope, dispersion = link.slope(mean[0]), link.dispersion(rows, mean[0])
        precision, residuals = rows.weight * slope / dispersion, (rows.reward - mean) / slope
        variance = min(_PRIOR_TO_NOISE * rows.actions / precision.sum(), _MAX_PRIOR_VARIANCE * dispersion)
        if step < _SEARCHES and rows.actions <= _MAX_SEARCHED_ACTIONS:
            found, factors = dictionary.search(rows, factors, residuals[: 1 + (step > 0)], precision, variance)
            terms = list(dict.fromkeys(terms + found))
        basis, may_end = Terms.of([term.ramps for term in terms]), step >= _SEARCHES - 1
        equations = _NormalEquations.of(rows, basis, eta[0] + residuals[0], precision)
        weights = sampler.posterior_mean(equations, terms, variance, _SWEEPS * (3 if may_end else 1))
        new = LinearLayer(weights, equations.intercepts(weights, precision.sum() / rows.weight.sum()))
        change = _predictors(rows, basis, new) - eta
        size = link.step_size(rows, eta[0], change[0])
        eta, old = eta + size * change, np.pad(layer.weights, ((0, len(terms) - len(layer.weights)), (0, 0)))
        layer = LinearLayer(old + size * (new.weights - old), layer.offsets + size * (new.offsets - layer.offsets))
        if may_end and (link is IDENTITY or precision @ change[0] ** 2 < _SETTLED):
            break
    return terms, layer


def _predictors(rows: EffectExamples, basis: Terms, layer: LinearLayer) -> Floats:
    """(2, n): η for each row's own action, and its mean over the actions."""
    eta, shared = np.empty((len(rows), 2)), layer.weights @ rows.shares
    for action in range(rows.actions):
        both = np.column_stack([layer.weights[:, action], shared]).astype(np.float32)
        for block in rows.blocks(action):
            eta[block] = basis(rows.inputs[block]) @ both
    return np.array([eta[:, 0] + layer.offsets[rows.action], eta[:, 1] + layer.offsets @ rows.shares])


@dataclass(frozen=True)
class _NormalEquations:
    """The weighted least squares of a target on M terms, for each of K actions, centred within the action."""

    gram: Floats  # (K, M, M)
    moment: Floats  # (K, M)
    centres: Floats  # (K, M): the terms' means
    levels: Floats  # (K,): the target's means
    totals: Floats  # (K,): of the precision

    @classmethod
    def of(cls, rows: EffectExamples, basis: Terms, target: Floats, precision: Floats) -> "_NormalEquations":
        count, totals = len(basis.factors), total_by(rows.action, precision, rows.actions) + 1e-30
        levels, root = total_by(rows.action, precision * target, rows.actions) / totals, np.sqrt(precision)
        sides = np.column_stack([root * (target - levels[rows.action]), root]).astype(np.float32)
        gram, sums = np.zeros((rows.actions, count, count)), np.zeros((rows.actions, count, 2))
        for action in range(rows.actions):
            for block in rows.blocks(action):
                design = basis(rows.inputs[block])
                design *= sides[block, 1:]
                gram[action] += design.T @ design
                sums[action] += design.T @ sides[block]
        centres = sums[..., 1] / totals[:, None]
        return cls(gram - sums[:, :, 1:] * centres[:, None], sums[..., 0], centres, levels, totals)

    def intercepts(self, weights: Floats, of_row: float) -> Floats:
        """c_a, given the coefficients and one row's precision. From four actions on they are shrunk as by James and
        Stein, with the moment estimate of their variance."""
        total = self.totals.sum()
        middle = self.totals @ self.centres / total
        levels = self.levels + ((middle - self.centres) * weights.T).sum(axis=1)
        overall, prior = self.totals @ levels / total, PRIOR_ROWS * of_row
        if len(levels) > 3:
            excess = self.totals @ (levels - overall) ** 2 - (len(levels) - 3)
            prior = max(prior, (total - self.totals @ self.totals / total) / max(excess, 1.0))
        return np.asarray(overall + (levels - overall) * self.totals / (self.totals + prior) - middle @ weights)


@dataclass(frozen=True)
class _Sampler:
    """The state of the Markov chain, which each step of Newton's method takes up where the last left off."""

    slots: Ints
    values: Floats
    given: int  # so many first terms are no effects
    rng: np.random.Generator

    @classmethod
    def empty(cls, slots: int, actions: int, given: int, rng: np.random.Generator) -> "_Sampler":
        from offbandit.learning.classes.effect.loops import EMPTY

        return cls(np.full(slots, EMPTY), np.zeros((slots, actions)), given, rng)

    def posterior_mean(self, equations: _NormalEquations, terms: list[Term], variance: float, sweeps: int) -> Floats:
        """(M, K): the coefficients g + d."""
        from offbandit.learning.classes.effect.loops import gibbs

        scale = np.sqrt(np.einsum("aii->i", equations.gram).clip(0) / equations.totals.sum() + VARIANCE_FLOOR)
        gram = np.moveaxis(equations.gram / np.outer(scale, scale), 0, 2).copy()
        kinds = len(_EXPECTED_IN_BASELINE)
        family = np.array([*(term.kind + kinds * is_effect for term in terms for is_effect in (0, 1)), 2 * kinds])
        log_prior = np.repeat([term.log_prior for term in terms], 2)
        log_prior[1 : 2 * self.given : 2] = -np.inf
        # With a third of the slots' number for the empty ones, each further term of a family is 3/4 as likely.
        urn = np.array([*_EXPECTED_IN_BASELINE, *_EXPECTED_IN_EFFECT, len(self.slots) / 3])
        moment, state = (equations.moment / scale).T.copy(), (self.slots, self.values)
        mean = gibbs(gram, moment, family, log_prior, urn, variance, *state, sweeps, self.rng)
        return np.asarray(mean / scale[:, None])
