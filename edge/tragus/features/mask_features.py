"""The mask estimator's input features for each time-frequency bin.

They describe a bin's level and its agreement with its neighbours, never its direction, so one estimator serves any
geometry. Every feature lies within -127..127, and levels are in steps of 0.376 dB.
"""

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.dsp.covariance import COMPONENT_COUNT, COVARIANCE_SHAPE, compute_covariance_similarity, normalize_covariance
from tragus.dsp.fixed_point import compute_level, subtract_levels
from tragus.features.local_coherence import compute_local_coherence, weight_covariances
from tragus.features.settings import MASK_FEATURE_COUNT
from tragus.framing import BIN_COUNT, FRAMES_PER_BLOCK

LOG_FREQUENCY = 0
OVER_FLOOR = 1  # the bin's level over the noise floor
OVER_NOISE = 2  # over the noise covariance's level
OVER_PEAK = 3  # over the bin's decaying peak, which models reverberation
RISE = 4  # since the previous frame
NEXT_RISE = 5  # to the next frame
NOISE_SIMILARITY = 6
LOCAL_COHERENCE = 7  # the first of tragus.features.local_coherence's features

LOG_FREQUENCIES_Q4 = np.round(16 * np.log2(np.arange(BIN_COUNT) + 2) - 88).astype(np.int16)  # octaves from 1.35 kHz
_PEAK_DECAY = 4  # 1.5 dB per frame

# A bin gets a weight from this many steps under the floor and under the peak.
_FLOOR_MARGIN = 2
_PEAK_MARGIN = 3

LEVEL_HISTORY = np.dtype([("previous", np.int16, BIN_COUNT), ("peak", np.int16, BIN_COUNT)])

MASK_FEATURE_STATE = np.dtype(
    [
        ("normalized_q14", np.int16, (FRAMES_PER_BLOCK, *COVARIANCE_SHAPE)),
        ("features", np.int16, (FRAMES_PER_BLOCK, MASK_FEATURE_COUNT, BIN_COUNT)),
        ("levels", LEVEL_HISTORY),
        ("previous_weighted_q9", np.int16, COVARIANCE_SHAPE),
    ]
)


@kernel
def compute_mask_features(pair: Record, state: Record) -> None:
    """Fill `normalized_q14` and `features` of a MASK_FEATURE_STATE record for each frame of `pair`."""
    frame_count = pair.frame_count
    levels = allocate_scratch((FRAMES_PER_BLOCK, BIN_COUNT), np.int16)
    for frame in range(frame_count):
        normalize_covariance(pair.frame_covariances[frame], state.normalized_q14[frame], levels[frame])

    noise_q14 = allocate_scratch(COVARIANCE_SHAPE, np.int16)
    noise_levels = allocate_scratch(BIN_COUNT, np.int16)
    normalize_covariance(pair.noise_covariance[:], noise_q14, noise_levels)
    floor_levels = allocate_scratch(BIN_COUNT, np.int16)
    for k in range(BIN_COUNT):
        floor_levels[k] = compute_level(pair.noise.floor[k])

    weighted_q9 = allocate_scratch((FRAMES_PER_BLOCK, COMPONENT_COUNT, BIN_COUNT), np.int16)
    excess_levels = allocate_scratch(BIN_COUNT, np.int16)
    for frame in range(frame_count):
        features = state.features[frame]
        subtract_levels(levels[frame], floor_levels, features[OVER_FLOOR])
        subtract_levels(levels[frame], noise_levels, features[OVER_NOISE])
        subtract_levels(levels[min(frame + 1, frame_count - 1)], levels[frame], features[NEXT_RISE])
        update_level_history(levels[frame], state.levels, features[OVER_PEAK], features[RISE])
        compute_covariance_similarity(state.normalized_q14[frame], noise_q14, features[NOISE_SIMILARITY])
        for k in range(BIN_COUNT):
            features[LOG_FREQUENCY, k] = LOG_FREQUENCIES_Q4[k]
        for k in range(BIN_COUNT):
            excess_levels[k] = min(features[OVER_FLOOR, k] + _FLOOR_MARGIN, features[OVER_PEAK, k] + _PEAK_MARGIN)
        weight_covariances(state.normalized_q14[frame], excess_levels, weighted_q9[frame])

    fill_local_coherence(weighted_q9, frame_count, state, LOCAL_COHERENCE)


@kernel
def fill_local_coherence(weighted_q9: np.ndarray, frame_count: int, state: Record, first_feature: int) -> None:
    """Write each frame's local coherence into `state.features`, from the index `first_feature` on."""
    for frame in range(frame_count):
        following = weighted_q9[min(frame + 1, frame_count - 1)]
        local_features = state.features[frame][first_feature:]
        previous = state.previous_weighted_q9[:]
        compute_local_coherence(state.normalized_q14[frame], previous, weighted_q9[frame], following, local_features)


@kernel
def update_level_history(levels: np.ndarray, history: Record, over_peak: np.ndarray, rise: np.ndarray) -> None:
    """Compare one frame's `levels` with a LEVEL_HISTORY record, and then add them to it."""
    subtract_levels(levels, history.peak[:], over_peak)
    subtract_levels(levels, history.previous[:], rise)
    for k in range(BIN_COUNT):
        history.previous[k] = levels[k]
        history.peak[k] = max(levels[k], np.int16(history.peak[k] - _PEAK_DECAY))
