"""Front-back resolution by a histogram Bayes filter over the main talker's bearing in the world frame.

A talker at the bearing b has the lateral angle fold(b - f) for a pair whose broadside is at the bearing f. So has the
mirror image 2f + 180 - b. A rotation by d leaves the talker in place and moves the image by 2d, and a pair on another
axis has another image, so only the true bearing keeps its probability. Each block computes

    belief(b) <- ((1 - j) diffuse(belief)(b) + j prior(b)) * product over observations of (p(fold(b - f)) + floor) ** w

where p is an observation's direction map, j is the probability of a change of talker, and the diffusion models
walking. The exponent w of the first observation is low while the device is stationary, because a recurrent
estimator's outputs are then correlated. Every exponent is near 0 in the gaps between words.

f changes only with real rotation. A sensor's noise or drift would accumulate into false evidence of the side.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct

from tragus.estimators.base import Candidate, DirectionMap, Observation
from tragus.geometry import compute_distance_deg, wrap_deg
from tragus.tracking.belief import add_prior_peak, multiply_likelihood, update_belief
from tragus.tracking.hypothesis import BearingHypothesis
from tragus.tracking.pose import Pose
from tragus.tracking.posterior import BEARING_COUNT, BearingEstimate, estimate_bearing
from tragus.tracking.rotation import JITTER_DEG

# The filter, tuned on validation scenes.
_ESTIMATOR_LATENCY_S = 0.055  # mean age of the sound behind a direction map
_ROTATING_EXPONENT = 1.2  # rotation decays the estimator's recurrent state, so its outputs become independent
_STATIONARY_EXPONENT = 0.45
_FAST_ROTATION_DEG = 7.0  # per block; gives the full _ROTATING_EXPONENT
_INDEPENDENCE_DECAY = 0.8  # per block
_SWITCH_PROBABILITY = 0.003  # j during continuous speech
_AUXILIARY_SWITCH_PROBABILITY = 0.05  # j with a second axis, which resolves the side again within a word
_ROTATING_SWITCH_PROBABILITY = 0.00005  # j during rotation, when a new source is more likely the motor
_PAUSE_TIME_CONSTANT_S = 0.7  # of the rise of j to 1 during a pause
_KNOWN_BEARING_ODDS = 5.0  # prior odds of a known talker's bearing against any other

# The reported bearing, tuned on validation scenes.
_MEASUREMENT_DECAY_DEG = 1.0  # rotation that reduces the measurement weight to 1/e
_MEASUREMENT_RECOVERY_S = 2.0
_MAX_PENDING_WALK_DEG = 3.0  # largest talker motion within the latency of a yaw report
_MAX_PENDING_ROTATION_DEG = 30.0  # largest device rotation within it

# The direction map that is synthesized for an observation without one.
_CANDIDATE_STD_DEG = 6.0
_LATERAL_GRID_DEG = np.arange(-90.0, 91.0, 2.0)
_CIRCLE_GRID_DEG = np.arange(-180.0, 181.0, 2.0)

_FLAT_LIKELIHOOD = np.ones(BEARING_COUNT)


class _Measurement(Struct, gc=False):
    """One block's input to the filter. `auxiliary_likelihood` is the (360,) product of the further observations."""

    t: float
    axis_deg: float
    candidate: Candidate
    azimuths_deg: np.ndarray
    probabilities: np.ndarray
    auxiliary_likelihood: np.ndarray
    exponent: float
    switch_probability: float
    broadside_deg: int = 0  # when the sound arrived; a late yaw report may revise it


