"""The noise floor by minimum statistics, and the spatial covariance of the noise."""

import numpy as np

from tragus._support.kernel import ArraySpec, Record, allocate_scratch, entry_point, kernel
from tragus.dsp.covariance import COMPONENT_COUNT, COVARIANCE_SHAPE, LEFT, RIGHT, compute_trace
from tragus.framing import BIN_COUNT

# The floor is the minimum over the last 19 to 24 blocks, so continuous speech does not raise it.
_SUBWINDOW_COUNT = 4
_SUBWINDOW_BLOCK_COUNT = 6

_MAX_NOISE_TO_FLOOR = 4  # a bin up to this ratio above the floor updates the noise covariance
_STALE_NOISE_TO_FLOOR = 8  # a noise covariance above this ratio belongs to a louder noise that has stopped
SMOOTHING_SHIFT = 4  # the noise covariance averages over about 16 blocks
_STALE_SHIFT = 1


def make_floor_dtype(length: int) -> np.dtype:
    """Return the state of `track_noise_floor` for `length` powers. It starts as zeros."""
    return np.dtype(
        [
            ("floor", np.int64, length),
            ("smoothed", np.int64, length),
            ("minima", np.int64, (_SUBWINDOW_COUNT, length)),
        ]
    )


NOISE_STATE = np.dtype(
    [
        ("covariance", np.int64, COVARIANCE_SHAPE),
        ("tracker", make_floor_dtype(BIN_COUNT)),  # of the mixture covariance's trace
    ]
)


@entry_point(mixture=ArraySpec(np.int64, *COVARIANCE_SHAPE), states=ArraySpec(NOISE_STATE, 1))
def update_noise_state(mixture: np.ndarray, states: np.ndarray, block_index: int) -> None:
    """Track the noise under covariances that do not come from the spectral stage. `block_index` counts from 0."""
    power = allocate_scratch(BIN_COUNT, np.int64)
    compute_trace(mixture, power)
    state = states[0]
    track_noise_floor(power, block_index, state.tracker)
    track_noise_covariance(mixture, state.tracker.floor[:], state.covariance[:])


@kernel
def track_noise_floor(power: np.ndarray, block_index: int, state: Record) -> None:
    """Update `state.floor` with one block's `power`. `block_index` counts from 0."""
    subwindow_index = block_index // _SUBWINDOW_BLOCK_COUNT
    is_subwindow_start = block_index % _SUBWINDOW_BLOCK_COUNT == 0
    floor = state.floor
    smoothed = state.smoothed
    minimum = state.minima[subwindow_index % _SUBWINDOW_COUNT]
    for k in range(len(floor)):
        # The smoothed power falls faster than it rises, so it reaches the floor in short gaps between words.
        average = (smoothed[k] + power[k]) >> 1
        ceiling = power[k] + (power[k] >> 1)
        smoothed[k] = power[k] if block_index == 0 else min(average, ceiling)
        minimum[k] = smoothed[k] if is_subwindow_start else min(minimum[k], smoothed[k])
        floor[k] = smoothed[k]
    for subwindow in range(min(_SUBWINDOW_COUNT, subwindow_index + 1)):
        for k in range(len(floor)):
            floor[k] = min(floor[k], state.minima[subwindow, k])


@kernel
def track_noise_covariance(mixture: np.ndarray, floor: np.ndarray, noise: np.ndarray) -> None:
    """Move the `noise` covariance toward the block's `mixture` covariance, in the bins that lie near the `floor`."""
    shifts = allocate_scratch(BIN_COUNT, np.int64)
    is_noise = allocate_scratch(BIN_COUNT, np.bool_)
    for k in range(BIN_COUNT):
        is_noise[k] = mixture[LEFT, k] + mixture[RIGHT, k] <= _MAX_NOISE_TO_FLOOR * floor[k]
        is_stale = noise[LEFT, k] + noise[RIGHT, k] > _STALE_NOISE_TO_FLOOR * floor[k]
        shifts[k] = _STALE_SHIFT if is_stale else SMOOTHING_SHIFT
    for component in range(COMPONENT_COUNT):
        for k in range(BIN_COUNT):
            step = (mixture[component, k] - noise[component, k]) >> shifts[k]
            noise[component, k] += step if is_noise[k] else 0
