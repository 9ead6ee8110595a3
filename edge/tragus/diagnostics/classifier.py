"""The symptom of one analysis window: a fault, LISTENING for a healthy pair, or None if it is inconclusive.

The thresholds were chosen on simulated validation scenes.
"""

from tragus.diagnostics.correlation import DELAY_MARGIN, MAX_SKEW_S
from tragus.diagnostics.faults import LATE_FAULTS
from tragus.diagnostics.window import ChannelLevels, Correlation, Window
from tragus.estimate import State

_MIN_ACTIVE_BAND_COUNT = 2
_MIN_VOWEL_SNR_DB = 6.0
_MIN_HARMONICITY = 0.12
_MIN_UNMASKED_HARMONICITY = 0.2  # a lower one may be a shared voice under independent noises

# Values of the correlation. Those of the mean correlation are lower by chance, and so are its thresholds.
MAX_CHANCE_PEAK = 0.15
MIN_CLEAR_PEAK = 0.25
_MAX_CHANCE_MEAN_PEAK = 0.07
_MIN_CLEAR_MEAN_PEAK = 0.1
_MIN_HEALTHY_PEAK_RATIO = 1.5  # over any faulty peak
_MIN_FAULTY_PEAK_RATIO = 2.0  # over the healthy peak
_MAX_FAULTY_LOW_COHERENCE = 0.95  # above it, the faulty peak is an echo from a nearby surface

MIN_BASS_MAGNITUDE = 2.0  # a smaller sum does not give the reverberation's delay

# Level differences between the channels.
_MAX_HEALTHY_ILD_DB = 20.0
_MIN_CROSSTALK_ILD_DB = 26.0  # more than a gain mismatch, a head's shadow and a source near one microphone give
_MAX_FLOOR_MISMATCH_DB = 10.0
_MIN_UNMASKED_ILD_DB = 12.0  # a noise this far under a voice cannot mask it
_MIN_MASKING_DB = 6.0
_MIN_NOISE_ILD_DB = 18.0

# In 8-bit audio, a sound of a few steps rounds to sparse pulses or to digital silence.
_MAX_SILENCE_DB = -115.0
_MAX_SPARSE_VOWEL_DB = -38.0
_MAX_UNMATCHED_VOWEL_DB = -25.0  # a louder voice cannot round to silence in the other channel
_MIN_8_BIT_FLOOR_DB = -68.0

_MAX_COPY_RESIDUAL_DB = -90.0  # the self-noise of two microphones is rarely lower
_MIN_COPY_DEPTH_DB = 25.0  # of the residual under the sound
_PRECISION_DB = 68.0  # float32 rounding leaves a residual somewhat further under the vowel band
_MIN_COPY_FLOOR_DEPTH_DB = 12.0  # of the residual under the lowest noise floor so far


def classify_window(window: Window) -> State | None:
    """Return the window's symptom. LEFT_DEAD means only that the left channel missed a voice in the right one."""
    left = window.left
    right = window.right
    if not (has_sound(left) or has_sound(right)):
        return None  # a stationary hum can peak at any delay and with either sign
    peak = window.correlation.peak
    if peak < MAX_CHANCE_PEAK:
        return _classify_uncorrelated(window)
    ild_db = left.vowel_db - right.vowel_db
    louder = left if ild_db > 0 else right
    if abs(ild_db) > _MAX_HEALTHY_ILD_DB:
        is_crosstalk = abs(ild_db) > _MIN_CROSSTALK_ILD_DB and has_voice(louder)
        return (State.RIGHT_DEAD if louder is left else State.LEFT_DEAD) if is_crosstalk else None
    if louder.vowel_db < louder.vowel_floor_db + _MIN_VOWEL_SNR_DB:
        return None  # the correlation is that of the stationary noise
    if peak > MIN_CLEAR_PEAK:
        symptom = _classify_correlation(window.correlation)
    elif window.mean_correlation.peak > _MIN_CLEAR_MEAN_PEAK:
        symptom = _classify_correlation(window.mean_correlation)
    else:
        return None
    if symptom not in (None, State.LISTENING):
        return symptom
    return _find_late_reverberation(window) or (symptom and _classify_copy(window))


def has_sound(channel: ChannelLevels) -> bool:
    """Return whether the channel has risen above its noise floor."""
    return channel.active_band_count >= _MIN_ACTIVE_BAND_COUNT


def has_voice(channel: ChannelLevels) -> bool:
    """Return whether the channel has a sound with a pitch, unlike wind, handling noise or hiss."""
    is_sparse = channel.floor_db < _MAX_SILENCE_DB and channel.vowel_db < _MAX_SPARSE_VOWEL_DB
    return channel.harmonicity > _MIN_HARMONICITY and has_sound(channel) and not is_sparse


def _has_wind(channel: ChannelLevels) -> bool:
    """Return whether rumble may mask the low frequencies, which alone are coherent in a reverberant room."""
    return channel.rumble_db > channel.vowel_db


