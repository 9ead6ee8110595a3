"""The compiled path from one block of the microphones' samples to one block of steered audio."""

import numpy as np

from tragus._support.kernel import ArraySpec, Dimension, Record, allocate_scratch, entry_point, kernel
from tragus.beamforming.bypass import BYPASS_STATE, apply_bypass, select_channel
from tragus.beamforming.mask import FEATURES_SHAPE, MASK_STATE, MASK_WEIGHTS, compute_features, estimate_mask
from tragus.beamforming.mvdr import (
    BEAM_STATE,
    HISTORY_FRAME_COUNT,
    MICROPHONE_STATE,
    compute_beam,
    discount_loud_bins,
    factorize_noise_covariance,
    initialize_noise_covariance,
    reset_rtf,
    update_noise_covariance,
    update_rtf,
    whiten_rtf,
)
from tragus.beamforming.spectra import (
    BIN_COUNT,
    FRAMES_PER_BLOCK,
    HALF,
    HOP_SIZE,
    MIN_POWER,
    ONE,
    SPECTRUM_SHAPE,
    ZERO,
    compute_power,
    flush_denormal,
    scale_spectrum,
)
from tragus.beamforming.steering import LAYOUT, compute_steering
from tragus.beamforming.transform import TRANSFORM_TABLES, analyze_frame, push_samples, synthesize_frame
from tragus.framing import BLOCK_SIZE, MAX_MICROPHONE_COUNT

# What a block holds, as far as the tracker and the diagnostics know.
NO_TALKER = 0
TARGET = 1
OWN_VOICE = 2  # and no other talker
UNUSABLE = 3  # muted or faulty: nothing is learned from it

_NOISE_DELAY_FRAME_COUNT = 6  # the VAD's latency: a frame counts as noise only once no onset has followed it
_RTF_RESET_COSINE = 0.985  # 10 degrees from where the RTF was measured
_GAIN_RATE = 0.01  # per block
_GAIN_RATE_IN_SPEECH = 0.06
_MAX_DROPOUT_RATIO = 0.05  # of a microphone's share of the power to its usual share
_MAX_POWER_GAIN = np.float32(2)  # in any bin, over the mean of the microphones; the near side of a head can reach it
_SPEECH_BINS = (20, 220)  # 310 to 3,400 Hz

STATE = np.dtype(
    [
        ("beam", BEAM_STATE),
        ("mask", MASK_STATE),
        ("bypass", BYPASS_STATE),
        ("beams", np.float32, (FRAMES_PER_BLOCK, *SPECTRUM_SHAPE)),  # before the post-filter
        ("features", np.float32, (FRAMES_PER_BLOCK, *FEATURES_SHAPE)),
        ("noise_shares", np.float32, (HISTORY_FRAME_COUNT, BIN_COUNT)),  # of the frames in the ring buffers
        ("contents", np.int64, HISTORY_FRAME_COUNT),
        ("overlap", np.float32, HOP_SIZE),
        ("rtf_direction", np.float64, 3),
        ("steering_direction", np.float64, 3),
        ("frame_index", np.int64),  # since the estimates were reset
        ("has_history", np.int64),
        ("failed_mask", np.int64),  # bit n is set if channel n is left out
        ("reference_index", np.int64),  # of the microphone whose phase the beam has
    ]
)

_CHANNELS = Dimension("channels", 2, MAX_MICROPHONE_COUNT)


