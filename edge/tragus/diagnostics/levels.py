"""Each channel's levels over an analysis window, and the harmonicity that tells a voice from wind or hiss."""

import math

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.diagnostics.correlation import COSINES, LAG_STEP_S
from tragus.diagnostics.history import MIN_POWER, SPEECH_BANDS, WINDOW_BIN_COUNT, WINDOW_BLOCK_COUNT, get_ring_index
from tragus.dsp.covariance import LEFT, REAL, RIGHT
from tragus.dsp.spectral_stage import BINS_PER_BAND

_FIRST_BAND, _END_BAND = SPEECH_BANDS
_BAND_COUNT = _END_BAND - _FIRST_BAND
_END_VOWEL_BAND = 5  # 1,125 Hz
_FIRST_VOWEL_BIN = 4
_END_VOWEL_BIN = 36

# Ratios to the noise floor, which stationary noise exceeds by a factor of about 1.7.
_MIN_ACTIVE_BAND_SNR = 10.0
_MIN_ACTIVE_BIN_SNR = 4.0

_ENVELOPE_RADIUS = 3  # bins
_MIN_PITCH_LAG = round(1 / 500 / LAG_STEP_S)
_PITCH_LAG_COUNT = 88  # down to 77 Hz


@kernel
def measure_levels(history: Record, channel: np.int64, levels: Record) -> None:
    """Fill the ChannelLevels record `levels` for the window that has just ended, except for its harmonicity."""
    power_product = 1.0
    floor_product = 1.0
    vowel_power = 0.0
    vowel_floor = 0.0
    levels.active_band_count = 0
    for band in range(_FIRST_BAND, _END_BAND):
        power = 0.0
        for age in range(WINDOW_BLOCK_COUNT):
            power += history.bands[get_ring_index(history, age)][channel, band] / WINDOW_BLOCK_COUNT
        floor = history.floors[channel, band]
        power_product *= power
        floor_product *= floor
        if band < _END_VOWEL_BAND:
            vowel_power += power
            vowel_floor += floor
        levels.active_band_count += power > _MIN_ACTIVE_BAND_SNR * floor
    levels.level_db = _to_decibels(power_product) / _BAND_COUNT
    levels.floor_db = _to_decibels(floor_product) / _BAND_COUNT
    levels.min_floor_db = min(levels.min_floor_db, levels.floor_db)
    rumble_power = 0.0
    for k in range(1, _FIRST_VOWEL_BIN):
        rumble_power += history.window[channel, k]
    levels.rumble_db = _to_decibels(rumble_power / (WINDOW_BLOCK_COUNT * (_FIRST_VOWEL_BIN - 1)))
    levels.vowel_db = _to_decibels(vowel_power / (_END_VOWEL_BAND - _FIRST_BAND))
    levels.vowel_floor_db = _to_decibels(vowel_floor / (_END_VOWEL_BAND - _FIRST_BAND))


@kernel
def measure_harmonicity(history: Record, channel: np.int64, levels: Record) -> None:
    """Fill the `harmonicity` of `levels`: the peak of the fine structure's cosine transform at a voice's periods."""
    magnitudes = allocate_scratch(WINDOW_BIN_COUNT, np.float32)
    for k in range(WINDOW_BIN_COUNT):
        magnitudes[k] = np.sqrt(history.window[channel, k])
    transform = allocate_scratch(_PITCH_LAG_COUNT, np.float32)
    transform[:] = 0
    for k in range(_FIRST_VOWEL_BIN, _END_VOWEL_BIN):
        envelope = np.float32(0)
        for offset in range(2 * _ENVELOPE_RADIUS + 1):
            envelope += magnitudes[np.uint32(k - _ENVELOPE_RADIUS + offset)]
        envelope /= np.float32(2 * _ENVELOPE_RADIUS + 1)
        floor = WINDOW_BLOCK_COUNT * history.floors[channel, (k + BINS_PER_BAND // 2) // BINS_PER_BAND]
        if envelope**2 < _MIN_ACTIVE_BIN_SNR * floor:  # which excludes mains hum
            continue
        fine_structure = min(magnitudes[k] / envelope - np.float32(1), np.float32(1))
        for index in range(_PITCH_LAG_COUNT):
            transform[index] += fine_structure * COSINES[k, _MIN_PITCH_LAG + index]
    peak = np.float32(0)
    for value in transform:
        peak = max(peak, value)
    levels.harmonicity = peak / (_END_VOWEL_BIN - _FIRST_VOWEL_BIN)


@kernel
def measure_residual_db(history: Record) -> float:
    """Return the window's `residual_db`, with a separate real gain for each speech band and block."""
    residual = np.float32(0)
    for age in range(WINDOW_BLOCK_COUNT):
        bands = history.bands[get_ring_index(history, age)]
        for band in range(_FIRST_BAND, _END_BAND):
            left = bands[LEFT, band]
            right = bands[RIGHT, band]
            residual += max(min(left, right) - bands[REAL, band] ** 2 / max(left, right), MIN_POWER)
    return _to_decibels(residual / (WINDOW_BLOCK_COUNT * _BAND_COUNT))


@kernel
def _to_decibels(power: float | np.floating) -> float:
    return 10 * math.log10(power)