class BearingHistogramFilter:
    """The filter of the main talker's bearing.

    Attributes:
        is_running: Whether the belief includes the most recent block of speech.
    """

    def __init__(self, pose: Pose) -> None:
        self.is_running = False
        self._pose = pose
        self._prior = np.full(BEARING_COUNT, 1 / BEARING_COUNT)
        self._belief = self._prior.copy()
        self._committed: _Measurement | None = None  # the newest measurement in `_belief`
        self._pending: list[_Measurement] = []  # measurements whose yaw has not been reported yet
        self._independence = 0.0  # from 0 to 1: how far recent rotation has decayed the estimator's state
        self._measurement_weight = 1.0
        self._bearing_deg = math.nan  # as last reported, in the filter's frame
        self._elevation_deg: float | None = None  # of the last candidate that was not an outlier

    def set_prior(self, known_talkers: Iterable[tuple[BearingHypothesis, float]]) -> None:
        """Favor the bearings of known talkers, each given with its track score from 0 to 1."""
        self._prior = self._build_distribution((known, _KNOWN_BEARING_ODDS * score) for known, score in known_talkers)

    def initialize_belief(self, hypothesis: BearingHypothesis) -> None:
        """Continue from a talker who was tracked without the filter."""
        self._belief = self._build_distribution([(hypothesis, 1 / _SWITCH_PROBABILITY)])

    def update_bearing(
        self, observations: Sequence[Observation], activity_weight: float, pause_s: float
    ) -> BearingHypothesis:
        """Return the main talker's hypothesis after a block of speech that follows `pause_s` without any."""
        self.is_running = True
        self._update_measurement_weight(activity_weight, pause_s)
        measurement = self._build_measurement(observations, activity_weight, pause_s)
        if self._pending or measurement.t - _ESTIMATOR_LATENCY_S > self._pose.confirmed_until_s:
            hypothesis = self._update_with_extrapolated_yaw(measurement)
        else:
            self._committed = measurement
            hypothesis = self._build_hypothesis(self._apply_measurement(self._belief, measurement), measurement)
        self._bearing_deg = hypothesis.bearing_deg
        frame_offset_deg = self._pose.heading_deg - self._pose.filter_heading_deg
        hypothesis.bearing_deg += frame_offset_deg
        hypothesis.mirror_deg += frame_offset_deg
        return hypothesis

    def _build_distribution(self, peaks: Iterable[tuple[BearingHypothesis, float]]) -> np.ndarray:
        """Return a uniform (360,) distribution plus peaks of the given heights, each split over its two sides."""
        frame_offset_deg = self._pose.heading_deg - self._pose.filter_heading_deg
        odds = np.ones(BEARING_COUNT)
        for known, height in peaks:
            add_prior_peak(odds, known.bearing_deg - frame_offset_deg, height * (1 - known.mirror_probability))
            add_prior_peak(odds, known.mirror_deg - frame_offset_deg, height * known.mirror_probability)
        return odds / odds.sum()

    def _update_measurement_weight(self, activity_weight: float, pause_s: float) -> None:
        """Update the weight of the measured azimuth against the posterior mean.

        The measured azimuth is more precise and follows a walker without lag, but rotation leaves it stale.
        """
        pose = self._pose
        if pause_s:
            self._measurement_weight = min((pose.t - pose.last_rotation_s) / _MEASUREMENT_RECOVERY_S, 1.0)
        elif self._measurement_weight < 1:
            recovery = activity_weight * (pose.t - pose.previous_t) / _MEASUREMENT_RECOVERY_S
            self._measurement_weight = min(self._measurement_weight + recovery, 1.0)
        rotation_deg = abs(pose.rotation_deg) - JITTER_DEG
        if rotation_deg > 0:
            self._measurement_weight *= math.exp(-rotation_deg / _MEASUREMENT_DECAY_DEG)

    def _build_measurement(
        self, observations: Sequence[Observation], activity_weight: float, pause_s: float
    ) -> _Measurement:
        pose = self._pose
        primary = observations[0]
        candidate = primary.candidates[0]
        directions = primary.directions or _synthesize_direction_map(candidate)
        self._independence *= _INDEPENDENCE_DECAY
        if pose.rotation_deg:
            self._independence = max(self._independence, min(abs(pose.rotation_deg) / _FAST_ROTATION_DEG, 1.0))
        exponent = _STATIONARY_EXPONENT + (_ROTATING_EXPONENT - _STATIONARY_EXPONENT) * self._independence
        steady_probability = _AUXILIARY_SWITCH_PROBABILITY if len(observations) > 1 else _SWITCH_PROBABILITY
        switch_probability = _ROTATING_SWITCH_PROBABILITY if pose.last_rotation_s == pose.t else steady_probability
        if pause_s:
            switch_probability = 1 - (1 - steady_probability) * math.exp(-pause_s / _PAUSE_TIME_CONSTANT_S)
        return _Measurement(
            primary.t,
            primary.axis_deg,
            candidate,
            directions.azimuths_deg,
            directions.probabilities,
            _combine_auxiliary_maps(observations, activity_weight) if len(observations) > 1 else _FLAT_LIKELIHOOD,
            exponent * activity_weight,
            switch_probability,
        )

    def _apply_measurement(self, belief: np.ndarray, measurement: _Measurement) -> BearingEstimate:
        """Update `belief` in place. The returned estimate is valid only for a measurement of the current block."""
        pose = self._pose
        candidate = measurement.candidate
        sound_heading_deg = pose.interpolate_filter_heading_deg(measurement.t - _ESTIMATOR_LATENCY_S)
        measurement.broadside_deg = round(sound_heading_deg + measurement.axis_deg)
        return update_belief(
            belief,
            self._prior,
            measurement.azimuths_deg,
            measurement.probabilities,
            measurement.auxiliary_likelihood,
            measurement.switch_probability,
            measurement.exponent,
            measurement.broadside_deg,
            pose.filter_heading_deg + measurement.axis_deg,
            self._bearing_deg,
            float(candidate.azimuth_deg),
            float(candidate.confidence),
            self._measurement_weight,
            candidate.full_circle,
        )

    def _update_with_extrapolated_yaw(self, measurement: _Measurement) -> BearingHypothesis:
        """Use the pending measurements only where an extrapolation error of the yaw cannot explain their effect."""
        measurement.probabilities = measurement.probabilities.copy()
        self._pending.append(measurement)
        while self._pending and self._pending[0].t - _ESTIMATOR_LATENCY_S <= self._pose.confirmed_until_s:
            self._committed = self._pending.pop(0)
            self._apply_measurement(self._belief, self._committed)
        tentative_belief = self._belief.copy()
        for pending in self._pending:
            self._apply_measurement(tentative_belief, pending)
        tentative = self._estimate_hypothesis(tentative_belief, measurement)
        follows_pause = any(pending.switch_probability > _AUXILIARY_SWITCH_PROBABILITY for pending in self._pending)
        if self._committed is None or follows_pause:
            return tentative
        committed = self._estimate_hypothesis(self._belief, self._committed)
        difference_deg = compute_distance_deg(tentative.bearing_deg, committed.bearing_deg)
        return committed if _MAX_PENDING_WALK_DEG < difference_deg < _MAX_PENDING_ROTATION_DEG else tentative

    def _estimate_hypothesis(self, belief: np.ndarray, measurement: _Measurement) -> BearingHypothesis:
        candidate = measurement.candidate
        estimate = estimate_bearing(
            belief,
            self._pose.filter_heading_deg + measurement.axis_deg,
            self._bearing_deg,
            float(candidate.azimuth_deg),
            self._pose.interpolate_filter_heading_deg(measurement.t) + measurement.axis_deg,
            float(candidate.confidence),
            self._measurement_weight,
            candidate.full_circle,
        )
        return self._build_hypothesis(estimate, measurement)

    def _build_hypothesis(self, estimate: BearingEstimate, measurement: _Measurement) -> BearingHypothesis:
        bearing_deg, mirror_probability, behind, confidence, std_deg, is_outlier = estimate
        candidate = measurement.candidate
        if not is_outlier or self._elevation_deg is None:
            self._elevation_deg = candidate.elevation_deg
        mirror_deg = 2 * measurement.broadside_deg + 180 - bearing_deg
        return BearingHypothesis(
            bearing_deg,
            mirror_deg,
            mirror_probability,
            behind,
            confidence,
            self._elevation_deg,
            std_deg,
            candidate.full_circle,
        )


