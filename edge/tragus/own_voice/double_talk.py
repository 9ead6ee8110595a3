"""The steered response power (SRP) of an external talker, and the features of double-talk detection."""

from typing import Any

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.dsp.covariance import COMPONENT_COUNT
from tragus.dsp.fixed_point import compute_log2_q8, saturate_int8
from tragus.features.levels import FINE_STRUCTURE_FEATURE_COUNT
from tragus.framing import BIN_COUNT, FRAMES_PER_BLOCK
from tragus.own_voice.activity import BAND_COUNT, BAND_EDGES
from tragus.own_voice.mask_features import (
    DIFFUSE_DEPTH,
    FRAME_DEPTH,
    OVER_FLOOR,
    OVER_REVERBERATION,
    REVERBERATION_DEPTH,
)

SRP_DIRECTION_COUNT = 61
SRP_AZIMUTHS_DEG = np.linspace(-90, 90, SRP_DIRECTION_COUNT)
SRP_DECAY_SHIFT = 3  # the map integrates over about 8 blocks
SRP_BITS = 11

# Features of each band.
_EXCESS = 0  # the residual's level over the reverberation and the floor
_UNNULLED_EXCESS = 1  # the same, of the bins that the null hardly attenuates
_MASK = 2
_REVERBERATION_DEPTH = 3
_FINE_STRUCTURE = 4  # of the residual
_BAND_FEATURE_COUNT = _FINE_STRUCTURE + FINE_STRUCTURE_FEATURE_COUNT

# Three more describe the SRP.
_SRP_AT_MAP_PEAK = _BAND_FEATURE_COUNT * BAND_COUNT  # this block's, at the maximum of the map so far
_MAX_SRP = _SRP_AT_MAP_PEAK + 1
_MAX_SRP_MAP = _SRP_AT_MAP_PEAK + 2
DOUBLE_TALK_FEATURE_COUNT = _MAX_SRP_MAP + 1

# In steps of 0.376 dB.
_FLOOR_MARGIN = 16
_REVERBERATION_MARGIN = 12
_NULLED_DEPTH = 32  # beyond that of diffuse sound; a bin attenuated this much counts as nulled
_MAX_EXCESS = 48


@kernel
def accumulate_srp(covariance_q11: np.ndarray, voice: Record, srp_map: np.ndarray, features: np.ndarray) -> None:
    """Add one block's `covariance_q11` to the Q11 `srp_map`, and fill the last three of `features`."""
    flat_covariance = covariance_q11.reshape(-1)
    srp_q11 = allocate_scratch(SRP_DIRECTION_COUNT, np.int32)
    total = 0
    peak_index = 0
    for direction in range(SRP_DIRECTION_COUNT):
        beam_q14 = voice.beams[direction].reshape(-1)
        power_q25 = 0
        for index in range(COMPONENT_COUNT * BIN_COUNT):
            power_q25 += flat_covariance[index] * beam_q14[index]
        srp_q11[direction] = power_q25 >> 14
        total += srp_q11[direction]
        if srp_map[direction] > srp_map[peak_index]:
            peak_index = direction

    max_srp = 0
    max_srp_map = 0
    for direction in range(SRP_DIRECTION_COUNT):
        srp_q11[direction] -= total // SRP_DIRECTION_COUNT
        srp_map[direction] += srp_q11[direction] - (srp_map[direction] >> SRP_DECAY_SHIFT)
        max_srp = max(max_srp, srp_q11[direction])
        max_srp_map = max(max_srp_map, srp_map[direction])
    features[_SRP_AT_MAP_PEAK] = _compress_range(max(srp_q11[peak_index], 0) >> 6)
    features[_MAX_SRP] = _compress_range(max_srp >> 6)
    features[_MAX_SRP_MAP] = _compress_range(max_srp_map >> 8)


@kernel
def compute_band_features(
    mask_features: np.ndarray, mask_sums_q10: np.ndarray, fine_structure: np.ndarray, features: np.ndarray
) -> None:
    """Fill all but the last three of (DOUBLE_TALK_FEATURE_COUNT,) `features`."""
    excess = allocate_scratch(BIN_COUNT, np.int16)
    excess[:] = 0
    unnulled_excess = allocate_scratch(BIN_COUNT, np.int16)
    unnulled_excess[:] = 0
    for frame in range(FRAMES_PER_BLOCK):
        frame_features = mask_features[frame]
        for k in range(BIN_COUNT):
            over_floor = frame_features[OVER_FLOOR, k] - _FLOOR_MARGIN
            over_reverberation = frame_features[OVER_REVERBERATION, k] - _REVERBERATION_MARGIN
            null_margin = _NULLED_DEPTH + frame_features[DIFFUSE_DEPTH, k] - frame_features[FRAME_DEPTH, k]
            bin_excess = min(over_floor, over_reverberation, _MAX_EXCESS)
            excess[k] += max(0, bin_excess)
            unnulled_excess[k] += max(0, min(bin_excess, null_margin))

    for band in range(BAND_COUNT):
        band_excess = band_unnulled_excess = mask_sum = reverberation_depth = 0
        for k in range(BAND_EDGES[band], BAND_EDGES[band + 1]):
            band_excess += excess[k]
            band_unnulled_excess += unnulled_excess[k]
            mask_sum += mask_sums_q10[k]
            reverberation_depth += mask_features[0, REVERBERATION_DEPTH, k]
        bin_count = np.int64(BAND_EDGES[band + 1] - BAND_EDGES[band])
        features[_EXCESS * BAND_COUNT + band] = _compress_range(band_excess // bin_count)
        features[_UNNULLED_EXCESS * BAND_COUNT + band] = _compress_range(band_unnulled_excess // bin_count)
        features[_MASK * BAND_COUNT + band] = _compress_range(mask_sum // bin_count >> 2)
        features[_REVERBERATION_DEPTH * BAND_COUNT + band] = reverberation_depth // bin_count
        for column in range(FINE_STRUCTURE_FEATURE_COUNT):
            features[(_FINE_STRUCTURE + column) * BAND_COUNT + band] = fine_structure[band, column]


@kernel
def _compress_range(value: Any) -> int:
    """Map 0 to 0, and add about 16 for each doubling of `value`."""
    return saturate_int8((compute_log2_q8(value + 4) - (2 << 8)) >> 4)
