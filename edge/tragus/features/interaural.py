"""The CCF and ILD of each gammatone band: equations 2 and 3 of Wu et al. (2020)."""

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.dsp.covariance import IMAGINARY, LEFT, REAL, RIGHT
from tragus.dsp.fixed_point import (
    FRACTION_MASK_Q8,
    INVERSE_EXP2_Q15,
    LEVEL_SHIFT,
    compute_log2_q8,
    round_shift,
    saturate_int8,
)
from tragus.features.filterbank import sum_bands
from tragus.features.settings import MIXTURE, WEIGHTING_COUNT
from tragus.features.tables import LANE_COUNT
from tragus.framing import BIN_COUNT

# Rows of the band statistics.
BAND_POWER = 0
BAND_COHERENCE = 1  # the maximum CCF, or 0

_Q28_TO_Q7 = 21


@kernel
def compute_ccf_and_ild(
    covariance: np.ndarray, min_power: int, tables: Record, ccf: np.ndarray, ild: np.ndarray, statistics: np.ndarray
) -> None:
    """Fill the Q7 (lane groups, bands, LANE_COUNT) `ccf`, the (bands,) `ild` and the (2, bands) `statistics`.

    `min_power`, at least 2**15, is added to each channel of `covariance`, so that an empty band fades to zero.
    """
    band_count = len(ild)
    left_powers = allocate_scratch(band_count, np.int64)
    right_powers = allocate_scratch(band_count, np.int64)
    sum_bands(covariance[LEFT], tables.filterbank, left_powers)
    sum_bands(covariance[RIGHT], tables.filterbank, right_powers)

    cross_q14 = allocate_scratch((band_count, 2, BIN_COUNT), np.int16)
    for band in range(band_count):
        statistics[BAND_POWER, band] = left_powers[band] + right_powers[band]
        statistics[BAND_COHERENCE, band] = 0
        log_left_q8 = compute_log2_q8(left_powers[band] + min_power)
        log_right_q8 = compute_log2_q8(right_powers[band] + min_power)
        ild[band] = saturate_int8(round_shift(log_right_q8 - log_left_q8, LEVEL_SHIFT))
        _normalize_cross_spectrum(covariance, (log_left_q8 + log_right_q8) >> 1, tables.filterbank, band, cross_q14)

    for group in range(len(ccf)):
        _correlate_bands(cross_q14, tables.steering[group], tables.filterbank, ccf[group], statistics[BAND_COHERENCE])


@kernel
def transpose_ccf(grouped_ccf: np.ndarray, ccf: np.ndarray) -> None:
    """Copy (weightings, lane groups, bands, LANE_COUNT) `grouped_ccf` into (lags, bands, weightings) `ccf`."""
    lag_count, band_count, weighting_count = ccf.shape
    for lag in range(lag_count):
        source = grouped_ccf[:, lag // LANE_COUNT, :, lag % LANE_COUNT]
        target = ccf[lag]
        if weighting_count == WEIGHTING_COUNT:  # a constant count lets the inner loop unroll
            for band in range(band_count):
                for weighting in range(WEIGHTING_COUNT):
                    target[band, weighting] = source[weighting, band]
        else:
            for band in range(band_count):
                target[band, MIXTURE] = source[MIXTURE, band]


@kernel
def _normalize_cross_spectrum(
    covariance: np.ndarray, log_power_q8: int, filterbank: Record, band: int, cross_q14: np.ndarray
) -> None:
    """Divide one band's cross-spectrum by its power, as a shift and then a Q15 factor. Only its span is written."""
    shift = (log_power_q8 >> 8) - 15
    inverse_q15 = INVERSE_EXP2_Q15[log_power_q8 & FRACTION_MASK_Q8]
    for k in range(filterbank.spans[band, 0], filterbank.spans[band, 1]):
        gain_q10 = filterbank.gains[band, k]
        cross_q14[band, 0, k] = round_shift(np.int32(gain_q10 * covariance[REAL, k] >> shift) * inverse_q15, 16)
        cross_q14[band, 1, k] = round_shift(np.int32(gain_q10 * covariance[IMAGINARY, k] >> shift) * inverse_q15, 16)


@kernel
def _correlate_bands(
    cross_q14: np.ndarray, steering: np.ndarray, filterbank: Record, ccf_q7: np.ndarray, maxima: np.ndarray
) -> None:
    """Fill (bands, LANE_COUNT) `ccf_q7` at one group of lags, and raise `maxima` to each band's maximum."""
    sums_q28 = allocate_scratch(LANE_COUNT, np.int32)  # by Cauchy-Schwarz, the terms' magnitudes sum to at most 1
    flat_steering = steering.reshape(-1)  # a constant stride keeps the sums in vector registers
    for band in range(len(ccf_q7)):
        sums_q28[:] = 1 << (_Q28_TO_Q7 - 1)  # so that the shift rounds
        for k in range(filterbank.spans[band, 0], filterbank.spans[band, 1]):
            real = cross_q14[band, 0, k]
            imaginary = cross_q14[band, 1, k]
            cosine_offset = 2 * LANE_COUNT * np.int64(k)
            sine_offset = cosine_offset + LANE_COUNT
            for lane in range(LANE_COUNT):
                term = real * flat_steering[cosine_offset + lane] + imaginary * flat_steering[sine_offset + lane]
                sums_q28[lane] += np.int32(term)
        maximum = np.int32(maxima[band])
        for lane in range(LANE_COUNT):
            value = np.int32(saturate_int8(np.int32(sums_q28[lane] >> _Q28_TO_Q7)))
            ccf_q7[band, lane] = value
            maximum = max(maximum, value)
        maxima[band] = maximum
