"""The bypass, which replaces the steered audio by one microphone's own samples."""

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.beamforming.spectra import HOP_SIZE
from tragus.framing import BLOCK_SIZE, MAX_MICROPHONE_COUNT

_Q31_TO_Q15_SHIFT = 16

# A microphone counts as dead, before the diagnostics confirm it, while it is below both limits.
_MAX_DEAD_RATIO = 0.03  # of the loudest one's power
_MAX_DEAD_POWER = 1e10  # about -65 dBFS

BYPASS_STATE = np.dtype(
    [
        ("last_hop", np.int32, (HOP_SIZE, MAX_MICROPHONE_COUNT)),  # Q31, of the previous block
        ("channel_index", np.int64),  # of the previous block
        ("was_steered", np.int64),
    ]
)


@kernel
def select_channel(powers: np.ndarray, failed_mask: int) -> int:
    """Return the first microphone that has not failed and is not dead, by their `powers` in the speech band."""
    max_power = powers[0]
    for index in range(len(powers)):
        max_power = max(max_power, powers[index])
    min_power = min(_MAX_DEAD_RATIO * max_power, _MAX_DEAD_POWER)
    for index in range(len(powers)):
        if powers[index] >= min_power and not failed_mask >> index & 1:
            return index
    return 0


@kernel
def apply_bypass(samples: np.ndarray, channel_index: int, is_bypassed: bool, state: Record, audio: np.ndarray) -> None:
    """If `is_bypassed`, replace the int16 `audio` by a channel of Q31 `samples`. A change fades over the first hop."""
    if is_bypassed or not state.was_steered:
        previous = allocate_scratch(HOP_SIZE, np.float32)
        previous_index = state.channel_index % MAX_MICROPHONE_COUNT
        for index in range(HOP_SIZE):
            plain = state.last_hop[index, previous_index] >> _Q31_TO_Q15_SHIFT
            previous[index] = audio[index] if state.was_steered else plain
        if is_bypassed:
            for index in range(HOP_SIZE):
                audio[index] = state.last_hop[index, channel_index] >> _Q31_TO_Q15_SHIFT
                audio[HOP_SIZE + index] = samples[index, channel_index] >> _Q31_TO_Q15_SHIFT
        for index in range(HOP_SIZE):
            fraction = np.float32(np.int32(index)) * np.float32(1 / HOP_SIZE)
            audio[index] = np.int32(np.rint(previous[index] + fraction * (np.float32(audio[index]) - previous[index])))

    for column in range(samples.shape[1]):
        for index in range(HOP_SIZE):
            state.last_hop[index, column] = samples[BLOCK_SIZE - HOP_SIZE + index, column]
    state.channel_index = channel_index
    state.was_steered = not is_bypassed