@entry_point(
    samples=ArraySpec(np.int32, BLOCK_SIZE, _CHANNELS),
    microphones=ArraySpec(MICROPHONE_STATE, _CHANNELS),
    states=ArraySpec(STATE, 1),
    layouts=ArraySpec(LAYOUT, 1),
    all_tables=ArraySpec(TRANSFORM_TABLES, 1),
    mask_weights=ArraySpec(MASK_WEIGHTS, 1),
    audio=ArraySpec(np.int16, BLOCK_SIZE),
)
def steer_block(
    samples: np.ndarray,
    microphones: np.ndarray,
    states: np.ndarray,
    layouts: np.ndarray,
    all_tables: np.ndarray,
    mask_weights: np.ndarray,
    audio: np.ndarray,
    x: float,
    y: float,
    z: float,
    content: int,
    is_bypassed: bool,
    min_gain: float,
    noise_retention: float,
    steering_error: float,
    max_noise_excess: float,
) -> tuple[float, bool]:
    """Fill `audio` from Q31 `samples`, steered at the unit vector (`x`, `y`, `z`) in the microphones' frame.

    The beamformer adapts even if `is_bypassed`. `min_gain` is the post-filter's floor.
    `noise_retention` is the factor on the weight of the earlier noise, per frame. `steering_error` and
    `max_noise_excess` are as for `factorize_noise_covariance` and `discount_loud_bins`.
    Return the post-filter's power gain in the speech band, and whether a microphone's level has collapsed.
    """
    state = states[0]
    tables = all_tables[0]
    first_slot = state.frame_index % HISTORY_FRAME_COUNT
    _analyze_block(samples, microphones, state, tables, first_slot)
    if state.frame_index == 0:
        initialize_noise_covariance(microphones, first_slot + 1, state.beam)
        state.steering_direction[:] = 0
        state.rtf_direction[:] = 0
    powers = allocate_scratch(len(microphones), np.float32)
    for index in range(len(microphones)):
        powers[index] = _measure_power(microphones[index].frames[first_slot + 1])
    has_dropout = state.frame_index > 0 and _has_dropout(microphones, powers, state, layouts[0].gain_tolerance)
    if content in (NO_TALKER, TARGET):
        _update_gains(microphones, powers, state, layouts[0].gain_tolerance, content == TARGET)
    _update_steering(microphones, state, layouts[0], (x, y, z))
    factorize_noise_covariance(microphones, np.float32(steering_error), state.beam)
    whiten_rtf(microphones, state.beam)

    mask = state.mask.mask[:]
    output = allocate_scratch(SPECTRUM_SHAPE, np.float32)
    beam_power = 0.0
    output_power = 0.0
    for frame in range(FRAMES_PER_BLOCK):
        slot = first_slot + frame
        beam = state.beams[frame]
        compute_beam(microphones, slot, state.beam, beam)
        compute_features(state.beam, content == TARGET, state.frame_index, state.mask, state.features[frame])
        estimate_mask(state.features[frame], mask_weights[0], mask)
        if content == OWN_VOICE:
            mask[:] = ZERO
        elif content == TARGET:
            update_rtf(microphones, slot, beam, mask, state.beam)
        _update_noise(microphones, state, slot, content, np.float32(noise_retention), np.float32(max_noise_excess))
        _apply_post_filter(state.beam, beam, mask, np.float32(min_gain), output)
        beam_power += float(_measure_power(beam))
        output_power += float(_measure_power(output))
        synthesize_frame(output, tables, state.overlap[:], audio[frame * HOP_SIZE :])
        state.frame_index += 1
    apply_bypass(samples, select_channel(powers, state.failed_mask), is_bypassed, state.bypass, audio)
    return output_power / beam_power, has_dropout


@kernel
def _analyze_block(
    samples: np.ndarray, microphones: np.ndarray, state: Record, tables: Record, first_slot: int
) -> None:
    """Fill the block's slots of each ring buffer, with zeros for a failed microphone."""
    for index in range(len(microphones)):
        microphone = microphones[index]
        push_samples(samples[:, index], microphone.input, not state.has_history)
        for frame in range(FRAMES_PER_BLOCK):
            spectrum = microphone.frames[first_slot + frame]
            if state.failed_mask >> index & 1:
                spectrum[:] = ZERO
            else:
                analyze_frame(microphone.input.history[frame * HOP_SIZE :], tables, spectrum)
    state.has_history = 1


@kernel
def _measure_power(spectrum: np.ndarray) -> np.float32:
    power = MIN_POWER
    for k in range(_SPEECH_BINS[0], _SPEECH_BINS[1]):
        power += compute_power(spectrum, k)
    return power


