"""Selection of the target: the one talker to steer to, with hysteresis and an optional lock."""

import math
from collections.abc import Sequence

from tragus.geometry import compute_distance_deg
from tragus.tracking.track import Track
from tragus.tracking.utterance import OVERLAP_TIMEOUT_S, RELIABLE_WEIGHT, SpeechSegment

# Tuned on validation scenes.
_MIN_ACTIVE_BLOCK_COUNT = 3
_RELEASE_TIMEOUT_S = 0.25  # without a measurement of the target's talker
_MIN_OVERLAP_COUNT = 6  # blocks of overlap from which OVERLAP_TIMEOUT_S applies instead
_OVERLAP_DECAY = 0.25  # per block in which the target's talker is alone

# A crowd is near the noise floor, softer than a talker, seldom silent, and less clearly speech. Fitted on validation
# scenes: a source within the first two limits needs a VAD logit that grows with its level deficit and duty cycle.
_BACKGROUND_MAX_SNR_DB = 16.0
_BACKGROUND_MIN_DEFICIT_DB = 3.0
_BACKGROUND_LOGIT_OFFSET = 1.0
_BACKGROUND_LOGIT_PER_DB = 0.6
_BACKGROUND_LOGIT_PER_DUTY_CYCLE = 10.0
_BACKGROUND_MIN_DUTY_CYCLE = 0.5  # of a target that yields to a louder talker without a timeout

_LOCK_GATE_DEG = 15.0


class TargetSelector:
    """The selector of the target.

    Attributes:
        track: The target's track. It is kept while it is measured, whoever else talks, unless it is background.
        locked_deg: The bearing set by a lock, which overrides the track's until a talker is selected without one.
        last_active_s: The last time at which the target's talker was among the reported tracks.
    """

    def __init__(self) -> None:
        self.track: Track | None = None
        self.locked_deg: float | None = None
        self.last_active_s = -math.inf
        self._lock_end_s = -math.inf
        self._last_selected_s = -math.inf  # differs from the track's own time, which advances in an ignored sector
        self._overlap_count = 0.0

    def lock_bearing(self, bearing_deg: float, until_s: float) -> None:
        self.track = None
        self.locked_deg = bearing_deg
        self.last_active_s = -math.inf
        self._lock_end_s = until_s

    def is_locked(self, t: float) -> bool:
        return t <= self._lock_end_s

    def release_lock(self) -> None:
        self._lock_end_s = -math.inf

    def update_target(
        self, tracks: Sequence[Track], main_segment: SpeechSegment, floor_db: float, speech_logit: float
    ) -> None:
        """Process a block's reported `tracks`, given the main talker's segment, the noise floor and the VAD logit."""
        t = main_segment.last_seen_s
        if self.locked_deg is not None and t <= self._lock_end_s:
            self._update_locked_target(tracks, self.locked_deg, t)
            return
        target = self.track
        if target is not None and target not in tracks:
            target = next((track for track in tracks if track.id == target.id), None)  # the same talker after a pause
        if target:
            self.last_active_s = t
        is_retained = target is not None and (target is self.track or target.confidence_sum > RELIABLE_WEIGHT)

        if target is not main_segment.track and self._should_switch(main_segment, is_retained, floor_db, speech_logit):
            self.track = main_segment.track
            self._overlap_count = 0.0
        elif is_retained:
            self.track = target
            if len(tracks) > 1:
                self._overlap_count = min(self._overlap_count + 1, 2 * _MIN_OVERLAP_COUNT)
            elif self._overlap_count > 0:
                self._overlap_count -= _OVERLAP_DECAY
        else:
            return
        self.locked_deg = None
        self._last_selected_s = self.last_active_s = t

    def retract_target(self, since_s: float, fallback: SpeechSegment | None) -> None:
        """Replace a target whose track started at `since_s` or later by the track of `fallback`."""
        if self.track and self.track.start_s >= since_s:
            self.track = fallback.track if fallback and self.locked_deg is None else None

    def _update_locked_target(self, tracks: Sequence[Track], locked_deg: float, t: float) -> None:
        """Follow the locked talker's track, or bind the lock to a new track within its gate."""

        def compute_mismatch_deg(track: Track) -> float:
            return compute_distance_deg(track.hypothesis.get_nearest_bearing_deg(locked_deg), locked_deg)

        track = self.track
        if track is None or track not in tracks:
            track = min(tracks, key=compute_mismatch_deg)
            if compute_mismatch_deg(track) > _LOCK_GATE_DEG:
                return
        self._last_selected_s = self.last_active_s = t
        if track.confidence_sum > RELIABLE_WEIGHT:
            self.track = track
            self.locked_deg = track.hypothesis.get_nearest_bearing_deg(locked_deg)

    def _should_switch(self, segment: SpeechSegment, is_retained: bool, floor_db: float, speech_logit: float) -> bool:
        """Return whether the talker of `segment` takes the target, whose own talker is active if `is_retained`."""
        if not segment.is_accepted or segment.active_block_count < _MIN_ACTIVE_BLOCK_COUNT:
            return False
        target, candidate = self.track, segment.track
        if target is None:
            return True
        if not segment.is_clear_speech:
            return False
        if _has_background_level(candidate, target, floor_db):
            deficit_db = target.level.level_db - candidate.level.level_db
            min_logit = _BACKGROUND_LOGIT_OFFSET + _BACKGROUND_LOGIT_PER_DB * deficit_db
            if speech_logit < min_logit + _BACKGROUND_LOGIT_PER_DUTY_CYCLE * candidate.duty_cycle:
                return False
        if target.duty_cycle > _BACKGROUND_MIN_DUTY_CYCLE and _has_background_level(target, candidate, floor_db):
            return True
        timeout_s = OVERLAP_TIMEOUT_S if self._overlap_count >= _MIN_OVERLAP_COUNT else _RELEASE_TIMEOUT_S
        return not is_retained and segment.last_seen_s - self._last_selected_s > timeout_s


def _has_background_level(track: Track, reference: Track, floor_db: float) -> bool:
    """Return whether `track` is near the noise floor and softer than `reference`. Unknown levels give False."""
    level_db = track.level.level_db
    is_softer = level_db < reference.level.level_db - _BACKGROUND_MIN_DEFICIT_DB
    return is_softer and level_db < floor_db + _BACKGROUND_MAX_SNR_DB
