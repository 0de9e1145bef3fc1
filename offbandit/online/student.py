"""Student's t, for means and variances taken from a few runs."""

from scipy.special import stdtrit

from offbandit.errors import InputError


def quantile(tail: float, degrees: int) -> float:
    """The value that is exceeded with probability `tail`."""
    return float(-stdtrit(degrees, tail))


def check_confidence(confidence: float) -> None:
    if not 0.5 <= confidence <= 0.999999:
        raise InputError(f"--confidence is {confidence:g}. Give a share from 0.5 to 0.999999, such as 0.95.")
