"""The track of one talker from speech onset to the next pause."""

import math

from tragus.geometry import compute_distance_deg, compute_great_circle_deg
from tragus.tracking.association import GATE_DEG
from tragus.tracking.hypothesis import BearingHypothesis
from tragus.tracking.level import TalkerLevel
from tragus.tracking.pose import Pose
from tragus.tracking.posterior import SAME_SIDE_DEG
from tragus.tracking.smoothing import BearingSmoother

COAST_S = 0.5  # a track ends after this long without a measurement

_NEAR_DEG = GATE_DEG / 2
_CONFIRMED_CONFIDENCE_SUM = 8.0  # about half a second of clear speech
_FINAL_SIDE_CONFIDENCE_SUM = 6.0  # accumulated while the sides are distinguishable; the side is then final
_RESOLVED_MIRROR_PROBABILITY = 0.02

# Tuned on validation scenes.
_CONFIDENCE_EXPONENT = 4.0
_MEAN_DECAY = 0.8  # per measurement
_INHERITED_WEIGHT_FRACTION = 0.5  # of the mean bearing of the same talker's previous track
_STEP_PENALTY_DEG = 7.0  # association cost of following the last measurement instead of the mean
_DUTY_TIME_CONSTANT_S = 4.0


class Track:
    """A talker's bearing over consecutive blocks.

    Attributes:
        id: The talker's id, or 0 while the track is tentative.
        is_reported: Whether the track has been a source, which a tentative or ignored one has not.
        id_bearing_deg: The bearing at which the id was assigned.
        hypothesis: The smoothed last measurement.
        measurement_weight: Its weight in averages, which favors high confidence.
        start_s: The time of the first measurement.
        last_seen_s: The time of the last measurement.
        last_flip_s: The time at which the track last moved to its mirror image.
        confidence_sum: The sum of the measurements' confidences.
        birth_evidence: The accumulated evidence that a track without an id is a talker.
        duty_cycle: The fraction of the last few seconds in which the talker was measured.
        level: The talker's level.
    """

    def __init__(self, hypothesis: BearingHypothesis, pose: Pose) -> None:
        self.id = 0
        self.is_reported = False
        self.id_bearing_deg = hypothesis.bearing_deg
        self.measurement_weight = _compute_weight(hypothesis)
        self.start_s = pose.t
        self.last_seen_s = pose.t
        self.last_flip_s = -math.inf
        self.confidence_sum = hypothesis.confidence
        self.birth_evidence = 0.0
        self.duty_cycle = 0.0
        self.level = TalkerLevel()
        self._pose = pose
        self._side_confidence_sum = 0.0
        self._reset_hypothesis(hypothesis)

    def _reset_hypothesis(self, hypothesis: BearingHypothesis) -> None:
        self.hypothesis = hypothesis
        self._mean_offset_deg = 0.0
        self._mean_weight = self.measurement_weight
        self._smoother = BearingSmoother(hypothesis.bearing_deg)
        self._initial_mirror_deg = hypothesis.mirror_deg  # the mirror image before the device rotated

    @property
    def mean_bearing_deg(self) -> float:
        """The recent confidence-weighted mean, which a measurement between two talkers hardly moves."""
        return self.hypothesis.bearing_deg + self._mean_offset_deg

    @property
    def score(self) -> float:
        """The confirmation score, from 0 for a tentative track to 1 for a confirmed one."""
        return min(self.confidence_sum / _CONFIRMED_CONFIDENCE_SUM, 1.0)

    def restore_talker_state(self, previous: "Track") -> None:
        """Continue the side, level, duty cycle and mean bearing of the same talker's `previous` track."""
        if self._pose.is_side_observable and not self.hypothesis.is_filtered:
            self._reset_hypothesis(self.hypothesis.copy_side_from(previous.hypothesis))
        self.level = previous.level
        pause_s = self.last_seen_s - previous.last_seen_s
        self.duty_cycle = max(self.duty_cycle, previous.duty_cycle * math.exp(-pause_s / _DUTY_TIME_CONSTANT_S))
        offset_deg = math.remainder(previous.mean_bearing_deg - self.mean_bearing_deg, 360.0)
        if abs(offset_deg) <= GATE_DEG:
            inherited_weight = _INHERITED_WEIGHT_FRACTION * previous._mean_weight
            self._mean_weight += inherited_weight
            self._mean_offset_deg += offset_deg * inherited_weight / self._mean_weight

    def is_near(self, measured: BearingHypothesis) -> bool:
        """Return whether `measured` is well inside the gate, at less cost than `compute_cost_deg`."""
        if measured.elevation_deg is not None and not measured.is_full_circle:
            return False
        return abs(math.remainder(measured.bearing_deg - self.hypothesis.bearing_deg, 360.0)) < _NEAR_DEG

    def compute_cost_deg(self, measured: BearingHypothesis) -> float:
        """Return the association cost between `measured` and this track's predicted bearing."""
        elapsed_s = self._pose.t - self.last_seen_s
        is_active = elapsed_s <= COAST_S
        displacement_deg = self._smoother.walking_deg_s * (elapsed_s if is_active else COAST_S)
        cost_deg = self._compute_displaced_cost_deg(measured, displacement_deg + self._mean_offset_deg, is_active)
        if is_active and abs(self._mean_offset_deg) > _STEP_PENALTY_DEG:  # the mean lags behind a fast talker
            step_cost_deg = self._compute_displaced_cost_deg(measured, displacement_deg, is_active)
            return min(cost_deg, step_cost_deg + _STEP_PENALTY_DEG)
        return cost_deg

    def _compute_displaced_cost_deg(
        self, measured: BearingHypothesis, displacement_deg: float, is_active: bool
    ) -> float:
        predicted_deg = self.hypothesis.bearing_deg + displacement_deg
        if measured.is_full_circle:  # an array's elevation is too coarse for gating
            return measured.compute_two_sided_cost_deg(self.hypothesis, displacement_deg)
        if measured.elevation_deg is not None and not measured.is_filtered:
            predicted = (predicted_deg, self.hypothesis.elevation_deg or 0.0)
            return compute_great_circle_deg((measured.bearing_deg, measured.elevation_deg), predicted)
        if not self._pose.is_side_observable:
            return abs(measured.bearing_deg - predicted_deg)
        if not (is_active and measured.is_filtered):
            return measured.compute_two_sided_cost_deg(self.hypothesis, displacement_deg)

        # The filter has chosen the side. Until this track's side is final, its initial mirror image matches too.
        cost_deg = compute_distance_deg(measured.bearing_deg, predicted_deg) / measured.gate_scale
        if self._side_confidence_sum > _FINAL_SIDE_CONFIDENCE_SUM:
            return cost_deg
        return min(
            cost_deg, compute_distance_deg(measured.bearing_deg, self._initial_mirror_deg) * GATE_DEG / SAME_SIDE_DEG
        )

    def apply_measurement(self, measured: BearingHypothesis) -> None:
        """Update the track with a measurement that was assigned to it."""
        pose = self._pose
        interval_s = pose.t - self.last_seen_s
        is_rotating = pose.t - pose.last_rotation_s < COAST_S
        if pose.is_side_observable:
            measured = self._resolve_side(measured, is_rotating)
        self.measurement_weight = _compute_weight(measured)
        previous_weight = _MEAN_DECAY * self._mean_weight
        self._mean_weight = previous_weight + self.measurement_weight

        smoother = self._smoother
        if is_rotating or self.last_flip_s == pose.t:  # the change of bearing is not walking
            smoother.reset_state(measured.bearing_deg)
            self._mean_offset_deg = 0.0
        else:
            bearing_deg = smoother.smooth_bearing(measured.bearing_deg, interval_s)
            may_be_behind = pose.is_side_observable or measured.elevation_deg is not None
            if may_be_behind or abs(bearing_deg - pose.heading_deg) < 90.0:  # smoothing must not overshoot endfire
                measured.move_bearing(bearing_deg)
            predicted_mean_deg = self.mean_bearing_deg + smoother.walking_deg_s * interval_s
            residual_deg = math.remainder(predicted_mean_deg - measured.bearing_deg, 360.0)
            self._mean_offset_deg = residual_deg * previous_weight / self._mean_weight

        self.hypothesis = measured
        self.last_seen_s = pose.t
        self.confidence_sum += measured.confidence
        self.duty_cycle += (pose.t - pose.previous_t - self.duty_cycle * interval_s) / _DUTY_TIME_CONSTANT_S

    def _resolve_side(self, measured: BearingHypothesis, is_rotating: bool) -> BearingHypothesis:
        """Return `measured` on the talker's side of the microphone axis, and record a change of side."""
        pose = self._pose
        is_filtered = measured.is_filtered
        if not is_filtered:
            measured = measured.copy_side_from(self.hypothesis)
        if compute_distance_deg(measured.bearing_deg, self.hypothesis.bearing_deg) > SAME_SIDE_DEG:
            self.last_flip_s = pose.t
        elif is_rotating and not is_filtered:  # motor noise rotates with the device, and would drag the track
            measured.move_bearing(self.hypothesis.bearing_deg)

        if pose.last_rotation_s < self.start_s or not (is_rotating or self._side_confidence_sum):
            self._initial_mirror_deg = measured.mirror_deg  # follows a walking talker
        if self._side_confidence_sum <= _FINAL_SIDE_CONFIDENCE_SUM:
            has_mirror_moved = compute_distance_deg(measured.mirror_deg, self._initial_mirror_deg) > SAME_SIDE_DEG
            is_resolved = pose.has_auxiliary_axis and measured.mirror_probability < _RESOLVED_MIRROR_PROBABILITY
            if has_mirror_moved or is_resolved:
                self._side_confidence_sum += measured.confidence
        if is_filtered and self._side_confidence_sum > _FINAL_SIDE_CONFIDENCE_SUM:
            measured.mirror_probability = 0.0  # a source at the mirror image is now another talker
        return measured


def _compute_weight(hypothesis: BearingHypothesis) -> float:
    return hypothesis.confidence**_CONFIDENCE_EXPONENT + 1e-12
