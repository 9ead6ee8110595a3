"""The one compiled call that measures each pair's block, and its analysis window when that ends."""

from collections.abc import Sequence

import numpy as np

from tragus._support.kernel import ArraySpec, Dimension, Record, entry_point, kernel
from tragus.diagnostics.correlation import LAG_COUNT, measure_correlation
from tragus.diagnostics.history import HISTORY, WINDOW_FRAME_COUNT, append_block, set_channel_delay, update_floors
from tragus.diagnostics.levels import measure_harmonicity, measure_levels, measure_residual_db
from tragus.diagnostics.reverberation import BAND_ENTRY, accumulate_reverberation, make_band_table
from tragus.diagnostics.waveform import NO_EVENT, WAVEFORM_STATE, WINDOW_MEASURED, update_waveform_event
from tragus.diagnostics.window import WINDOW
from tragus.dsp.covariance import LEFT, RIGHT
from tragus.dsp.spectral_stage import PAIR_SPECTRUM, SAMPLES_SPEC, UNIFORM_BAND_COUNT
from tragus.framing import MAX_MICROPHONE_COUNT

_MEAN_WEIGHT = 0.25  # of a window with sound in the mean correlation
_MIN_SHARED_PEAK = 0.2  # a window with a lower correlation holds wind or self-noise rather than reverberation
_MAX_BALANCED_DB = 12.0
_STABLE_WINDOW_STRIDE = 2
_MAX_PAIR_COUNT = MAX_MICROPHONE_COUNT**2

_PAIR_STATE = np.dtype(
    [
        ("window", WINDOW),
        ("waveform", WAVEFORM_STATE),
        ("history", HISTORY),
        ("mean_correlation", np.float32, 2 * LAG_COUNT),
        ("band_table", BAND_ENTRY, UNIFORM_BAND_COUNT),
    ],
    align=True,
)


def make_pair_states(max_tdoas_s: Sequence[float], delay_us: float = 0.0) -> np.ndarray:
    """Return the initial `states` of `measure_block`, where the first pair's right channel is `delay_us` late."""
    states = np.zeros(len(max_tdoas_s), _PAIR_STATE)
    states["window"]["max_tdoa_s"] = max_tdoas_s
    states["band_table"] = [make_band_table(max_tdoa_s) for max_tdoa_s in max_tdoas_s]
    set_channel_delay(states["history"], 0.0)
    set_channel_delay(states["history"][:1], delay_us / 1e6)
    return states


@entry_point(
    samples=SAMPLES_SPEC,
    pairs=ArraySpec(PAIR_SPECTRUM, Dimension("pairs", 1, _MAX_PAIR_COUNT)),
    states=ArraySpec(_PAIR_STATE, Dimension("pairs", 1, _MAX_PAIR_COUNT)),
)
def measure_block(samples: np.ndarray, pairs: np.ndarray, states: np.ndarray, is_stable: bool) -> int:
    """Update each pair's `waveform`, and its `window` if one ends. Return the highest of the pairs' events.

    If `is_stable`, only every other window is measured, and only if it has sound.
    """
    max_event = NO_EVENT
    has_sound = False
    stride = _STABLE_WINDOW_STRIDE if is_stable else 1
    is_window_end = False
    for index in range(len(pairs)):
        pair = pairs[index]
        state = states[index]
        left = samples[:, pair.channel_indices[LEFT] % samples.shape[1]]
        right = samples[:, pair.channel_indices[RIGHT] % samples.shape[1]]
        update_waveform_event(left, right, state.waveform)
        max_event = max(max_event, state.waveform.event)
        append_block(pair, state.history)
        is_window_end = state.history.frame_count % (WINDOW_FRAME_COUNT * stride) == 0
        if is_window_end:
            update_floors(pair, state.history)
            measure_levels(state.history, np.int64(LEFT), state.window.left)
            measure_levels(state.history, np.int64(RIGHT), state.window.right)
            has_sound |= _has_sound(state.window)
    if not is_window_end or (is_stable and not has_sound):
        return max_event
    for index in range(len(states)):
        _measure_window(states[index])
    return WINDOW_MEASURED


@kernel
def _measure_window(state: Record) -> None:
    history = state.history
    window = state.window
    mean_weight = _MEAN_WEIGHT if _has_sound(window) else 0.0
    measure_correlation(history.window[:], mean_weight, state.mean_correlation[:], window)
    window.residual_db = measure_residual_db(history)
    is_shared = max(window.correlation.inside, window.correlation.outside) > _MIN_SHARED_PEAK
    imbalance_db = max(
        abs(window.left.vowel_db - window.right.vowel_db), abs(window.left.floor_db - window.right.floor_db)
    )
    if is_shared and imbalance_db < _MAX_BALANCED_DB:
        window.left.harmonicity = window.right.harmonicity = 0
    else:
        measure_harmonicity(history, np.int64(LEFT), window.left)
        measure_harmonicity(history, np.int64(RIGHT), window.right)
    if is_shared and _has_sound(window):
        accumulate_reverberation(history, state.band_table[:], window.bass, window.spacing)


@kernel
def _has_sound(window: Record) -> bool:
    return window.left.active_band_count + window.right.active_band_count > 0
