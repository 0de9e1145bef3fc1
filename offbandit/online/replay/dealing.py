"""Which of a batch's rows a run meets, and which of those survive thinning."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from offbandit.arrays import Bools, Floats, Hashes, Ints
from offbandit.online.chance import generator, random, scrambled
from offbandit.online.compiled import compiled


class Hand(NamedTuple):
    """Each unit has a place on a circle, and a run takes those in an arc. Seeds' arcs overlap as little as they can.

    A resample takes each unit 0, 1 or 2 times, with both mean and variance equal to the share, as a fresh log would.
    """

    share: float
    start: float
    resampled: bool
    salt: Hashes  # (1,): sets the places
    rng: Hashes

    @classmethod
    def of(cls, seed: int, number: int, seeds: int, share: float) -> "Hand":
        """Numbers from `seeds` upwards are the resamples."""
        resampled = number >= seeds
        salt = generator(seed, number if resampled else "all", "places")
        return cls(share, 0.0 if resampled else number / seeds, resampled, salt, generator(seed, number, "thinning"))

    def dealt(self, keys: Hashes, survival: Floats) -> tuple[Ints, Bools]:
        order, kept = np.empty(2 * len(keys), np.int64), np.empty(2 * len(keys), bool)
        count = compiled(_dealing)(self, keys, survival, order, kept)
        return order[:count], kept[:count]


def _dealing() -> Callable[[Hand, Hashes, Floats, Ints, Bools], int]:
    def deal(hand: Hand, keys: Hashes, survival: Floats, order: Ints, kept: Bools) -> int:
        twice = hand.share**2 / 2 if hand.resampled else 0.0
        count, at_all = 0, hand.share - twice
        for row in range(len(keys)):
            place = scrambled(keys[row] * np.uint64(0x9E3779B97F4A7C15) + hand.salt[0]) + hand.start
            place -= place >= 1
            for _ in range(int(place < at_all) + int(place < twice)):
                order[count], kept[count] = row, survival[row] >= 1 or random(hand.rng) < survival[row]
                count += 1
        return count

    return deal
