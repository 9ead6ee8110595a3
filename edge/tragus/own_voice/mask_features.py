"""The input features of the double-talk mask estimator, for each time-frequency bin.

The null's residual holds an external talker, but also the own voice's reverberation. That follows the own voice at a
level difference which depends on the room, so the difference is tracked. Bins above it belong to another source.
Every feature lies within -127..127, and levels are in steps of 0.376 dB.
"""

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.dsp.covariance import COMPONENT_COUNT, COVARIANCE_SHAPE, normalize_covariance
from tragus.dsp.fixed_point import compute_level, subtract_levels
from tragus.features.local_coherence import LOCAL_FEATURE_COUNT, weight_covariances
from tragus.features.mask_features import LEVEL_HISTORY, LOG_FREQUENCIES_Q4, fill_local_coherence, update_level_history
from tragus.framing import BIN_COUNT, FRAMES_PER_BLOCK
from tragus.own_voice.null import compute_residual

LOG_FREQUENCY = 0
LOG_APERTURE = 1
DIFFUSE_DEPTH = 2  # the null's attenuation of diffuse sound in this bin
BLOCK_DEPTH = 3  # of this whole block
FRAME_DEPTH = 4  # of this frame
REVERBERATION_DEPTH = 5  # how far the residual reverberation lies under diffuse sound as loud as the own voice
OVER_REVERBERATION = 6  # the residual's level over that reverberation
OVER_FLOOR = 7  # over its own noise floor
OVER_PEAK = 8  # over its own decaying peak
RISE = 9  # since the previous frame
NEXT_RISE = 10  # to the next frame
MIXTURE_OVER_PEAK = 11  # two of the same, before the null
MIXTURE_RISE = 12
LOCAL_COHERENCE = 13  # the first of tragus.features.local_coherence's features
MASK_FEATURE_COUNT = LOCAL_COHERENCE + LOCAL_FEATURE_COUNT

_BLOCK_TO_FRAME_LEVEL = 16  # a frame has a quarter of a block's power
_ONSET_ATTENUATION = 12  # a frame adds 4.5 dB less to its own reverberation than to the next frame's
_WEIGHT_MARGIN = 8  # a bin gets a weight from 3 dB over the floor and the reverberation, and 3 dB under the peak

_GROUP_SIZE = 8  # bins that share one reverberation estimate
_DEPTH_BITS = 6
_MIN_REVERBERATION_DEPTH = 12  # the initial value; too shallow for most rooms, so the first words give no false alarm
_MAX_EXTRA_DEPTH = 96
_MIN_ADAPTATION_SNR = 16  # the own voice must be 12 dB over a frame's floor for its reverberation to be measured
_FAST_FRAME_COUNT = 96  # the estimate adapts faster during the own voice's first 1.5 s
_FAST_STEP = 6