def _find_late_reverberation(window: Window) -> State | None:
    """Return the late channel if the reverberation, which should have no mean delay, has more than any source can."""
    bass = window.bass
    mean = window.mean_correlation
    if bass.magnitude < MIN_BASS_MAGNITUDE or abs(bass.delay_s) < window.max_tdoa_s + MAX_SKEW_S:
        return None
    if _has_wind(window.left) or _has_wind(window.right):
        return None
    is_corroborated = mean.outside > mean.inside and mean.outside_delay_s * bass.delay_s > 0
    min_clear_delay_s = DELAY_MARGIN * window.max_tdoa_s + 2 * MAX_SKEW_S
    is_clear = bass.magnitude > 2 * MIN_BASS_MAGNITUDE and abs(bass.delay_s) > min_clear_delay_s
    return LATE_FAULTS[bass.delay_s > 0] if is_corroborated or is_clear else None


def _classify_correlation(correlation: Correlation) -> State | None:
    faulty_peak = max(correlation.outside, correlation.trough)
    if correlation.inside > _MIN_HEALTHY_PEAK_RATIO * faulty_peak:
        return State.LISTENING if correlation.low_coherence > 0 else None
    if faulty_peak < _MIN_FAULTY_PEAK_RATIO * correlation.inside:
        return None
    if correlation.low_coherence > _MAX_FAULTY_LOW_COHERENCE:
        return None
    if correlation.outside > correlation.trough:
        return LATE_FAULTS[correlation.outside_delay_s > 0]
    return State.INVERTED if correlation.low_coherence < 0 else None


def _classify_copy(window: Window) -> State | None:
    """Tell a copy from a talker straight ahead, whose channels still differ by reverberation and self-noise."""
    if window.correlation.inside_delay_s:
        return State.LISTENING
    level_db = min(window.left.level_db, window.right.level_db)
    floor_db = min(window.left.min_floor_db, window.right.min_floor_db)
    max_residual_db = max(
        _MAX_COPY_RESIDUAL_DB, floor_db - _MIN_COPY_FLOOR_DEPTH_DB, window.left.vowel_db - _PRECISION_DB
    )
    if window.residual_db > max_residual_db:
        return State.LISTENING
    return State.COPIED if window.residual_db < level_db - _MIN_COPY_DEPTH_DB else None


def _classify_uncorrelated(window: Window) -> State | None:
    """Attribute a sound that the channels do not share. A voice reaches both microphones, but wind or hiss need not."""
    left = window.left
    right = window.right
    if has_voice(left) and has_voice(right):
        if _has_wind(left) or _has_wind(right) or window.mean_correlation.inside > _MAX_CHANCE_MEAN_PEAK:
            return None
        is_unmasked = left.harmonicity + right.harmonicity > 2 * _MIN_UNMASKED_HARMONICITY
        return State.UNRELATED if is_unmasked else None
    if has_voice(left):
        return _classify_missed_voice(left, right, State.RIGHT_DEAD, State.RIGHT_NOISY)
    if has_voice(right):
        return _classify_missed_voice(right, left, State.LEFT_DEAD, State.LEFT_NOISY)
    if min(left.floor_db, right.floor_db) < _MAX_SILENCE_DB:
        return None
    if abs(left.floor_db - right.floor_db) > _MAX_FLOOR_MISMATCH_DB:
        return None  # the quieter channel may be dead
    ild_db = left.vowel_db - right.vowel_db
    if abs(ild_db) < _MIN_NOISE_ILD_DB:
        return None
    return State.LEFT_NOISY if ild_db > 0 else State.RIGHT_NOISY


def _classify_missed_voice(voiced: ChannelLevels, other: ChannelLevels, dead: State, noisy: State) -> State | None:
    """Tell whether the `other` channel lacks the voice, or its noise masks it."""
    min_noise_db = voiced.floor_db + _MAX_FLOOR_MISMATCH_DB
    if has_sound(other):
        if other.vowel_db > voiced.vowel_db + _MIN_MASKING_DB and other.level_db > min_noise_db:
            return noisy
        min_ild_db = _MIN_UNMASKED_ILD_DB if voiced.harmonicity > _MIN_UNMASKED_HARMONICITY else _MIN_CROSSTALK_ILD_DB
        if other.vowel_db > voiced.vowel_db - min_ild_db or (_has_wind(voiced) and _has_wind(other)):
            return None
    elif other.level_db > min_noise_db and other.vowel_db > voiced.vowel_db - _MAX_HEALTHY_ILD_DB:
        return noisy
    is_finely_quantized = _MAX_SILENCE_DB < voiced.floor_db < _MIN_8_BIT_FLOOR_DB
    may_be_rounded = other.floor_db < _MAX_SILENCE_DB and voiced.vowel_db < _MAX_UNMATCHED_VOWEL_DB
    return dead if is_finely_quantized or not may_be_rounded else None
