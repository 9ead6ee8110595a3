"""Decides from the tracker's estimate where to steer, and when a plain microphone is the better output."""

import math
from collections import deque

from msgspec import Struct

from tragus.estimate import Estimate, Source, State
from tragus.geometry import compute_distance_deg, fold_deg

_TARGET_GATE_DEG = 20.0
_MIN_INTERFERER_CONFIDENCE = 0.5  # a second source below it may be the target's reflection
_MIN_INTERFERER_BLOCK_COUNT = 4  # in a row
_INTERFERER_HOLD_S = 2.0
_UNCONFIRMED_HOLD_S = 1.0
_MASKED_S = 0.2
_PAUSE_S = 0.4  # after speech; by then its reverberation has decayed

# Hysteresis on the level of loud syllables over the background, which is about 6 dB more than the SNR.
_NOISY_SNR_DB = 22.0
_QUIET_SNR_DB = 27.0
_SPEECH_MARGIN_DB = 10.0  # the output changes during speech only this far beyond them

# A loud block of a lone talker must pass the post-filter. These are power gains.
_MIN_SPEECH_GAIN = 0.14
_RECOVERED_SPEECH_GAIN = 0.5
_SPEECH_GAIN_RATE = 0.6
_CANCELLATION_HOLD_S = 3.0
_MIN_LOUD_SNR_DB = 7.0
_LOUD_RANGE_DB = 9.0  # below the speech level

_INITIAL_SPEECH_DB = 190.0  # -26 dBFS on the scale of `Spectrum.level_db`
_SPEECH_BLOCK_COUNT = 64
_LOUD_BLOCK_DIVISOR = 8  # the loudest eighth of those blocks is above the speech level
_BACKGROUND_RATE = 0.06  # per block
_BACKGROUND_RATE_IN_SPEECH = 0.003
_MAX_BACKGROUND_STEP_DB = 0.75  # so that neither a missed word nor a dropout moves it far


class Steering(Struct, gc=False):
    """The decision for one block.

    Attributes:
        azimuth_deg: The direction of the beam, in the device's frame.
        elevation_deg: None if the geometry does not measure it.
        is_active: Somebody talks from that direction.
        has_interferer: Another voice has been active lately.
        is_bypassed: The output is a plain microphone.
    """

    azimuth_deg: float = 0.0
    elevation_deg: float | None = None
    is_active: bool = False
    has_interferer: bool = False
    is_bypassed: bool = True


class SnrEstimator:
    """The level of the talkers over that of everything else."""

    def __init__(self) -> None:
        self._speech_levels_db: deque[float] = deque(maxlen=_SPEECH_BLOCK_COUNT)
        self._speech_db = _INITIAL_SPEECH_DB
        self._background_db = 0.0
        self._block_count = 0

    def update_snr_db(self, level_db: float, is_active: bool, is_pause: bool) -> float:
        if is_active:
            self._speech_levels_db.append(level_db)
            if loud_count := len(self._speech_levels_db) // _LOUD_BLOCK_DIVISOR:
                self._speech_db = sorted(self._speech_levels_db)[-loud_count]

        self._block_count += 1
        excess_db = level_db - self._background_db
        if self._block_count == 1 or (is_pause and self._block_count * _BACKGROUND_RATE < 1):
            self._background_db += excess_db / self._block_count
        else:
            rate = _BACKGROUND_RATE if is_pause or excess_db < 0 else _BACKGROUND_RATE_IN_SPEECH
            self._background_db += min(max(rate * excess_db, -_MAX_BACKGROUND_STEP_DB), _MAX_BACKGROUND_STEP_DB)
        return self._speech_db - self._background_db

    def is_loud(self, level_db: float) -> bool:
        return level_db > max(self._speech_db - _LOUD_RANGE_DB, self._background_db + _MIN_LOUD_SNR_DB)


