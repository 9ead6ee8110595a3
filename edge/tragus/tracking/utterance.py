"""Selection of the utterance: the most recent speech segment of one talker."""

import math
from collections import deque
from collections.abc import Sequence

from tragus.tracking.track import Track

# Tuned on validation scenes.
RELIABLE_WEIGHT = 2.0  # about four blocks of high confidence
OVERLAP_TIMEOUT_S = 1.0  # a talker who is overlapped by another may be masked for this long

_ACTIVE_RANGE_DB = 15.0  # below a segment's peak; a softer block is reverberation or the VAD's hangover
_WORD_BLOCK_COUNT = 4  # active blocks; a shorter segment is tentative
_SHORT_WORD_BLOCK_COUNT = 2  # suffices to replace an utterance that is older than _RECENT_S
_RECENT_S = 1.5
_OUTLIER_WINDOW_S = 0.3  # a segment that starts this soon after the utterance may be the same talker, mislocated
_DISTANT_MARGIN_DB = 12.0  # a segment this much softer than the utterance does not replace it
_DISTANT_TIMEOUT_S = 4.0  # until this long after the utterance
_NON_SPEECH_LOGIT = 3.0  # the VAD's false alarms seldom exceed it, and speech reaches about 10
_MIN_SPEECH_EVIDENCE = 16.0
_CONTINUOUS_DUTY_CYCLE = 0.75  # that of a television, or of a monologue after 6 s
_CALLER_WEIGHT = 1.2  # suffices to replace a continuous source's segment
_HISTORY_LENGTH = 8


class SpeechSegment:
    """The statistics of the blocks in which a track was measured.

    Attributes:
        last_seen_s: The time of the last of them.
        weight: The sum of the blocks' weights, which favor high confidence.
        peak_db: The maximum level, or NaN while no level is known.
        active_block_count: The number of blocks near `peak_db`.
        speech_evidence: The sum of the VAD logit's excess over _NON_SPEECH_LOGIT.
        bearing_deg: The weighted mean, as are `elevation_deg` and `confidence`.
        is_accepted: Whether the segment has been the utterance.
        interrupted_id: The id of the continuous source that this segment was spoken over, if any.
    """

    def __init__(self, track: Track) -> None:
        self.track = track
        self.last_seen_s = track.last_seen_s
        self.weight = 0.0
        self.peak_db = math.nan
        self.active_block_count = 0
        self.speech_evidence = 0.0
        self.bearing_deg = track.hypothesis.bearing_deg
        self.elevation_deg = track.hypothesis.elevation_deg or 0.0
        self.confidence = 0.0
        self.is_accepted = False
        self.interrupted_id: int | None = None
        self._last_flip_s = track.last_flip_s
        self._mean_weight = 0.0  # the part of `weight` that is in the means

    @property
    def is_clear_speech(self) -> bool:
        """Whether the VAD's evidence exceeds that of its false alarms, such as a bark."""
        return self.speech_evidence >= _MIN_SPEECH_EVIDENCE

    def add_block(self, level_db: float | None, speech_logit: float) -> None:
        """Accumulate the track's current hypothesis."""
        track = self.track
        self.last_seen_s = track.last_seen_s
        if speech_logit > _NON_SPEECH_LOGIT:
            self.speech_evidence += speech_logit - _NON_SPEECH_LOGIT
        if level_db is not None and not level_db < self.peak_db:
            self.peak_db = level_db
        if level_db is None or level_db > self.peak_db - _ACTIVE_RANGE_DB:
            self.active_block_count += 1
        if self._last_flip_s != track.last_flip_s:  # the earlier bearings were the mirror image
            self._last_flip_s = track.last_flip_s
            self._mean_weight = 0.0

        hypothesis = track.hypothesis
        weight = track.measurement_weight
        self.weight += weight
        self._mean_weight += weight
        gain = weight / self._mean_weight
        self.bearing_deg += gain * math.remainder(hypothesis.bearing_deg - self.bearing_deg, 360.0)
        self.confidence += gain * (hypothesis.confidence - self.confidence)
        if hypothesis.elevation_deg is not None:
            self.elevation_deg += gain * (hypothesis.elevation_deg - self.elevation_deg)


