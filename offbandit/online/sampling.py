"""Random numbers inside compiled loops, from the SplitMix64 generator.

The generator's state is an array of one 64-bit word. Each run carries its own, so results do not depend on which thread
or machine makes the run.
"""

import math
import zlib

import numpy as np

from offbandit.arrays import Bools, Floats, Hashes
from offbandit.online.compiled import step


def generator(*names: object) -> Hashes:
    """A generator that is seeded by these names, such as the seed, the run's number and a purpose."""
    entropy = np.random.SeedSequence([zlib.crc32(str(name).encode()) for name in names])
    return np.asarray(entropy.generate_state(1, np.uint64), np.uint64)


@step
def hash_to_unit(word: np.uint64) -> float:
    """Map a 64-bit word to a number in [0, 1) that looks uniform, by the SplitMix64 finaliser."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((word ^ (word >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@step
def random(rng: Hashes) -> float:
    """A uniform draw from [0, 1)."""
    rng[0] += np.uint64(0x9E3779B97F4A7C15)
    return hash_to_unit(rng[0])


@step
def normal(rng: Hashes) -> float:
    """A standard normal draw, by Marsaglia's polar method."""
    while True:
        x, y = 2 * random(rng) - 1, 2 * random(rng) - 1
        square = x * x + y * y
        if 0 < square < 1:
            return x * math.sqrt(-2 * math.log(square) / square)


@step
def gamma(shape: float, rng: Hashes) -> float:
    """A draw from Gamma(shape, 1), by Marsaglia and Tsang's method. Below 1, it is Gamma(shape + 1) · U^(1/shape)."""
    factor = 1.0 if shape >= 1 else (1 - random(rng)) ** (1 / shape)
    d = shape - 1 / 3 + (shape < 1)
    while 0 < shape < math.inf:  # any other shape would never be accepted
        z, u = normal(rng), 1 - random(rng)
        v = (1 + z / math.sqrt(9 * d)) ** 3
        if v > 0 and (u < 1 - 0.0331 * z**4 or math.log(u) < z * z / 2 + d * (1 - v + math.log(v))):
            return float(d * v * factor)
    return 0.0


@step
def total(values: Floats | Bools) -> float:
    """The sum of an array, as a loop that can be inlined."""
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


@step
def draw(weights: Floats | Bools, rng: Hashes) -> tuple[int, float]:
    """Draw an index with probability in proportion to its weight. Returns the index and that probability."""
    whole = total(weights)
    left, chosen = random(rng) * whole, 0
    for i in range(len(weights)):
        if weights[i] > 0:
            chosen = i
            left -= weights[i]
            if left < 0:
                break
    return chosen, weights[chosen] / whole


@step
def best_of(values: Floats, offered: Bools, rng: Hashes) -> tuple[int, int]:
    """The offered index with the highest value, and how many tie for it. A tie is drawn, so labels play no part."""
    best, ties = -math.inf, 0
    for i in range(len(offered)):
        if offered[i] and values[i] >= best:
            best, ties = values[i], ties + 1 if values[i] == best else 1
    left = int(random(rng) * ties) if ties > 1 else 0
    for i in range(len(offered)):
        if offered[i] and values[i] == best:
            if not left:
                return i, ties
            left -= 1
    return 0, 1
