"""Mask features that tell whether a time-frequency bin's neighbours come from the same direction.

Normalized covariances are weighted by their SNR, to a Q9 trace of up to 1, and summed over 3 frames and 3 or 15 bins.
The 45 terms of the larger neighbourhood fit in int16.
"""

import numpy as np

from tragus._support.kernel import allocate_scratch, kernel
from tragus.dsp.covariance import COMPONENT_COUNT, COVARIANCE_SHAPE, LEFT, RIGHT, compute_covariance_similarity
from tragus.dsp.fixed_point import compute_log2_q8, floor_divide, saturate_int8
from tragus.framing import BIN_COUNT

# The frame's total weight; then, of each neighbourhood, its weight, its coherence and its similarity to the bin.
LOCAL_FEATURE_COUNT = 7

_FULL_WEIGHT_LEVEL = 32  # 12 dB
_PADDING = 8  # zero bins at each end

# Q9 weights of an incoherent prior, so that a few weak bins give a low coherence.
_NARROW_PRIOR = 256
_WIDE_PRIOR = 512

_ACTIVITY_PRIOR = 2**13
_ACTIVITY_OFFSET_Q5 = 528  # log2 = 16.5


@kernel
def weight_covariances(normalized_q14: np.ndarray, excess_levels: np.ndarray, weighted_q9: np.ndarray) -> None:
    """Scale each bin of `normalized_q14` by clip(`excess_levels` / 32, 0, 1) into `weighted_q9`.

    `excess_levels` is the level above the noise and reverberation estimate, in steps of 0.376 dB.
    """
    for component in range(COMPONENT_COUNT):
        for k in range(BIN_COUNT):
            weight_q5 = max(np.int16(0), min(excess_levels[k], np.int16(_FULL_WEIGHT_LEVEL)))
            weighted_q9[component, k] = np.int32(weight_q5 * normalized_q14[component, k]) >> 10


@kernel
def compute_local_coherence(
    normalized_q14: np.ndarray, previous: np.ndarray, current: np.ndarray, following: np.ndarray, features: np.ndarray
) -> None:
    """Fill one frame's (LOCAL_FEATURE_COUNT, BIN_COUNT) `features` from three frames' weighted covariances.

    `previous` is then overwritten with `current`, for the next frame.
    """
    frame_sums = allocate_scratch(BIN_COUNT + 2 * _PADDING, np.int16)
    frame_sums[:] = 0
    triples = allocate_scratch(BIN_COUNT + 2 * _PADDING - 2, np.int16)  # triples[k + 7] is centred on bin k
    narrow = allocate_scratch(COVARIANCE_SHAPE, np.int16)
    wide = allocate_scratch(COVARIANCE_SHAPE, np.int16)
    for component in range(COMPONENT_COUNT):
        for k in range(BIN_COUNT):
            frame_sums[_PADDING + k] = previous[component, k] + current[component, k] + following[component, k]
            previous[component, k] = current[component, k]
        for k in range(BIN_COUNT + 2 * _PADDING - 2):
            triples[k] = frame_sums[k] + frame_sums[k + 1] + frame_sums[k + 2]
        for k in range(BIN_COUNT):
            narrow[component, k] = triples[k + 7]
            wide[component, k] = triples[k + 1] + triples[k + 4] + triples[k + 7] + triples[k + 10] + triples[k + 13]

    total_weight = _ACTIVITY_PRIOR
    for k in range(BIN_COUNT):
        total_weight += narrow[LEFT, k] + narrow[RIGHT, k]
    features[0] = (compute_log2_q8(total_weight) >> 3) - _ACTIVITY_OFFSET_Q5
    _describe_neighbourhood(normalized_q14, narrow, _NARROW_PRIOR, features[1:4])
    _describe_neighbourhood(normalized_q14, wide, _WIDE_PRIOR, features[4:7])


@kernel
def _describe_neighbourhood(normalized_q14: np.ndarray, sums: np.ndarray, prior: int, features: np.ndarray) -> None:
    """Fill (3, BIN_COUNT) `features` from a neighbourhood's covariance `sums`, which are normalized in place."""
    inverses_q24 = allocate_scratch(BIN_COUNT, np.int32)
    for k in range(BIN_COUNT):
        inverses_q24[k] = floor_divide(2**24, sums[LEFT, k] + sums[RIGHT, k] + prior)
        prior_fraction_q8 = np.int32(prior * inverses_q24[k]) >> 16
        features[0, k] = saturate_int8(np.int32(128 - prior_fraction_q8))
    for component in range(COMPONENT_COUNT):
        component_prior = prior >> 1 if component <= RIGHT else 0  # the prior is a multiple of the identity
        for k in range(BIN_COUNT):
            sums[component, k] = np.int32((sums[component, k] + component_prior) * inverses_q24[k]) >> 10
    compute_covariance_similarity(sums, sums, features[1])
    compute_covariance_similarity(normalized_q14, sums, features[2])
