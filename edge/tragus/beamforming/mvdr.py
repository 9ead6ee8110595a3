"""The MVDR beamformer, and the estimates of the noise covariance and the target's RTF that it rests on.

With the Cholesky factor L of the noise covariance, a relative transfer function (RTF) h and the microphones' spectra y,
let g = inv(L) h and u = inv(L) y. The beam is z = g^H u / |g|^2, and its expected noise power is 1 / |g|^2. The rest
of u has no target in it, so its power tells how loud the interference is in this very frame.
"""

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.beamforming.spectra import (
    BIN_COUNT,
    HALF,
    MIN_POWER,
    ONE,
    SPECTRUM_SHAPE,
    ZERO,
    add_cross_spectrum,
    add_power,
    average_cross_spectrum,
    compute_power,
    copy_spectrum,
    flush_denormal,
    scale_spectrum,
    subtract_product,
)
from tragus.beamforming.transform import INPUT_STATE
from tragus.framing import MAX_MICROPHONE_COUNT

HISTORY_FRAME_COUNT = 8

# Tuned on validation scenes.
_DIAGONAL_LOADING = 0.003  # of the mean noise power; it bounds the sensitivity to errors of gain and position
_NOISE_RATE = np.float32(0.01)  # per frame of pure noise, so the time constant is 3.2 s
_INITIAL_NOISE_WEIGHT = np.float32(0.02)
_RTF_PRIOR_WEIGHT = np.float32(20)  # the nominal steering vector counts as this many clear frames
_RTF_RATE = np.float32(0.02)
_SPEECH_RATE = np.float32(0.04)
_MAX_RTF_SNR = np.float32(1e4)  # beyond it, a frame is no more reliable

_MIN_SNR = np.float32(0.01)

MICROPHONE_STATE = np.dtype(
    [
        ("input", INPUT_STATE),
        ("frames", np.float32, (HISTORY_FRAME_COUNT, *SPECTRUM_SHAPE)),  # a ring buffer
        ("steering", np.float32, SPECTRUM_SHAPE),
        ("rtf_sum", np.float32, SPECTRUM_SHAPE),  # the weighted sum of y / z
        ("whitened_rtf", np.float32, SPECTRUM_SHAPE),
        # This microphone's row of each lower triangle. The factor's diagonal holds the reciprocals.
        ("noise_covariance", np.float32, (MAX_MICROPHONE_COUNT, *SPECTRUM_SHAPE)),
        ("cholesky_factor", np.float32, (MAX_MICROPHONE_COUNT, *SPECTRUM_SHAPE)),
        ("relative_power", np.float32),  # the long-term power over the microphones' mean
        ("gain", np.float32),  # the estimated sensitivity; 0 leaves the microphone out
    ]
)

BEAM_STATE = np.dtype(
    [
        ("noise_weight", np.float32, BIN_COUNT),  # of the frames in the noise covariance; it approaches 1
        ("rtf_weight", np.float32, BIN_COUNT),
        ("speech_power", np.float32, BIN_COUNT),  # the mean input power while the target talks
        ("noise_precision", np.float32, BIN_COUNT),  # |g|^2
        ("power", np.float32, BIN_COUNT),  # of the beam, in the current frame
        ("input_power", np.float32, BIN_COUNT),  # the mean over the microphones
        ("snr", np.float32, BIN_COUNT),  # the beam's power over its expected noise power
        ("residual", np.float32, BIN_COUNT),  # the power outside the beam over its expected value
        ("working_count", np.int64),  # of the microphones
    ]
)


@kernel
def initialize_noise_covariance(microphones: np.ndarray, slot: int, state: Record) -> None:
    """Start from uncorrelated noise, with the power of the frames in `slot` and little weight."""
    state.noise_weight[:] = _INITIAL_NOISE_WEIGHT
    state.speech_power[:] = ZERO
    for row in range(len(microphones)):
        microphone = microphones[row]
        for column in range(row + 1):
            microphone.noise_covariance[column][:] = ZERO
        add_power(microphone.frames[slot], microphone.noise_covariance[row][0])