class UtteranceSelector:
    """The selector of the utterance. It prefers a talker who has just started to a source that never stops.

    Attributes:
        segment: The most recent segment that is neither tentative nor distant.
    """

    def __init__(self) -> None:
        self.segment: SpeechSegment | None = None
        self._history: deque[SpeechSegment] = deque(maxlen=_HISTORY_LENGTH)  # ends with `segment`
        self._open_segments: dict[Track, SpeechSegment] = {}
        self._continuous_track: Track | None = None  # the last one seen with a high duty cycle

    def update_segments(self, tracks: Sequence[Track], level_db: float | None, speech_logit: float) -> SpeechSegment:
        """Process a block's `tracks`, and return the segment of the main one, which is first."""
        unselected_segments = []
        for track in tracks:
            segment = self._open_segments.get(track)
            if segment is None:
                segment = self._open_segments[track] = SpeechSegment(track)
            segment.add_block(level_db, speech_logit)
            if track.duty_cycle > _CONTINUOUS_DUTY_CYCLE:
                self._continuous_track = track
            if segment is not self.segment and track.id:
                unselected_segments.append(segment)
        for segment in unselected_segments:
            if self._should_select(segment):
                segment.is_accepted = True
                segment.interrupted_id = self._find_interrupted_id(segment.track)
                self.segment = segment
                self._history.append(segment)
                break
        return self._open_segments[tracks[0]]

    def close_segment(self, ended: Track) -> None:
        self._open_segments.pop(ended, None)

    def retract_segments(self, since_s: float) -> None:
        """Revert to the last utterance that started before `since_s`."""
        valid_segments = [segment for segment in self._history if segment.track.start_s < since_s]
        self._history = deque(valid_segments, _HISTORY_LENGTH)
        self._open_segments = {track: item for track, item in self._open_segments.items() if track.start_s < since_s}
        self.segment = valid_segments[-1] if valid_segments else None

    def _should_select(self, segment: SpeechSegment) -> bool:
        current = self.segment
        if current is None:
            return True
        elapsed_s = segment.last_seen_s - current.last_seen_s
        if elapsed_s < _RECENT_S:
            if segment.track.id == current.interrupted_id:
                return False
            if current.is_clear_speech and not segment.is_clear_speech:
                return False
        is_distant = elapsed_s < _DISTANT_TIMEOUT_S and segment.peak_db < current.peak_db - _DISTANT_MARGIN_DB
        if is_distant and not self._is_recent_talker(segment.track):
            return False
        if segment.is_accepted:  # it was interrupted, and resumes once the other talker has stopped
            return elapsed_s > (OVERLAP_TIMEOUT_S if current.weight > RELIABLE_WEIGHT else 0.0)
        if segment.weight > _CALLER_WEIGHT and self._find_interrupted_id(segment.track) == current.track.id:
            return True
        may_be_outlier = segment.track.start_s - current.last_seen_s < _OUTLIER_WINDOW_S
        if may_be_outlier and segment.weight < min(RELIABLE_WEIGHT, current.weight):
            return False
        required_count = _WORD_BLOCK_COUNT if elapsed_s < _RECENT_S else _SHORT_WORD_BLOCK_COUNT
        return segment.active_block_count >= min(required_count, current.active_block_count)

    def _find_interrupted_id(self, track: Track) -> int | None:
        """Return the id of the continuous source that was active when `track` started, or None."""
        continuous = self._continuous_track
        if continuous and continuous.id != track.id and track.start_s - continuous.last_seen_s < _RECENT_S:
            return continuous.id
        return None

    def _is_recent_talker(self, track: Track) -> bool:
        """Return whether the track's talker had the utterance just before, and so is not distant however soft."""
        return any(
            earlier.track.id == track.id and track.start_s - earlier.last_seen_s < _RECENT_S
            for earlier in self._history
        )