@kernel
def _has_dropout(microphones: np.ndarray, powers: np.ndarray, state: Record, tolerance: float) -> bool:
    """Return whether a microphone is far weaker than it was, which invalidates the weights at once."""
    limit = _MAX_DROPOUT_RATIO / tolerance**2 * powers.sum() / state.beam.working_count
    has_dropout = False
    for index in range(len(microphones)):
        has_dropout |= powers[index] < limit * microphones[index].relative_power and not state.failed_mask >> index & 1
    return has_dropout


@kernel
def _update_gains(
    microphones: np.ndarray, powers: np.ndarray, state: Record, tolerance: float, is_active: bool
) -> None:
    """Estimate each microphone's sensitivity. MVDR would take a weak one for the least noisy, and rely on it."""
    mean_power = powers.sum() / state.beam.working_count
    rate = max(
        _GAIN_RATE_IN_SPEECH if is_active else _GAIN_RATE, FRAMES_PER_BLOCK / (state.frame_index + FRAMES_PER_BLOCK)
    )
    for index in range(len(microphones)):
        microphone = microphones[index]
        microphone.relative_power += rate * (powers[index] / mean_power - microphone.relative_power)
        amplitude = np.sqrt(microphone.relative_power)
        gain = min(max(1.0, amplitude / tolerance), amplitude * tolerance)
        microphone.gain = 0.0 if state.failed_mask >> index & 1 else flush_denormal(np.float32(gain))


@kernel
def _update_steering(
    microphones: np.ndarray, state: Record, layout: Record, direction: tuple[float, float, float]
) -> None:
    has_changed = False
    cosine = 0.0
    for axis in range(3):
        has_changed |= direction[axis] != state.steering_direction[axis]
        cosine += direction[axis] * state.rtf_direction[axis]
        state.steering_direction[axis] = direction[axis]
    if has_changed:
        reference_index = state.reference_index % len(microphones)
        for index in range(len(microphones)):
            compute_steering(layout, direction, index, reference_index, microphones[index].steering[:])
    if cosine < _RTF_RESET_COSINE:
        reset_rtf(microphones, state.beam)
        for axis in range(3):
            state.rtf_direction[axis] = direction[axis]


@kernel
def _update_noise(
    microphones: np.ndarray, state: Record, slot: int, content: int, retention: np.float32, max_excess: np.float32
) -> None:
    """Store the noise's share of the frame in `slot`, and add an earlier frame to the noise covariance."""
    state.contents[slot] = content
    shares = state.noise_shares[slot]
    mask = state.mask.mask
    for k in range(BIN_COUNT):
        shares[k] = (ONE - mask[k]) * (ONE - mask[k])

    if content != OWN_VOICE and state.frame_index >= _NOISE_DELAY_FRAME_COUNT:
        slot = (slot - _NOISE_DELAY_FRAME_COUNT) % HISTORY_FRAME_COUNT
    if content == UNUSABLE or state.contents[slot] == UNUSABLE:
        return
    # Without a talker every bin counts somewhat, or a new noise that the mask takes for speech would never be learned.
    has_target = content == TARGET or state.contents[slot] == TARGET
    min_weight = ZERO if has_target else HALF
    shares = state.noise_shares[slot]
    weights = allocate_scratch(BIN_COUNT, np.float32)
    for k in range(BIN_COUNT):
        weights[k] = min_weight + (ONE - min_weight) * shares[k]
    if has_target:
        discount_loud_bins(microphones, slot, max_excess, weights)
    update_noise_covariance(microphones, slot, weights, retention, state.beam)


@kernel
def _apply_post_filter(
    state: Record, beam: np.ndarray, mask: np.ndarray, min_gain: np.float32, output: np.ndarray
) -> None:
    """Apply `mask`, and limit the gain of a beam that is steered close to one of its own nulls."""
    gains = allocate_scratch(BIN_COUNT, np.float32)
    for k in range(BIN_COUNT):
        max_gain = np.sqrt(_MAX_POWER_GAIN * state.input_power[k] / state.power[k])
        gains[k] = min(min_gain + (ONE - min_gain) * mask[k], max_gain)
    scale_spectrum(beam, gains, output)
