"""Student's t, for means and variances taken from a few runs."""

from scipy.special import stdtrit


def quantile(tail: float, degrees: int) -> float:
    """The value that is exceeded with probability `tail`."""
    return float(-stdtrit(degrees, tail))