@kernel
def reset_rtf(microphones: np.ndarray, state: Record) -> None:
    state.rtf_weight[:] = ZERO
    for row in range(len(microphones)):
        microphones[row].rtf_sum[:] = ZERO


@kernel
def factorize_noise_covariance(microphones: np.ndarray, steering_error: np.float32, state: Record) -> None:
    """Compute the Cholesky factor of the diagonally loaded noise covariance.

    `steering_error` is the fraction of the target's power that no RTF explains, which acts as uncorrelated noise.
    """
    loading = allocate_scratch(BIN_COUNT, np.float32)
    for k in range(BIN_COUNT):
        loading[k] = MIN_POWER + steering_error * state.speech_power[k]
    fraction = np.float32(_DIAGONAL_LOADING / state.working_count)
    for row in range(len(microphones)):
        noise_power = microphones[row].noise_covariance[row][0]
        for k in range(BIN_COUNT):
            loading[k] += fraction * noise_power[k]

    remainder = allocate_scratch(SPECTRUM_SHAPE, np.float32)
    for row in range(len(microphones)):
        factor = microphones[row].cholesky_factor
        for column in range(row + 1):
            upper_factor = microphones[column].cholesky_factor
            copy_spectrum(microphones[row].noise_covariance[column], remainder)
            for inner in range(column):
                add_cross_spectrum(factor[inner], upper_factor[inner], -ONE, remainder)
            if column < row:
                scale_spectrum(remainder, upper_factor[column][0], factor[column])
        reciprocal = factor[row][0]
        for k in range(BIN_COUNT):
            reciprocal[k] = ONE / np.sqrt(max(remainder[0, k] + loading[k], HALF * loading[k]))


@kernel
def whiten_rtf(microphones: np.ndarray, state: Record) -> None:
    """Blend the nominal steering vector with the measured RTF, and multiply the result by inv(L)."""
    whitened = allocate_scratch((len(microphones), 2, BIN_COUNT), np.float32)
    rtf = allocate_scratch(SPECTRUM_SHAPE, np.float32)
    state.noise_precision[:] = np.float32(1e-30)
    for row in range(len(microphones)):
        microphone = microphones[row]
        prior_weight = _RTF_PRIOR_WEIGHT * microphone.gain
        for part in range(2):
            for k in range(BIN_COUNT):
                total = prior_weight * microphone.steering[part, k] + microphone.rtf_sum[part, k]
                rtf[part, k] = total / (_RTF_PRIOR_WEIGHT + state.rtf_weight[k])
        _substitute_forward(microphone, row, rtf, whitened)
        copy_spectrum(whitened[row], microphone.whitened_rtf[:])
        add_power(whitened[row], state.noise_precision[:])


@kernel
def compute_beam(microphones: np.ndarray, slot: int, state: Record, beam: np.ndarray) -> None:
    """Fill the spectrum `beam`, and the powers and ratios in `state`, from the frames in `slot`."""
    whitened = allocate_scratch((len(microphones), 2, BIN_COUNT), np.float32)
    remainder = allocate_scratch(SPECTRUM_SHAPE, np.float32)
    projection = allocate_scratch(SPECTRUM_SHAPE, np.float32)
    whitened_power = allocate_scratch(BIN_COUNT, np.float32)
    input_power = allocate_scratch(BIN_COUNT, np.float32)
    projection[:] = ZERO
    whitened_power[:] = ZERO
    input_power[:] = MIN_POWER
    for row in range(len(microphones)):
        microphone = microphones[row]
        copy_spectrum(microphone.frames[slot], remainder)
        add_power(remainder, input_power)
        _substitute_forward(microphone, row, remainder, whitened)
        add_power(whitened[row], whitened_power)
        add_cross_spectrum(whitened[row], microphone.whitened_rtf[:], ONE, projection)

    for part in range(2):
        for k in range(BIN_COUNT):
            beam[part, k] = projection[part, k] / state.noise_precision[k]
    microphone_fraction = np.float32(1 / state.working_count)
    residual_fraction = np.float32(1 / max(state.working_count - 1, 1))
    for k in range(BIN_COUNT):
        power = compute_power(beam, k)
        snr = power * state.noise_precision[k]
        state.power[k] = power + MIN_POWER
        state.input_power[k] = input_power[k] * microphone_fraction
        state.snr[k] = snr + _MIN_SNR
        state.residual[k] = max(whitened_power[k] - snr, ZERO) * residual_fraction + _MIN_SNR


