"""The matcher of Wu, Talagala, Zhang and Abhayapala (2016): the nearest template, on cues selected for the SNR."""

from collections.abc import Mapping, Sequence

import numpy as np

from tragus.dsp.covariance import REAL
from tragus.estimators.spatial.match import STATISTIC_COUNT, Match, select_nearest
from tragus.estimators.spatial.stft import NoiseEstimate, compute_covariances
from tragus.models.spatial import TEMPLATE_BIN_COUNT, TEMPLATE_FRAME_SIZE

# The rows of the statistics, which are sums over voiced frames.
_COSINE, _SINE, _LOG_RATIO, _POWER, _FRAME_COUNT = range(STATISTIC_COUNT)

_CEPSTRAL_TERM_COUNT = 32  # 2 ms
_MIN_VOICED_TO_NOISE = 2.0
_MIN_VOICED_TO_PEAK = 0.01
_PEAK_DECAY = 0.8  # per block

_BIN_INDICES = np.arange(1, TEMPLATE_BIN_COUNT + 1)
_COSINES = np.cos(2 * np.pi * np.outer(_BIN_INDICES, np.arange(_CEPSTRAL_TERM_COUNT)) / TEMPLATE_FRAME_SIZE)
_LIFTER = (_COSINES @ np.linalg.pinv(_COSINES)).astype(np.float32)  # to the truncated cepstrum and back


def sum_frame_statistics(covariances: np.ndarray) -> np.ndarray:
    """Reduce (COMPONENT_COUNT, ..., frames, bins) to the sums of equations 5 and 6, of the power, and of 1."""
    left, right, real, imaginary = covariances
    magnitude = np.sqrt(left * right)
    log_ratio = np.log(left / right) / 2
    by_frame = np.stack([real / magnitude, imaginary / magnitude, log_ratio, left + right, np.ones_like(left)])
    return by_frame.sum(axis=-2)


def compute_cues(statistics: np.ndarray) -> np.ndarray:
    """Return the (..., 2 bins) composite vector: phases in radians, and then smoothed magnitudes in nepers."""
    phases = np.arctan2(statistics[_SINE], statistics[_COSINE])
    magnitudes = statistics[_LOG_RATIO] / statistics[_FRAME_COUNT] @ _LIFTER
    return np.concatenate([phases, magnitudes], axis=-1)


def compute_template_cues(responses: np.ndarray) -> np.ndarray:
    """Apply equations 2 and 3 to (directions, 2, bins) `responses`."""
    single_frame = responses.swapaxes(0, 1)[:, :, None]
    return compute_cues(sum_frame_statistics(compute_covariances(single_frame)))


def to_coordinates(cues: np.ndarray, cue_indices: np.ndarray) -> np.ndarray:
    """Return the selected `cues` as a Euclidean point, with each phase on a unit circle."""
    phases = cues[..., cue_indices[cue_indices < TEMPLATE_BIN_COUNT]]
    magnitudes = cues[..., cue_indices[cue_indices >= TEMPLATE_BIN_COUNT]]
    return np.concatenate([np.cos(phases), np.sin(phases), magnitudes], axis=-1)


def find_voiced_frames(powers: np.ndarray, noise_power: float, peak_power: float) -> np.ndarray:
    """Return a mask of the frames whose `powers` are 3 dB over the noise and within 20 dB of the peak."""
    return powers > max(_MIN_VOICED_TO_NOISE * noise_power, _MIN_VOICED_TO_PEAK * peak_power)


class CompositeMatcher:
    """Matches the cues that were selected for the nearest SNR.

    Args:
        directions: (templates, 3) unit vectors.
        responses: (templates, 2, bins).
        cue_indices_by_snr: The cues to use at each of several SNRs of the voiced frames, in dB.
    """

    def __init__(
        self, directions: np.ndarray, responses: np.ndarray, cue_indices_by_snr: Mapping[float, Sequence[int]]
    ) -> None:
        templates = compute_template_cues(responses)
        self._directions = directions
        self._snrs_db = np.array(list(cue_indices_by_snr))
        self._cue_indices = [np.array(indices) for indices in cue_indices_by_snr.values()]
        self._points = [to_coordinates(templates, indices) for indices in self._cue_indices]
        self._squared_norms = [np.square(points).sum(axis=1) for points in self._points]
        self.reset()

    def reset(self) -> None:
        self._peak_power = 0.0

    def compute_statistics(self, covariances: np.ndarray, noise: NoiseEstimate) -> np.ndarray:
        frame_powers = covariances[:REAL].sum(axis=(0, 2))
        self._peak_power = max(_PEAK_DECAY * self._peak_power, frame_powers.max())
        is_voiced = find_voiced_frames(frame_powers, noise.power.sum(), self._peak_power)
        return sum_frame_statistics(covariances[:, is_voiced])

    def find_match(self, statistics: np.ndarray, noise: NoiseEstimate) -> Match | None:
        frame_count = statistics[_FRAME_COUNT, 0]
        if not frame_count:
            return None
        snr_db = 10 * np.log10(statistics[_POWER].sum() / frame_count / noise.power.sum())
        snr_index = np.abs(snr_db - self._snrs_db).argmin()
        cue_indices = self._cue_indices[snr_index]
        point = to_coordinates(compute_cues(statistics), cue_indices)
        distances = self._squared_norms[snr_index] - 2 * (self._points[snr_index] @ point) + point @ point
        return select_nearest(self._directions, distances / len(cue_indices))
