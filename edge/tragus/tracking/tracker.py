"""The tracker, which turns observations into sources with bearings and persistent ids."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from tragus.estimate import Sector, Source, Utterance
from tragus.estimators.base import Observation
from tragus.geometry import compute_distance_deg
from tragus.tracking.association import GATE_DEG, assign_tracks
from tragus.tracking.bearing_filter import BearingHistogramFilter
from tragus.tracking.hypothesis import BearingHypothesis, create_hypothesis
from tragus.tracking.identities import IdRegistry
from tragus.tracking.level import ActivityWeightEstimator
from tragus.tracking.pose import Pose
from tragus.tracking.sectors import is_track_ignored
from tragus.tracking.target import TargetSelector
from tragus.tracking.track import COAST_S, Track
from tragus.tracking.utterance import UtteranceSelector

_ROTATION_HOLDOFF_S = 0.3  # after rotation, a new second candidate is an artifact of the first for this long
_HOLD_S = 0.3  # the last source is repeated for this long at most, while the only tracks are tentative
_ID_SETTLING_S = 1.5  # during rotation, a new track's bearing and id may change for this long
_ID_REASSIGNMENT_DEG = 3.0


class Tracker:
    """The tracker for every estimator. For each block, call `predict_state` and then `update_tracks`.

    Args:
        mount_deg: The azimuth of the microphones' 0 degrees in the device's frame.
        has_elevation: Whether to report an elevation of 0 where none is measured.

    Attributes:
        pose: The receiver of yaw reports.
        ignored_sectors: The sectors whose talkers are tracked but not reported.
        last_ignored_s: The last time at which one of those talked.
    """

    def __init__(self, mount_deg: float = 0.0, *, has_elevation: bool = False) -> None:
        self.pose = Pose(mount_deg)
        self.ignored_sectors: tuple[Sector, ...] = ()
        self.last_ignored_s = -math.inf
        self._default_elevation_deg = 0.0 if has_elevation else None
        self._filter = BearingHistogramFilter(self.pose)
        self._activity = ActivityWeightEstimator()
        self._tracks: list[Track] = []
        self._main_track: Track | None = None  # of the last block with speech
        self._last_reported_track: Track | None = None
        self._ids = IdRegistry()
        self._utterance = UtteranceSelector()
        self._target = TargetSelector()

    def predict_state(self, t: float) -> float:
        """Advance to the block that ends at `t`, and return the real rotation since the last one in degrees."""
        for track in self._tracks:
            if t - track.last_seen_s > COAST_S:
                self._close_track(track)
        return self.pose.advance_time(t)

    def update_tracks(self, observations: Sequence[Observation], level_db: float | None = None) -> tuple[Source, ...]:
        """Apply a block's observations, and return the active sources, strongest first.

        The first observation has the VAD decision and the candidates. Each further one has only `directions`, which
        multiplies into the bearing filter. `level_db` is the spectrum's, in silence too, or None if unknown.
        """
        pose = self.pose
        primary = observations[0]
        if primary.t != pose.t:
            self.predict_state(primary.t)
        if level_db is not None:
            self._activity.update_floor_and_peak(level_db)
        candidates = primary.candidates
        if not (primary.speech and candidates):
            return ()

        is_full_circle = candidates[0].full_circle
        pose.has_auxiliary_axis = len(observations) > 1
        if is_full_circle or pose.has_auxiliary_axis or primary.axis_deg:
            pose.is_side_observable = True
        broadside_deg = pose.heading_deg + primary.axis_deg
        if pose.has_yaw or (pose.is_side_observable and not is_full_circle):
            tracks = self._update_with_filter(observations, broadside_deg, level_db)
        else:
            self._filter.is_running = False
            tracks = self._associate_hypotheses([create_hypothesis(item, broadside_deg) for item in candidates])
        self._main_track = tracks[0]
        return self._report_tracks(tracks, level_db, primary.speech_logit)

    def get_utterance(self) -> Utterance | None:
        """Return the most recent speech segment of one talker."""
        segment = self._utterance.segment
        if segment is None:
            return None
        world_bearing_deg = segment.bearing_deg + self.pose.origin_deg
        bearing_deg = round_angle_deg(world_bearing_deg)
        return Utterance(
            segment.track.id,
            segment.track.start_s,
            None if segment.last_seen_s == self.pose.t else segment.last_seen_s,
            _round_probability(segment.confidence),
            bearing_deg,
            round_angle_deg(world_bearing_deg - self.pose.yaw_deg) if self.pose.has_yaw else bearing_deg,
            None if self._default_elevation_deg is None else round_angle_deg(segment.elevation_deg),
        )

    def get_target(self) -> tuple[float, float | None]:
        """Return the azimuth and elevation to steer to, which is straight ahead until a talker is selected."""
        track = self._target.track
        bearing_deg = self._target.locked_deg
        elevation_deg = self._default_elevation_deg
        if track:
            hypothesis = track.hypothesis
            if bearing_deg is None:
                bearing_deg = track.mean_bearing_deg
            if hypothesis.elevation_deg is not None:
                elevation_deg = round_angle_deg(hypothesis.elevation_deg)
        if bearing_deg is None:
            return 0.0, elevation_deg
        return round_angle_deg(bearing_deg + self.pose.origin_deg - self.pose.yaw_deg), elevation_deg

    @property
    def is_target_active(self) -> bool:
        """Whether the target's talker is among the current block's sources."""
        return self._target.last_active_s == self.pose.t

    @property
    def is_locked(self) -> bool:
        return self._target.is_locked(self.pose.t)

    def lock(self, bearing_deg: float, until_s: float) -> None:
        """Keep the target on the talker at `bearing_deg` until the time `until_s`, which may be infinite."""
        self._target.lock_bearing(self.pose.convert_world_bearing(bearing_deg), until_s)

    def unlock(self) -> None:
        """End the lock. The target stays where it is until a talker is selected."""
        self._target.release_lock()

    def retract_tracks(self, since_s: float) -> None:
        """Discard the tracks that started at `since_s` or later, because the audio was faulty."""
        self._tracks = [track for track in self._tracks if track.start_s < since_s]
        self._main_track = self._last_reported_track = None
        self._ids.retract_tracks(since_s)
        self._utterance.retract_segments(since_s)
        self._target.retract_target(since_s, self._utterance.segment)

    def _close_track(self, ended: Track) -> None:
        self._tracks = [track for track in self._tracks if track is not ended]
        if ended.id:
            self._ids.store_track(ended)
        self._utterance.close_segment(ended)

    def _update_with_filter(
        self, observations: Sequence[Observation], broadside_deg: float, level_db: float | None
    ) -> list[Track]:
        """Locate the main talker with the bearing filter. Other talkers take their side from their tracks."""
        main_track = self._main_track
        pause_s = self.pose.previous_t - main_track.last_seen_s if main_track else math.inf
        if pause_s or not self._filter.is_running:
            self._update_prior()
        if main_track and not self._filter.is_running:
            self._filter.initialize_belief(main_track.hypothesis)
        activity_weight = 1.0 if level_db is None else self._activity.compute_weight(level_db)
        hypotheses = [self._filter.update_bearing(observations, activity_weight, pause_s)]
        if len(observations[0].candidates) > 1:
            hypotheses += self._list_secondary_hypotheses(hypotheses[0], observations[0], broadside_deg)

        tracks = self._associate_hypotheses(hypotheses)
        if tracks[0] is not main_track:
            self._update_prior()
        if tracks[0].id:
            self._update_id(tracks[0])
        return tracks

    def _update_id(self, track: Track) -> None:
        """Reassign an id that was assigned at an initial bearing which has since proved wrong."""
        has_flipped = track.last_flip_s == self.pose.t
        if has_flipped:
            self._ids.release_id(track)
        is_settling = self.pose.t - _ID_SETTLING_S < track.start_s < self.pose.last_rotation_s
        if has_flipped or (
            is_settling
            and compute_distance_deg(track.hypothesis.bearing_deg, track.id_bearing_deg) > _ID_REASSIGNMENT_DEG
        ):
            self._ids.assign_ids([track], [other for other in self._tracks if other is not track])

    def _update_prior(self) -> None:
        known_tracks = self._ids.list_tracks(self.pose.t) + self._tracks
        latest_tracks = {track.id: track for track in known_tracks if track.id}
        self._filter.set_prior((track.hypothesis, track.score) for track in latest_tracks.values())

    def _list_secondary_hypotheses(
        self, filtered: BearingHypothesis, observation: Observation, broadside_deg: float
    ) -> list[BearingHypothesis]:
        """Return the hypotheses of all candidates but the one that the filter follows, which need not be the first."""

        def compute_mismatch_deg(hypothesis: BearingHypothesis) -> float:
            distance_deg = compute_distance_deg(hypothesis.bearing_deg, filtered.bearing_deg)
            if hypothesis.is_full_circle:
                return distance_deg
            return min(distance_deg, compute_distance_deg(hypothesis.mirror_deg, filtered.bearing_deg))

        hypotheses = [create_hypothesis(candidate, broadside_deg) for candidate in observation.candidates]
        hypotheses.remove(min(hypotheses, key=compute_mismatch_deg))
        if self.pose.t - self.pose.last_rotation_s > _ROTATION_HOLDOFF_S:
            return hypotheses
        confirmed = [track for track in self._tracks if track.score == 1 and track is not self._main_track]
        return [item for item in hypotheses if any(track.compute_cost_deg(item) < GATE_DEG for track in confirmed)]

    def _associate_hypotheses(self, hypotheses: Sequence[BearingHypothesis]) -> list[Track]:
        """Update or start a track for each hypothesis, and return those tracks in the same order."""
        main_track = self._main_track
        is_continuous = main_track and main_track.last_seen_s == self.pose.previous_t
        if main_track and is_continuous and len(hypotheses) == 1 and main_track.is_near(hypotheses[0]):
            main_track.apply_measurement(hypotheses[0])  # the common case needs no assignment
            return [main_track]

        costs_deg = [{track: track.compute_cost_deg(item) for track in self._tracks} for item in hypotheses]
        tracks = []
        for hypothesis, track in zip(hypotheses, assign_tracks(costs_deg), strict=True):
            if track:
                track.apply_measurement(hypothesis)
            else:
                track = Track(hypothesis, self.pose)
                self._tracks.append(track)
            tracks.append(track)
        return tracks

    def _report_tracks(self, tracks: list[Track], level_db: float | None, speech_logit: float) -> tuple[Source, ...]:
        """Update the ids, the utterance and the target from a block's `tracks`, and return their sources."""
        has_tentative_track = False
        for track in tracks:
            if level_db is not None:
                track.level.update_level(level_db, len(tracks) == 1)
            if not track.id:
                has_tentative_track = True
        if has_tentative_track:
            below_peak_db = 0.0 if level_db is None else self._activity.peak_db - level_db
            self._ids.confirm_tracks(tracks, self._tracks, below_peak_db, speech_logit)
        if self.ignored_sectors:
            origin_deg = self.pose.origin_deg
            track_count = len(tracks)
            tracks = [track for track in tracks if not is_track_ignored(self.ignored_sectors, track, origin_deg)]
            if len(tracks) < track_count:
                self.last_ignored_s = self.pose.t
            if not tracks:
                return ()

        main_segment = self._utterance.update_segments(tracks, level_db, speech_logit)
        reported_tracks = [track for track in tracks if track.id] if has_tentative_track else tracks
        if not reported_tracks:
            return self._repeat_last_source(1 - tracks[0].hypothesis.confidence)
        for track in reported_tracks:
            track.is_reported = True
        self._last_reported_track = reported_tracks[0]
        self._target.update_target(reported_tracks, main_segment, self._activity.floor_db, speech_logit)
        return tuple([self._build_source(track) for track in reported_tracks])

    def _repeat_last_source(self, max_confidence: float) -> tuple[Source, ...]:
        """Return the last main source if it is recent, so that `speech` has no gap at a change of talker."""
        track = self._last_reported_track
        if track is None or self.pose.t - track.last_seen_s > _HOLD_S:
            return ()
        source = self._build_source(track)
        return (replace(source, confidence=min(source.confidence, _round_probability(max_confidence))),)

    def _build_source(self, track: Track) -> Source:
        hypothesis = track.hypothesis
        world_bearing_deg = hypothesis.bearing_deg + self.pose.origin_deg
        bearing_deg = round_angle_deg(world_bearing_deg)
        elevation_deg = hypothesis.elevation_deg
        return Source(
            track.id,
            round_angle_deg(world_bearing_deg - self.pose.yaw_deg) if self.pose.has_yaw else bearing_deg,
            _round_probability(hypothesis.confidence),
            self._default_elevation_deg if elevation_deg is None else round_angle_deg(elevation_deg),
            bearing_deg,
            _round_probability(hypothesis.behind),
        )


def round_angle_deg(angle_deg: float) -> float:
    """Round to 0.1 degrees, and wrap to -180 < angle <= 180."""
    tenths = math.floor(angle_deg * 10.0 + 0.5)  # three times as fast as `round`
    return (1800 - (1800 - tenths) % 3600) / 10


def _round_probability(probability: float) -> float:
    return math.floor(probability * 1e3 + 0.5) / 1e3
