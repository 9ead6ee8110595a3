"""The VAD's features: band levels and spectral fine structure, which depend on neither direction nor gain."""

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.dsp.covariance import compute_trace
from tragus.dsp.fixed_point import LEVEL_SHIFT, compute_log2_q8, floor_divide, saturate_int8
from tragus.features.filterbank import sum_bands
from tragus.framing import BIN_COUNT

PEAK_LEVEL = 64  # the feature value of the recent peak
FINE_STRUCTURE_FEATURE_COUNT = 3

_PEAK_DECAY_Q8 = 32  # 0.38 dB per block
_ENVELOPE_RADIUS = 3  # bins
_ENVELOPE_WIDTH = 2 * _ENVELOPE_RADIUS + 1
_MIN_PRODUCT_BITS = 14  # in Q16, a depth of 1.5 dB
_AVERAGE_SHIFT = 2

FINE_STRUCTURE_STATE = np.dtype([("previous_q8", np.int32, BIN_COUNT), ("average_q8", np.int32, BIN_COUNT)])


@kernel
def compute_frame_levels(frame_covariances: np.ndarray, filterbank: Record, peak_q8: int, levels: np.ndarray) -> int:
    """Fill (bands, frames) `levels`, relative to the decaying log peak of any band. Return the new `peak_q8`."""
    band_count, frame_count = levels.shape
    power = allocate_scratch(BIN_COUNT, np.int64)
    log_powers_q8 = allocate_scratch((frame_count, band_count), np.int64)
    peak_q8 -= _PEAK_DECAY_Q8
    for frame in range(frame_count):
        compute_trace(frame_covariances[frame], power)
        sum_bands(power, filterbank, log_powers_q8[frame])
        for band in range(band_count):
            log_powers_q8[frame, band] = compute_log2_q8(log_powers_q8[frame, band])
            peak_q8 = max(peak_q8, log_powers_q8[frame, band])
    for frame in range(frame_count):
        for band in range(band_count):
            relative_level = (log_powers_q8[frame, band] - peak_q8) >> LEVEL_SHIFT
            levels[band, frame] = saturate_int8(PEAK_LEVEL + relative_level)
    return peak_q8


@kernel
def compute_fine_structure(power: np.ndarray, filterbank: Record, state: Record, features: np.ndarray) -> None:
    """Fill (bands, 3) `features` with the fine structure's depth and its correlations with two earlier spectra.

    The fine structure is the log `power` minus its 7-bin mean. Noise has little, a voice has harmonics that glide,
    and notes and hum have partials that persist. `state` is a FINE_STRUCTURE_STATE record.
    """
    log_power_q8 = allocate_scratch(BIN_COUNT, np.int32)
    for k in range(BIN_COUNT):
        log_power_q8[k] = compute_log2_q8(power[k])

    structure_q8 = allocate_scratch(BIN_COUNT, np.int32)
    structure_q8[:] = 0
    for k in range(BIN_COUNT - 2 * _ENVELOPE_RADIUS):
        envelope_sum = 0
        for offset in range(_ENVELOPE_WIDTH):
            envelope_sum += log_power_q8[k + offset]
        envelope_q8 = floor_divide(envelope_sum, _ENVELOPE_WIDTH)
        structure_q8[k + _ENVELOPE_RADIUS] = log_power_q8[k + _ENVELOPE_RADIUS] - envelope_q8

    products_q16 = allocate_scratch((FINE_STRUCTURE_FEATURE_COUNT, BIN_COUNT), np.int64)
    for k in range(BIN_COUNT):
        products_q16[0, k] = structure_q8[k] * structure_q8[k]
        products_q16[1, k] = structure_q8[k] * state.previous_q8[k]
        products_q16[2, k] = structure_q8[k] * state.average_q8[k]
    for k in range(BIN_COUNT):
        state.average_q8[k] += (state.previous_q8[k] - state.average_q8[k]) >> _AVERAGE_SHIFT
        state.previous_q8[k] = structure_q8[k]

    sums = allocate_scratch(len(features), np.int64)
    for column in range(FINE_STRUCTURE_FEATURE_COUNT):
        sum_bands(products_q16[column], filterbank, sums)
        for band in range(len(features)):
            mean_q16 = abs(sums[band]) // filterbank.gain_sums[band]
            magnitude_q4 = (compute_log2_q8(mean_q16 + 2**_MIN_PRODUCT_BITS) - (_MIN_PRODUCT_BITS << 8)) >> 4
            features[band, column] = saturate_int8(magnitude_q4 if sums[band] > 0 else -magnitude_q4)