class SteeringPolicy:
    """Follows the target, or a new talker who is about to become the target."""

    def __init__(self) -> None:
        self._snr_estimator = SnrEstimator()
        self._is_quiet = True
        self._interferer_block_count = 0
        self._last_active_s = -math.inf
        self._last_interferer_s = -math.inf
        self._last_unconfirmed_s = -math.inf
        self._last_cancellation_s = -math.inf
        self._speech_gain = 1.0
        self._confirmed_bearing_deg: float | None = None  # where the beam last had a talker

    def select_steering(
        self, estimate: Estimate, level_db: float, is_locked: bool, has_ignored_speech: bool
    ) -> Steering:
        """Decide for the block of `estimate`, which has `level_db`."""
        steering = Steering(estimate.target_deg, estimate.target_elevation_deg)
        if estimate.state is not State.LISTENING:
            return steering

        t = estimate.t
        others = [source for source in estimate.sources if not _is_near_target(source.azimuth_deg, estimate)]
        steering.is_active = len(others) < len(estimate.sources)
        if others and not (steering.is_active or is_locked or self._is_interruption(others[0], estimate)):
            # The tracker selects a talker only after a word, which would be lost outside the beam.
            newcomer = others.pop(0)
            steering = Steering(newcomer.azimuth_deg, newcomer.elevation_deg, True)
        if steering.is_active:
            self._last_active_s = t
            self._last_unconfirmed_s = -math.inf
            self._confirmed_bearing_deg = steering.azimuth_deg + estimate.yaw_deg
        elif others and not self._is_target_confirmed(estimate):
            self._last_unconfirmed_s = t  # the lock may be on a bearing where nobody is

        has_interferer = has_ignored_speech or any(map(_is_interferer, others))
        self._interferer_block_count = self._interferer_block_count + 1 if has_interferer else 0
        if estimate.own_voice or self._interferer_block_count >= _MIN_INTERFERER_BLOCK_COUNT:
            self._last_interferer_s = t
        steering.has_interferer = t - self._last_interferer_s < _INTERFERER_HOLD_S
        self._update_quiet(level_db, steering, t)
        is_unconfirmed = t - self._last_unconfirmed_s < _UNCONFIRMED_HOLD_S
        steering.is_bypassed = self._is_quiet or is_unconfirmed or t - self._last_cancellation_s < _CANCELLATION_HOLD_S
        return steering

    def check_quality(self, power_gain: float, has_dropout: bool, level_db: float, t: float) -> None:
        """Detect that the beam misses the talker, as after a fault that is not yet diagnosed.

        `power_gain` is the post-filter's in the block, and `has_dropout` says that a microphone's level has collapsed.
        """
        if t != self._last_active_s or t - self._last_interferer_s < _INTERFERER_HOLD_S:
            return
        if has_dropout:
            self._speech_gain = 0.0
        elif self._snr_estimator.is_loud(level_db):
            self._speech_gain += _SPEECH_GAIN_RATE * (power_gain - self._speech_gain)
        else:
            return
        if self._speech_gain < _MIN_SPEECH_GAIN:
            self._last_cancellation_s = t
        elif self._speech_gain > _RECOVERED_SPEECH_GAIN:
            self._last_cancellation_s = -math.inf

    def _is_interruption(self, source: Source, estimate: Estimate) -> bool:
        """Return whether `source` is away from a talker who has only just paused, or been masked."""
        if estimate.t - self._last_active_s > _MASKED_S or self._confirmed_bearing_deg is None:
            return False
        return compute_distance_deg(source.bearing_deg, self._confirmed_bearing_deg) > _TARGET_GATE_DEG

    def _is_target_confirmed(self, estimate: Estimate) -> bool:
        bearing_deg = self._confirmed_bearing_deg
        return bearing_deg is not None and _is_near_target(bearing_deg - estimate.yaw_deg, estimate)

    def _update_quiet(self, level_db: float, steering: Steering, t: float) -> None:
        """Decide whether there is anything to suppress. A change colours the voice, so it waits for a pause."""
        is_pause = t - self._last_active_s > _PAUSE_S
        snr_db = self._snr_estimator.update_snr_db(level_db, steering.is_active, is_pause)
        margin_db = 0.0 if is_pause else _SPEECH_MARGIN_DB
        if steering.has_interferer or snr_db < _NOISY_SNR_DB - margin_db:
            self._is_quiet = False
        elif snr_db > _QUIET_SNR_DB + margin_db:
            self._is_quiet = True


def _is_near_target(azimuth_deg: float, estimate: Estimate) -> bool:
    """Compare with the target's azimuth. A mirror image is the same direction to microphones that cannot tell it."""
    if estimate.full_circle:
        return compute_distance_deg(azimuth_deg, estimate.target_deg) < _TARGET_GATE_DEG
    lateral_deg = fold_deg(azimuth_deg - estimate.mount_deg)
    return abs(lateral_deg - fold_deg(estimate.target_deg - estimate.mount_deg)) < _TARGET_GATE_DEG


def _is_interferer(source: Source) -> bool:
    return source.confidence >= _MIN_INTERFERER_CONFIDENCE
