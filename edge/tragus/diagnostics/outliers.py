"""The symptom of one pair of an array, where the other microphones serve as a reference and as spares."""

from tragus.diagnostics.classifier import MAX_CHANCE_PEAK, classify_window, has_sound, has_voice
from tragus.diagnostics.faults import DEAD_FAULTS, NOISY_FAULTS
from tragus.diagnostics.window import Window
from tragus.estimate import State

_MIN_OUTLIER_DB = 15.0  # more than a gain mismatch
_MIN_MASKING_DB = 6.0
_MIN_USEFUL_SNR_DB = 8.0  # of a sound over a microphone's noise floor


def classify_array_window(window: Window, wiring: State, is_live: list[bool]) -> State | None:
    """Return the symptom of a pair whose state is `wiring`. A channel `is_live` if it shares a sound with any other."""
    symptom = _find_hiss(window, wiring) or classify_window(window)
    if window.correlation.peak > MAX_CHANCE_PEAK or is_live[0] == is_live[1]:
        return symptom
    # One channel lacks a sound that the other shares with a third, so it is the outlier even without a voice.
    index = int(is_live[0])
    outlier, live = (window.right, window.left) if index else (window.left, window.right)
    excess_db = outlier.vowel_db - live.vowel_db
    if excess_db < -_MIN_OUTLIER_DB and not has_sound(outlier):
        return DEAD_FAULTS[index]
    if excess_db > _MIN_MASKING_DB and has_sound(live):
        return NOISY_FAULTS[index]
    return None if symptom is NOISY_FAULTS[1 - index] else symptom


def _find_hiss(window: Window, wiring: State) -> State | None:
    """Return the symptom of a stationary noise in one channel, which a lone pair would have to tolerate."""
    excess_db = window.right.floor_db - window.left.floor_db
    quiet, noisy = (window.left, window.right) if excess_db > 0 else (window.right, window.left)
    fault = NOISY_FAULTS[excess_db > 0]
    # A hiss raises only the floor, whereas a higher gain raises the voice too.
    if wiring in DEAD_FAULTS or noisy.level_db > noisy.floor_db + _MIN_USEFUL_SNR_DB:
        return None
    if wiring is fault:
        return fault if abs(excess_db) > _MIN_MASKING_DB else None
    is_masked = has_voice(quiet) and noisy.level_db > quiet.level_db + _MIN_MASKING_DB
    return fault if is_masked and abs(excess_db) > _MIN_OUTLIER_DB else None
