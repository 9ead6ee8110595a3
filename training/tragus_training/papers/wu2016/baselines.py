"""The paper's two baselines."""

import numpy as np

from tragus.estimators.spatial.composite import CompositeMatcher
from tragus.estimators.spatial.match import Match
from tragus.estimators.spatial.stft import NoiseEstimate
from tragus.models.spatial import TEMPLATE_BIN_COUNT, TEMPLATE_HZ
from tragus_training.spatial.hrirs import MeasuredHrirs

_REGULARIZATION = 1e-4  # keeps an inverse filter finite in a notch


def create_fixed_bands_baseline(hrirs: MeasuredHrirs) -> CompositeMatcher:
    """Return the composite matcher with phases up to 4 kHz and magnitudes from 3 to 5 kHz, at every SNR."""
    is_phase_used = TEMPLATE_HZ <= 4_000
    is_magnitude_used = (TEMPLATE_HZ >= 3_000) & (TEMPLATE_HZ <= 5_000)
    feature_indices = np.flatnonzero(np.append(is_phase_used, is_magnitude_used))
    return CompositeMatcher(hrirs.directions, hrirs.spectra, {0: feature_indices.tolist()})


class CorrelationBaseline:
    """Keyrouz and Diepold (2006): the direction whose inverse HRTFs maximize the inter-channel correlation."""

    def __init__(self, hrirs: MeasuredHrirs) -> None:
        self._directions = hrirs.directions
        self._inverse_filters = hrirs.spectra.conj() / (np.square(np.abs(hrirs.spectra)) + _REGULARIZATION)

    def reset(self) -> None:
        """Do nothing, as there is no state."""

    def compute_statistics(self, covariances: np.ndarray, noise: NoiseEstimate) -> np.ndarray:
        """Return (5, bins): the covariances summed over the frames, and an unused row."""
        return np.vstack([covariances.sum(axis=1), np.zeros(TEMPLATE_BIN_COUNT)])

    def find_match(self, statistics: np.ndarray, noise: NoiseEstimate) -> Match:
        left_power, right_power, real, imaginary, _ = statistics
        left, right = self._inverse_filters.swapaxes(0, 1)  # each (directions, bins)
        cross_power = ((right * left.conj()) @ (real + 1j * imaginary)).real
        left_energy = np.square(np.abs(left)) @ left_power
        right_energy = np.square(np.abs(right)) @ right_power
        correlation = cross_power / np.sqrt(left_energy * right_energy)
        return Match(self._directions[correlation.argmax()], 1.0, 0.0)
