"""Confidence calibration. A confidence is the probability that a direction is within 10 degrees of the talker.

A model's own probabilities are corrected by a logistic regression on validation scenes, which its file carries.
"""

import math

from tragus.errors import require

TOLERANCE_DEG = 10.0

# The slopes on the mass's logit and on the covariate, and an offset.
Calibration = tuple[float, float, float]
UNCALIBRATED = (1.0, 0.0, 0.0)


def calibrate_confidence(calibration: Calibration, mass: float, covariate: float, logit_penalty: float = 0.0) -> float:
    """Return the confidence of a peak that holds `mass` of a model's probability.

    `covariate` is a network's speech logit or a 3-D estimator's log residual.
    """
    mass_slope, covariate_slope, offset = calibration
    return compute_sigmoid(mass_slope * compute_logit(mass) + covariate_slope * covariate + offset - logit_penalty)


def compute_sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def compute_logit(probability: float) -> float:
    """Return a logit that is finite even for a `probability` of 0 or 1."""
    return math.log((probability + 1e-3) / (1.001 - probability))


def check_calibration(terms: tuple[float, ...]) -> None:
    require(all(abs(term) < 100 for term in terms), f"calibration terms must be between -100 and 100, not {terms}")
