"""The 20 ms frames that Wu et al. (2016) specify, their spatial covariances, and the noise under them."""

import numpy as np

from tragus.dsp.covariance import COMPONENT_COUNT, COVARIANCE_SHAPE, LEFT, REAL, RIGHT
from tragus.dsp.float_stft import compute_float_covariance, compute_float_stft
from tragus.dsp.noise import NOISE_STATE, SMOOTHING_SHIFT, update_noise_state
from tragus.models.spatial import TEMPLATE_BIN_COUNT, TEMPLATE_FRAME_SIZE

TEMPLATE_HOP_SIZE = 128

_MIN_POWER = np.float32(1e-14)  # far below any microphone's noise
_WINDOW = np.hamming(TEMPLATE_FRAME_SIZE).astype(np.float32)
_TO_FIXED_POINT = 2.0**40  # a full-scale bin's power is under 2**16, which leaves the tracker 7 bits of headroom


def compute_spectra(samples: np.ndarray) -> np.ndarray:
    """Return the (2, frames, TEMPLATE_BIN_COUNT) spectra of float32 (2, samples)."""
    return compute_float_stft(samples, _WINDOW, TEMPLATE_HOP_SIZE)[..., 1:-1]


def compute_covariances(spectra: np.ndarray) -> np.ndarray:
    """Return the (COMPONENT_COUNT, ...) covariances of (2, ...) `spectra`, with strictly positive powers."""
    covariances = compute_float_covariance(spectra)
    covariances[:REAL] += _MIN_POWER
    return covariances


def compute_power(covariances: np.ndarray) -> np.ndarray:
    return covariances[LEFT] + covariances[RIGHT]


def compute_stokes_vectors(covariances: np.ndarray) -> np.ndarray:
    """Return (3, ...) vectors: the left power minus the right, and twice the cross-spectrum.

    As with polarized light, a vector is as long as the bin's power for one source, and shorter for several. Its
    direction holds both the level and the phase difference, and the vectors of independent sounds add.
    """
    power_difference = covariances[LEFT] - covariances[RIGHT]
    return np.concatenate([power_difference[None], 2 * covariances[REAL:]])


class NoiseEstimate:
    """The spectral stage's noise tracker, applied to these frames.

    Attributes:
        covariance: One frame's (COMPONENT_COUNT, TEMPLATE_BIN_COUNT) noise covariance.
    """

    def __init__(self) -> None:
        self.covariance = np.zeros((COMPONENT_COUNT, TEMPLATE_BIN_COUNT), np.float32)
        self._mixture = np.zeros(COVARIANCE_SHAPE, np.int64)
        self._state = np.zeros(1, NOISE_STATE)
        self._tracked_covariance = self._state["covariance"][0, :, :TEMPLATE_BIN_COUNT]
        self._block_count = 0

    @property
    def power(self) -> np.ndarray:
        return compute_power(self.covariance)

    def update_estimate(self, covariances: np.ndarray) -> None:
        """Add one block's (COMPONENT_COUNT, frames, TEMPLATE_BIN_COUNT) `covariances`."""
        self._mixture[:, :TEMPLATE_BIN_COUNT] = covariances.sum(axis=1) * (_TO_FIXED_POINT / covariances.shape[1])
        update_noise_state(self._mixture, self._state, self._block_count)
        self._block_count += 1
        converged_fraction = 1 - (1 - 2.0**-SMOOTHING_SHIFT) ** self._block_count  # the average starts from zero
        self.covariance[:] = self._tracked_covariance / (_TO_FIXED_POINT * converged_fraction)
        self.covariance[:REAL] += _MIN_POWER
