"""The mask estimator: a one-hidden-layer MLP that gives the target's share of each time-frequency bin of the beam.

Every feature is a ratio of powers or comes from the tracker, so neither the level nor the geometry matters.
tools/steered_audio/train_mask.py makes the weights.
"""

from pathlib import Path

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.beamforming.spectra import BIN_COUNT, HALF, ONE, ZERO, flush_denormal

WEIGHTS_PATH = Path(__file__).with_name("mask_weights.npy")

# The features. Each of the first five has the beam's SNR at its index, and the residual at the next.
_CURRENT = 0
_PAST = 2
_ADJACENT_BINS = 4
_BAND = 6
_SPEECH_RANGE = 8
_PREVIOUS_MASK = 10
_ONSET = 11  # the power over its recent mean, which is low in reverberation
_BEAM_GAIN = 12
_FLOOR_EXCESS = 13
_RECENT_ACTIVITY = 14
_LASTING_ACTIVITY = 15
_FREQUENCY = 16
_RESIDUAL_VARIANCE = 17  # the reciprocal of the residual's degrees of freedom
FEATURE_COUNT = 18
HIDDEN_UNIT_COUNT = 24

_BAND_BIN_COUNT = 32  # 500 Hz
_SPEECH_BAND_COUNT = 6
_PAST_RATE = np.float32(0.4)  # all per frame
_ONSET_RATE = np.float32(0.2)
_FLOOR_RISE = np.float32(1.04)
_RECENT_ACTIVITY_RATE = np.float32(0.5)
_LASTING_ACTIVITY_RATE = np.float32(0.06)
_SETTLING_FRAME_COUNT = 4  # the first frames overlap the silence before the stream, and are no noise floor

# The padding keeps the features of one bin in different sets of the CPU's cache.
FEATURES_SHAPE = (FEATURE_COUNT, BIN_COUNT + 16)

MASK_WEIGHTS = np.dtype(
    [
        ("hidden_weights", "<f4", (HIDDEN_UNIT_COUNT, FEATURE_COUNT)),
        ("hidden_biases", "<f4", HIDDEN_UNIT_COUNT),
        ("output_weights", "<f4", HIDDEN_UNIT_COUNT),
        ("output_bias", "<f4"),
    ]
)

MASK_STATE = np.dtype(
    [
        ("mask", np.float32, BIN_COUNT),
        ("past_log_ratios", np.float32, (2, BIN_COUNT)),
        ("mean_power", np.float32, BIN_COUNT),
        ("smoothed_power", np.float32, BIN_COUNT),
        ("floor_power", np.float32, BIN_COUNT),
        ("recent_activity", np.float32),
        ("lasting_activity", np.float32),
    ]
)


@kernel
def compute_features(beam: Record, is_active: bool, frame_index: int, state: Record, features: np.ndarray) -> None:
    """Fill one frame's `features` from a BEAM_STATE. `is_active` says that the tracker reports the target."""
    _compute_ratio_features(beam.snr[:], state.past_log_ratios[0], features)
    _compute_ratio_features(beam.residual[:], state.past_log_ratios[1], features[1:])

    is_settling = frame_index < _SETTLING_FRAME_COUNT
    for k in range(BIN_COUNT):
        state.mean_power[k] += _ONSET_RATE * (beam.power[k] - state.mean_power[k])
        features[_ONSET, k] = _compute_log(beam.power[k] / state.mean_power[k])
    for k in range(BIN_COUNT):
        smoothed = HALF * (state.smoothed_power[k] + beam.power[k])
        floor = smoothed if is_settling else min(smoothed, _FLOOR_RISE * state.floor_power[k])
        state.smoothed_power[k] = smoothed
        state.floor_power[k] = floor
        features[_FLOOR_EXCESS, k] = _compute_log(beam.power[k] / floor)
    for k in range(BIN_COUNT):
        features[_BEAM_GAIN, k] = _compute_log(beam.power[k] / beam.input_power[k])
        features[_FREQUENCY, k] = _compute_log(np.float32(np.int32(k + 1)) * np.float32(1 / 64))
    for k in range(BIN_COUNT):
        features[_PREVIOUS_MASK, k] = state.mask[k]

    activity = ONE if is_active else ZERO
    state.recent_activity += _RECENT_ACTIVITY_RATE * flush_denormal(activity - state.recent_activity)
    state.lasting_activity += _LASTING_ACTIVITY_RATE * flush_denormal(activity - state.lasting_activity)
    features[_RECENT_ACTIVITY] = state.recent_activity
    features[_LASTING_ACTIVITY] = state.lasting_activity
    features[_RESIDUAL_VARIANCE] = np.float32(1 / max(beam.working_count - 1, 1))


@kernel
def estimate_mask(features: np.ndarray, weights: Record, mask: np.ndarray) -> None:
    """Fill `mask` with values from 0 to 1."""
    logits = allocate_scratch(BIN_COUNT, np.float32)
    logits[:] = weights.output_bias
    for unit in range(HIDDEN_UNIT_COUNT):
        hidden_weights = weights.hidden_weights[unit]
        bias = weights.hidden_biases[unit]
        output_weight = weights.output_weights[unit]
        for k in range(BIN_COUNT):
            preactivation = bias
            for feature in range(FEATURE_COUNT):
                preactivation += hidden_weights[feature] * features[feature, k]
            logits[k] += output_weight * max(preactivation, ZERO)
    for k in range(BIN_COUNT):
        mask[k] = HALF + HALF * logits[k] / np.sqrt(ONE + logits[k] * logits[k])  # unlike exp, this vectorizes


@kernel
def _compute_ratio_features(ratios: np.ndarray, past: np.ndarray, features: np.ndarray) -> None:
    """Fill the logarithm of `ratios`, and its means over the past and over three ranges of frequency."""
    current = features[_CURRENT]
    for k in range(BIN_COUNT):
        current[k] = _compute_log(ratios[k])
    for k in range(BIN_COUNT):
        features[_PAST, k] = past[k]
        past[k] += _PAST_RATE * (current[k] - past[k])
    adjacent = features[_ADJACENT_BINS]
    adjacent[0] = current[1]
    adjacent[BIN_COUNT - 1] = current[BIN_COUNT - 2]
    for k in range(BIN_COUNT - 2):
        adjacent[k + 1] = _compute_log(HALF * (ratios[k] + ratios[k + 2]))

    speech_total = ZERO
    for band in range(BIN_COUNT // _BAND_BIN_COUNT):
        total = ZERO
        for offset in range(_BAND_BIN_COUNT):
            total += current[band * _BAND_BIN_COUNT + offset]
        mean = total / np.float32(_BAND_BIN_COUNT)
        for offset in range(_BAND_BIN_COUNT):
            features[_BAND, band * _BAND_BIN_COUNT + offset] = mean
        speech_total += mean if band < _SPEECH_BAND_COUNT else ZERO
    features[_SPEECH_RANGE] = speech_total / np.float32(_SPEECH_BAND_COUNT)


@kernel
def _compute_log(value: np.float32) -> np.float32:
    """Return the base-256 logarithm of a positive `value` within 0.011, from its exponent and mantissa bits."""
    return np.float32(np.float32(value).view(np.int32)) * np.float32(2**-26) - np.float32(127 / 8)