MASK_STATE = np.dtype(
    [
        ("normalized_q14", np.int16, (FRAMES_PER_BLOCK, *COVARIANCE_SHAPE)),
        ("features", np.int16, (FRAMES_PER_BLOCK, MASK_FEATURE_COUNT, BIN_COUNT)),
        ("mixture_levels", LEVEL_HISTORY),
        ("residual_levels", LEVEL_HISTORY),
        ("previous_weighted_q9", np.int16, COVARIANCE_SHAPE),
        ("extra_depths_q6", np.int16, BIN_COUNT // _GROUP_SIZE),  # beyond _MIN_REVERBERATION_DEPTH
        ("adapted_frame_count", np.int64),
    ]
)


@kernel
def compute_double_talk_mask_features(
    pair: Record, voice: Record, activity: Record, is_own_voice: bool, state: Record
) -> None:
    """Fill `normalized_q14` and `features` of the MASK_STATE `state`. `activity` is this block's ACTIVITY_STATE."""
    mixture_levels = allocate_scratch((FRAMES_PER_BLOCK, BIN_COUNT), np.int16)
    residual_levels = allocate_scratch((FRAMES_PER_BLOCK, BIN_COUNT), np.int16)
    residual = allocate_scratch(BIN_COUNT, np.int64)
    for frame in range(FRAMES_PER_BLOCK):
        normalize_covariance(pair.frame_covariances[frame], state.normalized_q14[frame], mixture_levels[frame])
        compute_residual(pair.frame_covariances[frame], voice.null[:], residual)
        for k in range(BIN_COUNT):
            residual_levels[frame, k] = compute_level(residual[k])
    floor_levels = allocate_scratch(BIN_COUNT, np.int16)
    for k in range(BIN_COUNT):
        floor_levels[k] = compute_level(activity.residual_noise.floor[k]) - _BLOCK_TO_FRAME_LEVEL

    reverberation_levels = allocate_scratch(BIN_COUNT, np.int16)
    excess_levels = allocate_scratch(BIN_COUNT, np.int16)
    weighted_q9 = allocate_scratch((FRAMES_PER_BLOCK, COMPONENT_COUNT, BIN_COUNT), np.int16)
    for frame in range(FRAMES_PER_BLOCK):
        features = state.features[frame]
        mixture = mixture_levels[frame]
        levels = residual_levels[frame]
        _fill_context_features(voice, activity, state, features)
        for k in range(BIN_COUNT):
            source_level = max(state.mixture_levels.peak[k], mixture[k] - _ONSET_ATTENUATION)
            reverberation_levels[k] = source_level - features[DIFFUSE_DEPTH, k] - features[REVERBERATION_DEPTH, k]
        subtract_levels(mixture, levels, features[FRAME_DEPTH])
        subtract_levels(levels, reverberation_levels, features[OVER_REVERBERATION])
        subtract_levels(levels, floor_levels, features[OVER_FLOOR])
        subtract_levels(residual_levels[min(frame + 1, FRAMES_PER_BLOCK - 1)], levels, features[NEXT_RISE])
        update_level_history(levels, state.residual_levels, features[OVER_PEAK], features[RISE])
        update_level_history(mixture, state.mixture_levels, features[MIXTURE_OVER_PEAK], features[MIXTURE_RISE])
        for k in range(BIN_COUNT):
            over_interference = min(features[OVER_FLOOR, k], features[OVER_REVERBERATION, k])
            excess_levels[k] = min(over_interference - _WEIGHT_MARGIN, features[OVER_PEAK, k] + _WEIGHT_MARGIN)
        weight_covariances(state.normalized_q14[frame], excess_levels, weighted_q9[frame])
        if is_own_voice:
            _adapt_reverberation_depth(features[OVER_REVERBERATION], activity.floor_levels[:], state)

    fill_local_coherence(weighted_q9, FRAMES_PER_BLOCK, state, LOCAL_COHERENCE)


@kernel
def _fill_context_features(voice: Record, activity: Record, state: Record, features: np.ndarray) -> None:
    """Fill those of one frame's `features` that do not depend on its own covariance."""
    for k in range(BIN_COUNT):
        extra_depth = state.extra_depths_q6[k // _GROUP_SIZE] >> _DEPTH_BITS
        features[LOG_FREQUENCY, k] = LOG_FREQUENCIES_Q4[k]
        features[LOG_APERTURE, k] = voice.log_aperture
        features[DIFFUSE_DEPTH, k] = voice.diffuse_depth[k]
        features[BLOCK_DEPTH, k] = activity.null_depths[k]
        features[REVERBERATION_DEPTH, k] = _MIN_REVERBERATION_DEPTH + extra_depth


@kernel
def _adapt_reverberation_depth(over_reverberation: np.ndarray, floor_levels: np.ndarray, state: Record) -> None:
    """Track the residual's 33rd percentile, which an external talker, who fills few bins, hardly moves."""
    step_size = _FAST_STEP if state.adapted_frame_count < _FAST_FRAME_COUNT else 1
    state.adapted_frame_count += 1
    for group in range(BIN_COUNT // _GROUP_SIZE):
        steps = 0
        for k in range(group * _GROUP_SIZE, (group + 1) * _GROUP_SIZE):
            step = 2 if over_reverberation[k] < 0 else -1
            steps += step if state.mixture_levels.peak[k] > floor_levels[k] + _MIN_ADAPTATION_SNR else 0
        depth_q6 = state.extra_depths_q6[group] + step_size * steps
        state.extra_depths_q6[group] = max(0, min(depth_q6, _MAX_EXTRA_DEPTH << _DEPTH_BITS))