@kernel
def update_rtf(microphones: np.ndarray, slot: int, beam: np.ndarray, mask: np.ndarray, state: Record) -> None:
    """Regress the frames in `slot` on their `beam`, in the bins that clearly are the target's."""
    decays = allocate_scratch(BIN_COUNT, np.float32)
    factors = allocate_scratch(BIN_COUNT, np.float32)
    for k in range(BIN_COUNT):
        certainty = (mask[k] * mask[k]) * (mask[k] * mask[k])
        weight = certainty * np.sqrt(np.sqrt(min(state.snr[k], _MAX_RTF_SNR)))
        decays[k] = ONE - _RTF_RATE * certainty
        factors[k] = weight / state.power[k]
        state.rtf_weight[k] = state.rtf_weight[k] * decays[k] + weight
    for k in range(BIN_COUNT):
        state.speech_power[k] += _SPEECH_RATE * (state.input_power[k] - state.speech_power[k])
    regressor = allocate_scratch(SPECTRUM_SHAPE, np.float32)
    scale_spectrum(beam, factors, regressor)
    for row in range(len(microphones)):
        average_cross_spectrum(microphones[row].frames[slot], regressor, decays, microphones[row].rtf_sum[:])


@kernel
def discount_loud_bins(microphones: np.ndarray, slot: int, max_excess: np.float32, weights: np.ndarray) -> None:
    """Reduce `weights` where the frames in `slot` exceed the noise by more than the power ratio `max_excess`.

    Otherwise a target that the steering vector misses would be learned as noise, and then cancelled.
    """
    power = allocate_scratch(BIN_COUNT, np.float32)
    limit = allocate_scratch(BIN_COUNT, np.float32)
    power[:] = MIN_POWER
    limit[:] = MIN_POWER
    for row in range(len(microphones)):
        add_power(microphones[row].frames[slot], power)
        noise_power = microphones[row].noise_covariance[row][0]
        for k in range(BIN_COUNT):
            limit[k] += max_excess * noise_power[k]
    for k in range(BIN_COUNT):
        ratio = min(limit[k] / power[k], ONE)
        weights[k] = flush_denormal(weights[k] * ratio * ratio)


@kernel
def update_noise_covariance(
    microphones: np.ndarray, slot: int, weights: np.ndarray, retention: np.float32, state: Record
) -> None:
    """Average in the frames in `slot` with each bin's `weights`. `retention` under 1 discounts the earlier frames."""
    steps = allocate_scratch(BIN_COUNT, np.float32)
    decays = allocate_scratch(BIN_COUNT, np.float32)
    for k in range(BIN_COUNT):
        rate = _NOISE_RATE * weights[k]
        total_weight = max(state.noise_weight[k] * retention, _INITIAL_NOISE_WEIGHT) * (ONE - rate) + rate
        state.noise_weight[k] = total_weight
        steps[k] = rate / total_weight
        decays[k] = ONE - steps[k]
    weighted = allocate_scratch(SPECTRUM_SHAPE, np.float32)
    for row in range(len(microphones)):
        scale_spectrum(microphones[row].frames[slot], steps, weighted)
        for column in range(row + 1):
            covariance = microphones[row].noise_covariance[column]
            average_cross_spectrum(weighted, microphones[column].frames[slot], decays, covariance)


@kernel
def _substitute_forward(microphone: Record, row: int, remainder: np.ndarray, solution: np.ndarray) -> None:
    """Solve `row` of L `solution` = b, where `remainder` is that row of b and is overwritten."""
    for column in range(row):
        subtract_product(microphone.cholesky_factor[column], solution[column], remainder)
    scale_spectrum(remainder, microphone.cholesky_factor[row][0], solution[row])
