"""The faults that one block's samples prove: constant and identical channels.

In 8-bit audio, a faint sound can round to a constant in one channel, or to the same few steps in both. Neither is a
fault. Resampling hides the bit depth, so these tests allow for 8 bits unless the waveform rules that out.
"""

import numpy as np

from tragus._support.kernel import Record, kernel
from tragus.dsp.covariance import LEFT, RIGHT

NO_EVENT, LEFT_CONSTANT, RIGHT_CONSTANT, BOTH_CONSTANT, IDENTICAL_SAMPLES, WINDOW_MEASURED = range(6)

WAVEFORM_STATE = np.dtype(
    [
        ("event", np.int64),  # of the newest block
        ("unmatched_energy", float),  # the sum of one channel's squared peaks while the other has been constant
    ],
    align=True,
)

# Amplitudes in Q31.
_ROUNDING = 2**10  # -126 dBFS
_MIN_SIGNAL = 2**18  # four steps of 16-bit audio
_8_BIT_STEP = 2**24
_MAX_SUB_STEP_PEAK = _8_BIT_STEP // 8  # even after decimation, one 8-bit step has a larger peak
_MIN_UNMATCHED_ENERGY = (8.0 * _8_BIT_STEP) ** 2  # one block with a peak of 8 steps, or 16 blocks of 2 steps

_LOW_PASS_SIZE = 8  # samples; their mean keeps the frequencies under 1 kHz, which a head hardly shadows
_MIN_CHANGE_FRACTION = 0.25  # of the samples of identical channels


@kernel
def update_waveform_event(left: np.ndarray, right: np.ndarray, state: Record) -> None:
    """Set `state.event` for a block of Q31 samples. An event continues for as long as its condition holds."""
    is_left_constant = _is_constant(left)
    is_right_constant = _is_constant(right)
    if is_left_constant and is_right_constant:
        state.unmatched_energy = 0
        state.event = BOTH_CONSTANT
    elif is_left_constant or is_right_constant:
        event = LEFT_CONSTANT + (LEFT if is_left_constant else RIGHT)
        is_proven = state.event == event or _is_beyond_rounding(right if is_left_constant else left, state)
        state.event = event if is_proven else NO_EVENT
    else:
        state.unmatched_energy = 0
        is_identical = _is_equal(left, right) and (state.event == IDENTICAL_SAMPLES or _is_dense(left))
        state.event = IDENTICAL_SAMPLES if is_identical else NO_EVENT


@kernel
def _is_beyond_rounding(samples: np.ndarray, state: Record) -> bool:
    """Return whether a working microphone beside this one could not have rounded `samples` to a constant."""
    state.unmatched_energy += _measure_peak(samples, np.int64(_LOW_PASS_SIZE)) ** 2
    if state.unmatched_energy > _MIN_UNMATCHED_ENERGY:
        return True
    return _MIN_SIGNAL < _measure_peak(samples, np.int64(1)) < _MAX_SUB_STEP_PEAK and _is_dense(samples)


@kernel
def _measure_peak(samples: np.ndarray, average_size: np.int64) -> float:
    """Return half the range of the means of each `average_size` consecutive samples."""
    lowest = np.inf
    highest = -np.inf
    for start in range(0, len(samples), average_size):
        total = 0.0
        for sample in samples[start : start + average_size]:
            total += sample
        lowest = min(lowest, total)
        highest = max(highest, total)
    return (highest - lowest) / (2 * average_size)


@kernel
def _is_constant(samples: np.ndarray) -> bool:
    for sample in samples:  # noqa: SIM110, as Numba has no generators
        if abs(np.int64(sample) - samples[0]) > _ROUNDING:
            return False
    return True


@kernel
def _is_equal(left: np.ndarray, right: np.ndarray) -> bool:
    for index in range(len(left)):  # noqa: SIM110
        if abs(np.int64(left[index]) - right[index]) > _ROUNDING:
            return False
    return True


@kernel
def _is_dense(samples: np.ndarray) -> bool:
    change_count = 0
    for index in range(1, len(samples)):
        change_count += abs(np.int64(samples[index]) - samples[index - 1]) > _ROUNDING
    return change_count > _MIN_CHANGE_FRACTION * len(samples)
