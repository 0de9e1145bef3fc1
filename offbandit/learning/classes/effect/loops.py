"""The compiled loops of the sparse model. They are a module of their own so that numba loads only when it is fitted."""

from typing import Any

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.jit import jit

EMPTY = -1  # a slot that holds no term
_NEGLIGIBLE = 15  # a choice whose log odds are this far below the best is never drawn
_PRIOR_TERMS = 2.0  # the weight of a family's prior variance, in terms that the data might show


@jit
def add_by_bin(bins: Any, factors: Any, multipliers: Any, sums: Any) -> None:
    """Add each row's products to the bin in which it lies for every input. `sums` is (inputs, bins, products).

    The products are each multiplier times each factor, and then the first multiplier times each factor's square.
    """
    count, products = factors.shape[1], np.empty(sums.shape[2], np.float32)
    for row in range(len(bins)):
        own = factors[row]
        for number, multiplier in enumerate(multipliers[row]):
            part = products[number * count : (number + 1) * count]
            for index in range(count):
                part[index] = multiplier * own[index]
        squares = products[-count:]
        for index in range(count):
            squares[index] = products[index] * own[index]
        for column in range(bins.shape[1]):
            total = sums[column, bins[row, column]]
            for index in range(len(products)):
                total[index] += products[index]


@jit
def gibbs(
    gram: Floats,
    moment: Floats,
    family: Ints,
    log_prior: Floats,
    urn: Floats,
    variance: float,
    slots: Ints,
    values: Floats,
    sweeps: int,
    rng: np.random.Generator,
) -> Floats:
    """The posterior mean of the coefficients of M terms for K actions, (M, K), in a sum of single effects.

    The log-likelihood of action a's coefficients b is bᵀ moment[:, a] − bᵀ gram[:, :, a] b / 2. Each slot is empty or
    holds a choice. The choice 2j gives term j one coefficient that all actions share, and 2j + 1 gives it one for each
    action. A sweep draws each family's variance, and then every slot given the others.

    Args:
        gram: (M, M, K).
        moment: (M, K).
        family: (2M + 1,), the family of each choice, and last that of an empty slot.
        log_prior: (2M,), of each choice within its family.
        urn: (families,), the parameters of the Dirichlet prior of a slot's family.
        variance: The scale of the inverse-gamma prior of each family's variance.
        slots: (L,), the choices to start from. They are updated in place.
        values: (L, K), likewise their coefficients.
        sweeps: Of which the first quarter are not counted.
        rng: For the draws.
    """
    terms, actions = moment.shape
    score, mean, counts = moment.copy(), np.zeros((terms, actions)), urn.copy()
    for slot, choice in enumerate(slots):
        counts[family[choice]] += 1
        _remove(score, gram, choice, -values[slot])
    odds = np.empty(2 * terms + 1)
    for sweep in range(sweeps):
        spread = _drawn_variances(family, slots, values, np.full(len(urn), variance), rng)
        shrink, base = _posterior_variances(gram, spread[family], log_prior)
        is_stale = True
        for slot, old in enumerate(slots):
            counts[family[old]] -= 1
            _remove(score, gram, old, values[slot])
            if is_stale or old != EMPTY:  # a run of empty slots all have one distribution
                _cumulative_odds(score, shrink, base, np.log(counts), family, odds)
            drawn = np.searchsorted(odds, rng.random() * odds[-1], "right")
            slots[slot] = new = drawn if drawn < 2 * terms else EMPTY
            counts[family[new]] += 1
            is_stale = new != EMPTY
            if is_stale:
                term, is_shared = new // 2, new % 2 == 0
                total = score[term].sum()
                for action in range(actions):
                    width = shrink[term, -1 if is_shared else action]
                    centre = width * (total if is_shared else score[term, action])
                    mean[term, action] += centre * (sweep >= sweeps // 4)
                    values[slot, action] = centre + np.sqrt(width) * rng.standard_normal()
                if is_shared:
                    values[slot] = values[slot, 0]
                _remove(score, gram, new, -values[slot])
    return mean / (sweeps - sweeps // 4)


@jit
def _remove(score: Floats, gram: Floats, choice: int, values: Floats) -> None:
    """Update the likelihood's gradient for the removal of these coefficients of a choice."""
    if choice != EMPTY:
        row = gram[choice // 2]
        for term in range(len(score)):
            for action in range(len(values)):
                score[term, action] += row[term, action] * values[action]


@jit
def _drawn_variances(family: Ints, slots: Ints, values: Floats, prior: Floats, rng: np.random.Generator) -> Floats:
    squares, freedom = _PRIOR_TERMS * prior, np.full(len(prior), _PRIOR_TERMS)
    for slot, choice in enumerate(slots):
        for action in range(0 if choice == EMPTY else values.shape[1] if choice % 2 else 1):
            squares[family[choice]] += values[slot, action] ** 2
            freedom[family[choice]] += 1
    for index in range(len(prior)):
        squares[index] /= rng.chisquare(freedom[index])
    return squares


@jit
def _posterior_variances(gram: Floats, prior: Floats, log_prior: Floats) -> tuple[Floats, Floats]:
    """Each term's variances, (M, K + 1) with the shared one last; and each choice's log odds if its score were 0."""
    terms, actions = len(gram), gram.shape[2]
    shrink, base = np.empty((terms, actions + 1)), log_prior.copy()
    for term in range(terms):
        precision, shared, own = gram[term, term], prior[2 * term], prior[2 * term + 1]
        shrink[term, -1] = shared / (1 + shared * precision.sum())
        base[2 * term] += np.log(shrink[term, -1] / shared) / 2
        for action in range(actions):
            shrink[term, action] = own / (1 + own * precision[action])
            base[2 * term + 1] += np.log(shrink[term, action] / own) / 2
    return shrink, base


@jit
def _cumulative_odds(score: Floats, shrink: Floats, base: Floats, urn: Floats, family: Ints, odds: Floats) -> None:
    """Fill in the running total of each choice's prior probability times its Bayes factor."""
    terms, actions = score.shape
    odds[-1] = top = urn[-1]
    for term in range(terms):
        total = squares = 0.0
        for action in range(actions):
            total += score[term, action]
            squares += score[term, action] ** 2 * shrink[term, action]
        shared, own = 2 * term, 2 * term + 1
        odds[shared] = base[shared] + urn[family[shared]] + total**2 * shrink[term, -1] / 2
        odds[own] = base[own] + urn[family[own]] + squares / 2
        top = max(top, odds[shared], odds[own])
    running = 0.0
    for choice in range(len(odds)):
        running += np.exp(odds[choice] - top) if odds[choice] > top - _NEGLIGIBLE else 0.0
        odds[choice] = running
