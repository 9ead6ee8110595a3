"""Talker ids. An id is bound to a bearing in the world frame, so a talker gets it back after a pause."""

import math
from collections.abc import Sequence
from itertools import count

from tragus.tracking.association import GATE_DEG, assign_tracks
from tragus.tracking.track import Track

_RETENTION_S = 60.0
_MAX_TALKER_COUNT = 8
_TENTATIVE_TRACK_PENALTY = 0.8  # fraction of the distance to the gate that is added for a track of score 0

# The confirmation of a new talker, tuned on validation scenes.
_MIN_BIRTH_EVIDENCE = 0.3
_BIRTH_EVIDENCE_SLOPE = 0.8  # per unit of the log odds that a track is a known talker's
_PRIOR_RETURN_COUNT = 2.0
_MIN_VACANCY_COUNT = 4  # fewer free ids reduce the required evidence in proportion
_COUNT_DECAY = 0.9  # per ended track
_CONFIDENCE_EXPONENT = 3
_FULL_SPEECH_LOGIT = 7.0
_LEVEL_RANGE_DB = 25.0  # a block this far below the recent peak is reverberation, and no evidence
_ONSET_EVIDENCE = 0.7  # per block while no talker is reported, when a track cannot be an artifact of one


class IdRegistry:
    """The most recent ended track of each id."""

    def __init__(self) -> None:
        self._tracks_by_id: dict[int, Track] = {}
        self._unused_ids = count(1)
        self._return_count = 0.0  # of recent confirmed tracks that had a stored id
        self._birth_count = 0.0  # of those that had a new one

    def list_tracks(self, t: float) -> list[Track]:
        """Return the ended tracks that have not expired at `t`."""
        return [track for track in self._tracks_by_id.values() if t - track.last_seen_s < _RETENTION_S]

    def store_track(self, ended: Track) -> None:
        """Store an ended track. A tentative one neither moves a confirmed talker's bearing nor evicts a talker."""
        previous = self._tracks_by_id.get(ended.id)
        if ended.is_reported and ended.score == 1:
            self._return_count = _COUNT_DECAY * self._return_count + (previous is not None)
            self._birth_count = _COUNT_DECAY * self._birth_count + (previous is None)
        if previous is None or ended.score >= previous.score / 2:
            self._tracks_by_id[ended.id] = ended
        ranked = sorted(self.list_tracks(ended.last_seen_s), key=lambda track: (track.score, track.last_seen_s))
        self._tracks_by_id = {track.id: track for track in ranked[-_MAX_TALKER_COUNT:]}

    def retract_tracks(self, since_s: float) -> None:
        """Remove the tracks that started at `since_s` or later."""
        self._tracks_by_id = {track.id: track for track in self._tracks_by_id.values() if track.start_s < since_s}

    def confirm_tracks(
        self, tracks: Sequence[Track], active_tracks: Sequence[Track], below_peak_db: float, speech_logit: float
    ) -> None:
        """Accumulate birth evidence for those of a block's `tracks` that have no id, and try to assign them one.

        A reflection, or a measurement between two talkers, has a low confidence, level or VAD logit, and is brief.
        """
        speech_weight = min(max(speech_logit / _FULL_SPEECH_LOGIT, 0.0), 1.0)
        block_weight = speech_weight * max(1 - below_peak_db / _LEVEL_RANGE_DB, 0.0)
        onset_evidence = 0.0 if any(track.is_reported for track in active_tracks) else _ONSET_EVIDENCE
        tentative_tracks = [track for track in tracks if not track.id]
        for track in tentative_tracks:
            track.birth_evidence += block_weight * track.hypothesis.confidence**_CONFIDENCE_EXPONENT + onset_evidence
        self.assign_ids(tentative_tracks, active_tracks)

    def assign_ids(self, tracks: Sequence[Track], active_tracks: Sequence[Track]) -> None:
        """Give each of `tracks` the id of the stored track at its bearing, unless one of `active_tracks` has it.

        A track without a match keeps its id, or gets a new one once it has enough birth evidence.
        """
        active_ids = {track.id for track in active_tracks}
        stored_tracks = self.list_tracks(tracks[0].last_seen_s)
        available = [stored for stored in stored_tracks if stored.id not in active_ids]
        matches = assign_tracks([{stored: _compute_cost_deg(new, stored) for stored in available} for new in tracks])
        min_evidence = self._compute_min_birth_evidence(stored_tracks)
        for track, match in zip(tracks, matches, strict=True):
            if match:
                if not track.id:
                    track.restore_talker_state(match)
                track.id = match.id
            elif not track.id and track.birth_evidence >= min_evidence:
                track.id = next(self._unused_ids)
            track.id_bearing_deg = track.hypothesis.bearing_deg

    def release_id(self, track: Track) -> None:
        """Clear the id of a track that has changed sides, if that id belongs to a stored track."""
        if track.id in self._tracks_by_id:
            track.id = 0
            track.birth_evidence = math.inf  # it is already confirmed

    def _compute_min_birth_evidence(self, stored_tracks: Sequence[Track]) -> float:
        """Return more in a stable group than where new talkers are frequent, and 0 once the registry is full.

        With many stored bearings, most matches are coincidences that say nothing of the group's stability.
        """
        return_log_odds = math.log((self._return_count + _PRIOR_RETURN_COUNT) / (self._birth_count + 1))
        evidence = _MIN_BIRTH_EVIDENCE + _BIRTH_EVIDENCE_SLOPE * max(return_log_odds, 0.0)
        vacancy_count = _MAX_TALKER_COUNT - sum(stored.score == 1 for stored in stored_tracks)
        return evidence * min(vacancy_count / _MIN_VACANCY_COUNT, 1.0)


def _compute_cost_deg(track: Track, stored: Track) -> float:
    """Return the association cost, raised for a tentative `stored` track so that a confirmed one is preferred."""
    cost_deg = stored.compute_cost_deg(track.hypothesis)
    if cost_deg >= GATE_DEG:
        return cost_deg
    return cost_deg + _TENTATIVE_TRACK_PENALTY * (1 - stored.score) * (GATE_DEG - cost_deg)