def _combine_auxiliary_maps(observations: Sequence[Observation], exponent: float) -> np.ndarray:
    """Return the (360,) product of the maps of `observations[1:]`, relative to the first observation's broadside."""
    likelihood = _FLAT_LIKELIHOOD.copy()
    for observation in observations[1:]:
        if directions := observation.directions:
            axis_deg = round(observation.axis_deg - observations[0].axis_deg)
            multiply_likelihood(likelihood, directions.azimuths_deg, directions.probabilities, exponent, axis_deg)
    return likelihood


def _synthesize_direction_map(candidate: Candidate) -> DirectionMap:
    """Return a peak whose mass is the candidate's confidence, over a uniform floor."""
    error_probability = 1 - candidate.confidence
    is_binaural_3d = candidate.elevation_deg is not None and not candidate.full_circle
    grid_deg = _CIRCLE_GRID_DEG if is_binaural_3d or candidate.full_circle else _LATERAL_GRID_DEG
    peaks = _compute_gaussian(grid_deg - candidate.azimuth_deg)
    if is_binaural_3d:  # its most frequent error is a front-back confusion
        peaks += error_probability * _compute_gaussian(grid_deg - (180 - candidate.azimuth_deg))
    return DirectionMap(grid_deg, candidate.confidence * peaks / peaks.sum() + error_probability / len(grid_deg))


def _compute_gaussian(offsets_deg: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * (wrap_deg(offsets_deg) / _CANDIDATE_STD_DEG) ** 2)
