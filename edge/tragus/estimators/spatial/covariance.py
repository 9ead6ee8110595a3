"""The default 3-D matcher: each bin's covariance, weighted by its precision and interpolated between templates.

For any signal, one source gives each bin a Stokes vector that is parallel to its template's. Noise adds its own vector,
which is known and subtracted, and reflections add random ones. So each time-frequency bin's vector is divided by its
power and summed with a weight w, which grows with its level over the noise and the reverberation. Over
N = sum(w)^2 / sum(w^2) effective bins, the mean direction has a variance of about scatter / N, where the scatter is how
far the sum's length falls short of sum(w). The best template has the least squared distance from those directions, with
each frequency weighted by its inverse variance.
"""

from functools import lru_cache

import numpy as np

from tragus.estimators.spatial.interpolation import TemplateInterpolator
from tragus.estimators.spatial.match import Match, select_nearest
from tragus.estimators.spatial.stft import NoiseEstimate, compute_covariances, compute_power, compute_stokes_vectors
from tragus.models.spatial import TEMPLATE_BIN_COUNT

# The rows of the statistics, after the three of the Stokes vector.
_WEIGHT = 3
_SQUARED_WEIGHT = 4

# Tuned on validation speech, with other heads than the paper's ten.
_OVERSUBTRACTION = 2.0  # of the noise and the reverberation
_MIN_INTERFERENCE_RATIO = 0.03  # so that no single bin outweighs all others
_MIN_SCATTER = 0.02
_UNIT_WEIGHT_VARIANCE = 0.5
_MISMATCH_VARIANCE = 0.005  # remains at any SNR and duration
_INTERPOLATED_COUNT = 8  # nearest templates
_INTERPOLATION_PENALTY = 1.3  # an interpolated direction must fit this much better than a measured one

# The weight of each earlier frame in the reverberation estimate, oldest first. The last two overlap the present frame.
_REVERBERATION_WEIGHTS = np.append(0.85 ** np.arange(12.0, -1, -1), [0, 0]).astype(np.float32)
_REVERBERATION_WEIGHTS /= _REVERBERATION_WEIGHTS.sum()
_HISTORY_FRAME_COUNT = len(_REVERBERATION_WEIGHTS) - 1

_LENGTH_EPSILON = 1e-9
_WEIGHT_EPSILON = 1e-6


class CovarianceMatcher:
    """Matches (templates, 3) `directions` by their (templates, 2, bins) `responses`, and refines the nearest."""

    def __init__(self, directions: np.ndarray, responses: np.ndarray) -> None:
        covariances = compute_covariances(responses.swapaxes(0, 1))
        vectors = compute_stokes_vectors(covariances) / compute_power(covariances)  # (3, templates, bins)
        self._directions = directions
        self._templates = np.hstack(list(vectors))  # (templates, 3 bins), so that one product compares them all
        self._interpolator = TemplateInterpolator(directions, vectors)
        self.reset()

    def reset(self) -> None:
        self._power_history = np.zeros((_HISTORY_FRAME_COUNT, TEMPLATE_BIN_COUNT), np.float32)

    def compute_statistics(self, covariances: np.ndarray, noise: NoiseEstimate) -> np.ndarray:
        """Return the weighted sum of the Stokes vectors without the noise's, and the sums of w and w^2."""
        power = compute_power(covariances)  # (frames, bins)
        history = np.concatenate([self._power_history, power])
        self._power_history = history[len(power) :]
        reverberation = _make_reverberation_matrix(len(power)) @ history

        interference_ratio = (noise.power + reverberation) / power
        direct_fraction = np.maximum(1 - _OVERSUBTRACTION * interference_ratio, 0)
        weights = np.square(direct_fraction) / (interference_ratio + _MIN_INTERFERENCE_RATIO)
        total = np.einsum("pfk,fk->pk", covariances - noise.covariance[:, None], weights / power)
        weight_sums = np.array([weights, weights * weights]).sum(axis=1)
        return np.concatenate([compute_stokes_vectors(total), weight_sums])

    def find_match(self, statistics: np.ndarray, noise: NoiseEstimate) -> Match | None:
        if not statistics[_WEIGHT].any():
            return None
        vectors = statistics[:_WEIGHT]
        lengths = np.sqrt(np.square(vectors).sum(axis=0)) + _LENGTH_EPSILON
        observed = vectors / lengths
        precision = _compute_precision(lengths, statistics[_WEIGHT] + _WEIGHT_EPSILON, statistics[_SQUARED_WEIGHT])

        similarity = self._templates @ (observed * precision).ravel()
        template_distances = 2 - 2 * similarity  # the squared distance between unit vectors
        nearest_indices = np.argpartition(similarity, -_INTERPOLATED_COUNT)[-_INTERPOLATED_COUNT:]
        refined, refined_distances = self._interpolator.refine_directions(nearest_indices, observed, precision)

        directions = np.concatenate([self._directions, refined])
        distances = np.concatenate([template_distances, refined_distances * _INTERPOLATION_PENALTY])
        return select_nearest(directions, distances)


def _compute_precision(lengths: np.ndarray, weight: np.ndarray, squared_weight: np.ndarray) -> np.ndarray:
    """Return each bin's inverse variance, normalized to a sum of 1."""
    scatter = np.maximum(1 - lengths / weight, 0) + _MIN_SCATTER
    inverse_effective_count = squared_weight / weight**2
    variance = scatter * inverse_effective_count + _UNIT_WEIGHT_VARIANCE / weight + _MISMATCH_VARIANCE
    precision = 1 / variance
    return precision / precision.sum()


@lru_cache(maxsize=4)
def _make_reverberation_matrix(frame_count: int) -> np.ndarray:
    """Return the (frames, history + frames) matrix from past powers to each new frame's reverberation estimate."""
    matrix = np.zeros((frame_count, _HISTORY_FRAME_COUNT + frame_count), np.float32)
    for frame in range(frame_count):
        matrix[frame, frame : frame + len(_REVERBERATION_WEIGHTS)] = _REVERBERATION_WEIGHTS
    return matrix
