"""The features of own-voice activity. They are computed at every block, so they are few.

The own voice is in the near field, so nearly all of it is direct sound, and the null attenuates it far more than
diffuse sound. A distant talker in the same direction has reverberation, which fills the null after each onset.
No feature depends on the gain. Levels are in steps of 0.376 dB.
"""

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.dsp.fixed_point import compute_level, saturate_int8
from tragus.dsp.noise import make_floor_dtype, track_noise_floor
from tragus.framing import BIN_COUNT
from tragus.own_voice.null import compute_residual

BAND_EDGES = np.array([3, 10, 18, 30, 48, 76, 120, 180, 244], np.uint32)  # bins, from 94 Hz to 7.6 kHz
BAND_COUNT = len(BAND_EDGES) - 1

# Features of each band. A bin's activity grows with its SNR, and weights it in the last two.
_SNR = 0
_RESIDUAL_SNR = 1  # of the null's output
_ACTIVITY = 2
_NULL_DEPTH = 3  # the null's attenuation beyond that of diffuse sound
_RISE = 4  # since the previous block
_BAND_FEATURE_COUNT = 5

# Two more describe the device.
_LOG_APERTURE = _BAND_FEATURE_COUNT * BAND_COUNT
_ENROLLED_DEPTH = _LOG_APERTURE + 1
ACTIVITY_FEATURE_COUNT = _ENROLLED_DEPTH + 1

_MIN_ACTIVE_SNR = 16  # 6 dB
_MAX_ACTIVITY = 32  # 12 dB more
_MAX_DEPTH = 56  # 21 dB

ACTIVITY_STATE = np.dtype(
    [
        ("residual", np.int64, BIN_COUNT),
        ("residual_noise", make_floor_dtype(BIN_COUNT)),
        ("levels", np.int16, BIN_COUNT),
        ("floor_levels", np.int16, BIN_COUNT),
        ("null_depths", np.int16, BIN_COUNT),  # the null's attenuation of the whole block
    ]
)


@kernel
def compute_activity_features(pair: Record, voice: Record, state: Record, features: np.ndarray) -> None:
    """Fill (ACTIVITY_FEATURE_COUNT,) `features` from the `pair` spectrum, and update the ACTIVITY_STATE `state`."""
    compute_residual(pair.mixture_covariance[:], voice.null[:], state.residual[:])
    track_noise_floor(state.residual[:], pair.block_index, state.residual_noise)
    rises = allocate_scratch(BIN_COUNT, np.int16)
    for k in range(BIN_COUNT):
        level = compute_level(pair.power[k])
        rises[k] = saturate_int8(level - state.levels[k])
        state.levels[k] = level
        state.null_depths[k] = saturate_int8(level - compute_level(state.residual[k]))
        state.floor_levels[k] = compute_level(pair.noise.floor[k])

    for band in range(BAND_COUNT):
        power = floor = residual = residual_floor = 0
        activity = depth = rise = 0
        for k in range(BAND_EDGES[band], BAND_EDGES[band + 1]):
            power += pair.power[k]
            floor += pair.noise.floor[k]
            residual += state.residual[k]
            residual_floor += state.residual_noise.floor[k]
            bin_activity = max(0, min(state.levels[k] - state.floor_levels[k] - _MIN_ACTIVE_SNR, _MAX_ACTIVITY))
            activity += bin_activity
            depth += bin_activity * max(-_MAX_DEPTH, min(state.null_depths[k] - voice.diffuse_depth[k], _MAX_DEPTH))
            rise += bin_activity * rises[k]

        bin_count = np.int64(BAND_EDGES[band + 1] - BAND_EDGES[band])
        weight = activity + 2 * bin_count  # shrinks the means toward 0 when few bins are active
        residual_snr = compute_level(residual) - compute_level(residual_floor)
        features[_SNR * BAND_COUNT + band] = saturate_int8(compute_level(power) - compute_level(floor)) >> 1
        features[_RESIDUAL_SNR * BAND_COUNT + band] = saturate_int8(residual_snr) >> 1
        features[_ACTIVITY * BAND_COUNT + band] = 2 * activity // bin_count
        features[_NULL_DEPTH * BAND_COUNT + band] = 2 * depth // weight
        features[_RISE * BAND_COUNT + band] = rise // weight
    features[_LOG_APERTURE] = voice.log_aperture
    features[_ENROLLED_DEPTH] = voice.enrolled_depth
