"""A deterministic image-source room without a diffuse tail, for the papers' experiments."""

import numpy as np
from scipy import sparse

from tragus.framing import SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S
from tragus_training.acoustics.array_response import DIRECTION_GRID, TAP_COUNT, ArrayResponse, find_grid_indices
from tragus_training.acoustics.image_sources import build_image_lattice, compute_image_arrivals, compute_wall_loss

_FRONTAL_DIRECTION = DIRECTION_GRID[90, 0]
_EXTRA_TAP_COUNT = 800  # beyond the reverberation time
_CALIBRATION_ITERATION_COUNT = 5


class Shoebox:
    """An array at the centre of a room whose uniform wall absorption is calibrated to `rt60_s`."""

    def __init__(
        self, array_response: ArrayResponse, size_m: tuple[float, float, float], rt60_s: float, distance_m: float
    ) -> None:
        self._array_response = array_response
        self._size_m = np.array(size_m)
        self._distance_m = distance_m
        self._tap_count = int(rt60_s * SAMPLE_RATE) + _EXTRA_TAP_COUNT
        max_path_m = self._tap_count / SAMPLE_RATE * SOUND_SPEED_M_S
        self._images = build_image_lattice((max_path_m / self._size_m).astype(int) + 2)
        self._wall_loss = compute_wall_loss(self._size_m, rt60_s)  # Eyring's formula underestimates a flat room's RT60
        for _ in range(_CALIBRATION_ITERATION_COUNT):
            self._wall_loss *= self.measure_rt60_s() / rt60_s

    def compute_response(self, direction: np.ndarray) -> np.ndarray:
        """Return the (2, taps) BRIR for the unit vector `direction`. The direct path has unit gain."""
        brir = self.compute_reflections(direction)
        brir[:, :TAP_COUNT] += self._array_response.get_responses(direction)
        return brir

    def compute_reflections(self, direction: np.ndarray) -> np.ndarray:
        """Return the (2, taps) BRIR without its direct path."""
        center_m = self._size_m / 2
        source_m = center_m + direction * self._distance_m
        directions, lengths_m, delays = compute_image_arrivals(self._images, self._size_m, source_m, center_m)
        in_range = delays < self._tap_count
        orders = np.abs(self._images).sum(axis=1)
        gains = (np.exp(-self._wall_loss / 2 * orders) * self._distance_m / lengths_m)[in_range]

        # Many images share a delay, so sum the responses per delay before the overlap-add.
        grid_indices = np.ravel_multi_index(find_grid_indices(directions[in_range]), DIRECTION_GRID.shape[:2])
        responses = self._array_response.responses.reshape(-1, 2 * TAP_COUNT)
        gains_by_delay = sparse.csr_array((gains, (delays[in_range], grid_indices)), (self._tap_count, len(responses)))
        responses_by_delay = gains_by_delay @ responses  # (delays, 2 * TAP_COUNT)
        brir = np.zeros((2, self._tap_count + TAP_COUNT), np.float32)
        for tap in range(TAP_COUNT):
            brir[:, tap : tap + self._tap_count] += responses_by_delay[:, tap::TAP_COUNT].T
        return brir

    def measure_rt60_s(self) -> float:
        """Measure T20 of a frontal source: a fit from -5 to -25 dB of the reflections' Schroeder curve."""
        energy = np.square(self.compute_reflections(_FRONTAL_DIRECTION), dtype=float).sum(axis=0)
        remaining_energy = energy[::-1].cumsum()[::-1]
        decay_db = 10 * np.log10(remaining_energy / remaining_energy[0] + 1e-12)
        indices = np.flatnonzero((decay_db < -5) & (decay_db > -25))
        slope_db_s, _ = np.polyfit(indices / SAMPLE_RATE, decay_db[indices], 1)
        return -60 / slope_db_s

    def measure_drr_db(self) -> float:
        """Measure the direct-to-reverberant ratio of a frontal source."""
        direct_energy = np.square(self._array_response.get_responses(_FRONTAL_DIRECTION)).sum()
        reverberant_energy = np.square(self.compute_reflections(_FRONTAL_DIRECTION)).sum()
        return 10 * np.log10(direct_energy / reverberant_energy)
