"""The generalized cross-correlation of a window, weighted by its coherence (GCC-SCOT), and its peaks.

No path through a room reaches one microphone much later than the other. In a healthy pair, the highest peak is
therefore positive, and lies within the delays that the geometry allows.
"""

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.diagnostics.history import WINDOW_BIN_COUNT
from tragus.dsp.covariance import IMAGINARY, LEFT, REAL, RIGHT
from tragus.framing import BIN_HZ

LAG_COUNT = 128  # to each side, up to 16 ms; frames that are further apart overlap too little
LAG_STEP_S = 125e-6
MAX_SKEW_S = 125e-6  # converters may be a sample or two apart
DELAY_MARGIN = 1.25  # a head delays low frequencies more than its model's lags, and an enclosure lengthens the path

_FIRST_BIN = 2  # 62 Hz
_LEAKAGE = np.float32(1e-6)  # bins this far under the strongest hold only its spectral leakage
_MAX_LOW_CYCLES = 0.15  # a frequency is low while the largest TDOA is under this fraction of its period
_LOW_CUTOFF_RANGE_HZ = (190, 400)

_PHASES = 2 * np.pi * np.outer(BIN_HZ[:WINDOW_BIN_COUNT], np.arange(LAG_COUNT) * LAG_STEP_S)
COSINES = np.cos(_PHASES).astype(np.float32)  # by bin and lag
_SINES = np.sin(_PHASES).astype(np.float32)

# In a reverberant room, only the low frequencies stay coherent.
_WEIGHTS = (1 / (1 + BIN_HZ[:WINDOW_BIN_COUNT] / 1_000)).astype(np.float32)
_WEIGHTS /= _WEIGHTS[_FIRST_BIN:].sum()


@kernel
def measure_correlation(covariance: np.ndarray, mean_weight: float, mean_values: np.ndarray, window: Record) -> None:
    """Fill `window.correlation` and `window.mean_correlation` from the window's `covariance`.

    `mean_values` is the (2 * LAG_COUNT,) running mean of the correlation, in which this window gets `mean_weight`.
    """
    coherence = allocate_scratch((2, WINDOW_BIN_COUNT), np.float32)
    _compute_coherence(covariance, coherence)
    values = allocate_scratch(2 * LAG_COUNT, np.float32)
    _transform_to_lags(coherence, values)
    for index in range(2 * LAG_COUNT):
        mean_values[index] += np.float32(mean_weight) * (values[index] - mean_values[index])
    _find_peaks(values, window.max_tdoa_s, window.correlation)
    _find_peaks(mean_values, window.max_tdoa_s, window.mean_correlation)

    low_coherence = _average_low_coherence(coherence, window.max_tdoa_s)
    window.correlation.low_coherence = low_coherence
    window.mean_correlation.low_coherence += mean_weight * (low_coherence - window.mean_correlation.low_coherence)


@kernel
def _compute_coherence(covariance: np.ndarray, coherence: np.ndarray) -> None:
    """Fill (2, WINDOW_BIN_COUNT) `coherence` with its real and imaginary parts."""
    max_power = np.float32(0)
    for k in range(WINDOW_BIN_COUNT):
        max_power = max(max_power, min(covariance[LEFT, k], covariance[RIGHT, k]))
    for k in range(WINDOW_BIN_COUNT):
        magnitude = np.sqrt(covariance[LEFT, k] * covariance[RIGHT, k]) + _LEAKAGE * max_power
        coherence[0, k] = covariance[REAL, k] / magnitude
        coherence[1, k] = covariance[IMAGINARY, k] / magnitude


@kernel
def _transform_to_lags(coherence: np.ndarray, values: np.ndarray) -> None:
    """Compute the inverse DFT, with lag 0 at index LAG_COUNT. Its even and odd parts serve the lags of both signs."""
    even = allocate_scratch(LAG_COUNT, np.float32)
    even[:] = 0
    odd = allocate_scratch(LAG_COUNT, np.float32)
    odd[:] = 0
    for k in range(_FIRST_BIN, WINDOW_BIN_COUNT):
        real = _WEIGHTS[k] * coherence[0, k]
        imaginary = _WEIGHTS[k] * coherence[1, k]
        for lag in range(LAG_COUNT):
            even[lag] += real * COSINES[k, lag]
            odd[lag] += imaginary * _SINES[k, lag]
    values[0] = 0
    for lag in range(LAG_COUNT):
        values[LAG_COUNT + lag] = even[lag] - odd[lag]
        values[LAG_COUNT - lag] = even[lag] + odd[lag]


@kernel
def _find_peaks(values: np.ndarray, max_tdoa_s: float, correlation: Record) -> None:
    max_lag = round((DELAY_MARGIN * max_tdoa_s + MAX_SKEW_S) / LAG_STEP_S)
    inside_index = 0  # `values` is 0 there
    outside_index = 0
    minimum = np.float32(0)
    for index in range(2, 2 * LAG_COUNT - 1):
        value = values[index]
        is_allowed = abs(index - LAG_COUNT) <= max_lag
        if is_allowed:
            minimum = min(minimum, value)
        if value <= values[inside_index if is_allowed else outside_index]:
            continue
        if value < max(values[index - 1], values[index + 1]):
            continue
        if is_allowed:
            inside_index = index
        else:
            outside_index = index
    correlation.inside = values[inside_index]
    correlation.inside_delay_s = (inside_index - LAG_COUNT) * LAG_STEP_S
    correlation.outside = values[outside_index]
    correlation.outside_delay_s = (outside_index - LAG_COUNT) * LAG_STEP_S
    correlation.trough = -minimum


@kernel
def _average_low_coherence(coherence: np.ndarray, max_tdoa_s: float) -> float:
    cutoff_hz = min(max(_MAX_LOW_CYCLES / max_tdoa_s, _LOW_CUTOFF_RANGE_HZ[0]), _LOW_CUTOFF_RANGE_HZ[1])
    end_bin = int(cutoff_hz / BIN_HZ[1]) + 1
    total = 0.0
    for k in range(_FIRST_BIN, end_bin):
        total += coherence[0, k]
    return total / (end_bin - _FIRST_BIN)
