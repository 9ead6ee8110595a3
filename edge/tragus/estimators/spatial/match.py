"""The interface of a 3-D template matcher, and its result."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tragus.estimators.spatial.stft import NoiseEstimate
from tragus.models.confidence import TOLERANCE_DEG

STATISTIC_COUNT = 5  # sums that a matcher keeps for each bin

_LIKELIHOOD_EXPONENT = 12
_MAX_DISTANCE_RATIO = 4  # beyond it the likelihood is negligible, and would underflow
_MIN_DISTANCE = 1e-7
_TOLERANCE_COSINE = np.cos(np.radians(TOLERANCE_DEG))


@dataclass(frozen=True)
class Match:
    """The direction whose template fits best."""

    direction: np.ndarray  # a unit vector: x ahead, y left, z up
    mass: float  # the uncalibrated probability that the talker is within 10 degrees
    log_residual: float  # the logarithm of the squared distance from the template


class TemplateMatcher(Protocol):
    """Computes additive statistics from each block, and matches their sum over any run of blocks."""

    def reset(self) -> None: ...

    def compute_statistics(self, covariances: np.ndarray, noise: NoiseEstimate) -> np.ndarray:
        """Return the (STATISTIC_COUNT, bins) sums over the next (COMPONENT_COUNT, frames, bins) `covariances`."""

    def find_match(self, statistics: np.ndarray, noise: NoiseEstimate) -> Match | None:
        """Return None if `statistics` hold no signal."""


def select_nearest(directions: np.ndarray, distances: np.ndarray) -> Match:
    """Return the best of (candidates, 3) `directions`, by their squared `distances` from the observation.

    For Gaussian errors of unknown variance, a candidate's likelihood falls as a power of its distance. The mass is the
    fraction of the likelihood that lies within 10 degrees of the best candidate.
    """
    best_index = distances.argmin()
    min_distance = max(float(distances[best_index]), _MIN_DISTANCE)
    likelihoods = np.clip(distances / min_distance, 1, _MAX_DISTANCE_RATIO) ** -_LIKELIHOOD_EXPONENT
    is_near = directions @ directions[best_index] > _TOLERANCE_COSINE
    mass = likelihoods @ is_near / likelihoods.sum()
    return Match(directions[best_index], float(mass), math.log(min_distance))
