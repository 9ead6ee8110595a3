"""Unit tests of the tracker on synthetic observations."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.motion import build_trajectory
from tragus.estimators.base import Candidate, DirectionMap, Observation
from tragus.geometry import compute_distance_deg, fold_deg, wrap_deg
from tragus.tracking.association import GATE_DEG, assign_tracks
from tragus.tracking.pose import Pose
from tragus.tracking.tracker import Tracker

BLOCK_S = 0.064
ESTIMATOR_LATENCY_S = 0.05
LOUD_DB = 60.0
QUIET_DB = 20.0
LATERAL_GRID_DEG = np.arange(-90.0, 91.0, 5.0)
CIRCLE_GRID_DEG = np.arange(-180.0, 180.0, 5.0)


class TrackerHarness:
    """A tracker fed by an ideal estimator.

    `yaw_trajectory` maps seconds to degrees; with None there are no yaw reports. `geometry` is "pair", "3d", "array"
    or "rear", which is a pair plus a noisy front-back likelihood at axis 90.
    """

    def __init__(self, yaw_trajectory=None, mount_deg=0.0, geometry="pair"):
        self.tracker = Tracker(mount_deg, has_elevation=geometry == "3d")
        self.yaw_trajectory = yaw_trajectory
        self.geometry = geometry
        self.axis_deg = 0.0
        self.t = 0.0
        self.yaw_noise_deg = 0.0
        self.targets_deg = []
        self.target_activity = []
        self._rng = np.random.default_rng(0)
        if yaw_trajectory:
            self.tracker.pose.report_yaw(yaw_trajectory(0.0), 0.0)

    def run_blocks(self, duration_s, *bearings_deg, level_db=LOUD_DB, confidence=0.95, speech_logit=10.0):
        """Return each block's sources for talkers at `bearings_deg`, each a number or a function of time."""
        history = []
        for _ in range(round(duration_s / BLOCK_S)):
            self.t += BLOCK_S
            if self.yaw_trajectory:
                noise_deg = self._rng.normal(0, self.yaw_noise_deg) if self.yaw_noise_deg else 0.0
                self.tracker.pose.report_yaw(self.yaw_trajectory(self.t) + noise_deg, self.t)
            azimuths_deg = [self._measure_azimuth_deg(bearing_deg) for bearing_deg in bearings_deg]
            self.tracker.predict_state(self.t)
            observations = self._build_observations(azimuths_deg, confidence, speech_logit)
            history.append(self.tracker.update_tracks(observations, level_db if azimuths_deg else QUIET_DB))
            self.targets_deg.append(self.tracker.get_target()[0])
            self.target_activity.append(self.tracker.is_target_active)
        return history

    def _measure_azimuth_deg(self, bearing_deg):
        bearing_deg = bearing_deg(self.t) if callable(bearing_deg) else bearing_deg
        yaw_deg = self.yaw_trajectory(self.t - ESTIMATOR_LATENCY_S) if self.yaw_trajectory else 0.0
        return wrap_deg(bearing_deg - yaw_deg - self.tracker.pose.mount_deg + self._rng.normal(0, 0.3))

    def _build_observations(self, azimuths_deg, confidence, speech_logit):
        if not azimuths_deg:
            return [Observation(self.t, False, axis_deg=self.axis_deg)]
        directions = None
        if self.geometry == "3d":
            candidates = tuple(Candidate(azimuth_deg, confidence, 20.0) for azimuth_deg in azimuths_deg)
        elif self.geometry == "array":
            candidates = tuple(Candidate(azimuth_deg, confidence, full_circle=True) for azimuth_deg in azimuths_deg)
            peak = np.exp(-0.5 * (wrap_deg(CIRCLE_GRID_DEG - azimuths_deg[0]) / 5) ** 2)
            directions = DirectionMap(CIRCLE_GRID_DEG, peak / peak.sum())
        else:
            candidates = tuple(Candidate(fold_deg(angle - self.axis_deg), confidence) for angle in azimuths_deg)
        observations = [
            Observation(
                self.t, True, candidates, directions=directions, axis_deg=self.axis_deg, speech_logit=speech_logit
            )
        ]
        if self.geometry == "rear":
            measured_sine = np.sin(np.radians(azimuths_deg[0] - 90)) + self._rng.normal(0, 0.7)
            likelihood = np.exp(-0.5 * ((np.sin(np.radians(LATERAL_GRID_DEG)) - measured_sine) / 0.7) ** 2)
            rear_map = DirectionMap(LATERAL_GRID_DEG, likelihood / likelihood.sum())
            observations.append(Observation(self.t, False, directions=rear_map, axis_deg=90.0))
        return observations


def collect_main_ids(history):
    return {sources[0].id for sources in history}


def compute_oscillation_deg(t):
    return 35 * np.sin(2.5 * t)


@given(st.lists(st.lists(st.integers(0, 20), min_size=3, max_size=3), min_size=1, max_size=3))
def test_assignment_minimizes_total_cost(costs_deg):
    def compute_total_cost(assignment):
        chosen_costs = [
            GATE_DEG if track is None else row[track] for row, track in zip(costs_deg, assignment, strict=True)
        ]
        return sum(cost if cost < GATE_DEG else 2 * GATE_DEG for cost in chosen_costs)

    assignment = assign_tracks([dict(enumerate(row)) for row in costs_deg])
    assigned_tracks = [track for track in assignment if track is not None]
    assert len(assigned_tracks) == len(set(assigned_tracks))
    assert compute_total_cost(assignment) == min(
        map(compute_total_cost, permutations([0, 1, 2, None, None, None], len(costs_deg)))
    )


def test_simultaneous_talkers_keep_ids_in_any_candidate_order():
    harness = TrackerHarness()
    first = harness.run_blocks(0.5, -40, 0, 9)[-1]
    later = harness.run_blocks(0.5, 9, -40, 0)[-1]
    assert [source.id for source in first] == [1, 2, 3]
    assert [source.id for source in later] == [3, 1, 2]


def test_id_expires_after_60_s():
    harness = TrackerHarness()
    harness.run_blocks(1, 30)
    harness.run_blocks(50)
    assert collect_main_ids(harness.run_blocks(1, 35)) == {1}
    harness.run_blocks(61)
    assert collect_main_ids(harness.run_blocks(1, 35)) == {2}


def test_tentative_tracks_do_not_evict_confirmed_id():
    harness = TrackerHarness()
    harness.run_blocks(1, 85)
    for bearing_deg in range(-90, 70, 13):
        harness.run_blocks(BLOCK_S, bearing_deg)
        harness.run_blocks(0.6)
    assert collect_main_ids(harness.run_blocks(1, 85)) == {1}


def test_without_yaw_source_is_in_front_and_smoothed():
    sources = [sources[0] for sources in TrackerHarness().run_blocks(4, 150)]
    assert {(source.behind, source.bearing_deg - source.azimuth_deg) for source in sources} == {(0.5, 0)}
    assert np.std([source.azimuth_deg for source in sources[10:]]) < 0.25
    assert sources[-1].azimuth_deg == pytest.approx(30, abs=0.5)


@pytest.mark.parametrize("yaw_trajectory", [None, lambda _: 0.0], ids=["no yaw", "stationary"])
def test_moving_talker_has_no_lag_and_keeps_id_past_known_bearing(yaw_trajectory):
    harness = TrackerHarness(yaw_trajectory)
    harness.run_blocks(1, 0)
    harness.run_blocks(1)
    history = harness.run_blocks(5, build_trajectory((harness.t, -50), (harness.t + 5, 50)))
    assert collect_main_ids(history) == {2}
    assert history[-1][0].azimuth_deg == pytest.approx(50, abs=1)


@pytest.mark.parametrize("bearing_deg", [17, 50, 110])
def test_constant_yaw_does_not_resolve_side(bearing_deg):
    source = TrackerHarness(lambda _: 23.4).run_blocks(60, bearing_deg)[-1][0]
    assert source.behind == 0.5
    assert source.azimuth_deg == pytest.approx(fold_deg(bearing_deg - 23.4), abs=1)


@given(
    bearing_deg=st.integers(-180, 180),
    rotation_deg=st.sampled_from([-60, -30, 30, 60]),
    mount_deg=st.sampled_from([0, 90, 180]),
)
def test_rotation_resolves_side_and_keeps_id(bearing_deg, rotation_deg, mount_deg):
    harness = TrackerHarness(build_trajectory((1, 170), (1.5, 170 + rotation_deg)), mount_deg)
    history = harness.run_blocks(2.5, bearing_deg)
    source = history[-1][0]
    assert compute_distance_deg(source.bearing_deg, bearing_deg) < 3
    assert compute_distance_deg(source.azimuth_deg, bearing_deg - 170 - rotation_deg) < 3
    absolute_azimuth_deg = compute_distance_deg(bearing_deg, 170 + rotation_deg + mount_deg)
    if abs(absolute_azimuth_deg - 90) > 15:
        assert source.behind == pytest.approx(float(absolute_azimuth_deg > 90), abs=0.1)
    assert collect_main_ids(history) == {1}
    assert compute_distance_deg(harness.tracker.get_utterance().bearing_deg, bearing_deg) < 10


def test_slow_rotation_resolves_side():
    source = TrackerHarness(lambda t: 8 * t).run_blocks(4, 170)[-1][0]
    assert source.behind > 0.9
    assert compute_distance_deg(source.bearing_deg, 170) < 3


def test_moving_talker_keeps_resolved_side():
    harness = TrackerHarness(build_trajectory((0.5, 0), (0.9, 30), (1.3, 0)))
    history = harness.run_blocks(7, build_trajectory((3, 140), (7, 220)))
    assert compute_distance_deg(history[-1][0].bearing_deg, 220) < 3
    assert collect_main_ids(history) == {1}


@pytest.mark.parametrize("geometry", ["pair", "3d", "array", "rear"])
@pytest.mark.parametrize("seats_deg", [(0, 90, 180, -90), (45, 135, -135, -45)])
def test_four_talkers_keep_ids_during_rotation(seats_deg, geometry):
    harness = TrackerHarness(lambda t: compute_oscillation_deg(t) + 25 * t, geometry=geometry)
    ids = {seat_deg: set() for seat_deg in seats_deg}
    for turn_index, seat_deg in enumerate([*seats_deg, *np.random.default_rng(0).choice(seats_deg, 16)]):
        source = harness.run_blocks(2, seat_deg)[-1][0]
        harness.run_blocks(turn_index % 3 * 0.5)
        assert compute_distance_deg(source.bearing_deg, seat_deg) < 5
        ids[seat_deg].add(source.id)
    assert sorted(map(len, ids.values())) == [1, 1, 1, 1]
    assert len(set.union(*ids.values())) == 4


def test_secondary_source_inherits_resolved_side():
    harness = TrackerHarness(lambda t: compute_oscillation_deg(min(t, 2 * np.pi / 2.5)))
    behind = harness.run_blocks(3, -150)[-1][0]
    harness.run_blocks(1)
    _, second = harness.run_blocks(1, 40, -150)[-1]
    assert second.id == behind.id
    assert second.bearing_deg == pytest.approx(-150, abs=2)
    assert second.behind > 0.9


def test_utterance_persists_and_compensates_rotation():
    harness = TrackerHarness(build_trajectory((3, 0), (4, 100)))
    harness.run_blocks(1)
    assert harness.tracker.get_utterance() is None
    harness.run_blocks(0.5, 30)
    assert harness.tracker.get_utterance().end is None
    harness.run_blocks(100)
    utterance = harness.tracker.get_utterance()
    assert (utterance.start, utterance.end) == pytest.approx((17 * BLOCK_S, 24 * BLOCK_S))
    assert (utterance.bearing_deg, utterance.azimuth_deg) == pytest.approx((30, -70), abs=1)
    assert harness.targets_deg[0] == 0
    assert harness.targets_deg[-1] == pytest.approx(-70, abs=1)


def test_utterance_bearing_is_weighted_by_confidence():
    harness = TrackerHarness()
    harness.run_blocks(0.5, 30)
    harness.run_blocks(0.3, 38, confidence=0.4)
    harness.run_blocks(0.4, -50, confidence=0.5)
    assert harness.tracker.get_utterance().azimuth_deg == pytest.approx(30, abs=1)


@pytest.mark.parametrize(
    ("loud_s", "level_db", "is_selected"),
    [(0.128, LOUD_DB, False), (1.0, LOUD_DB - 18, False), (0.32, LOUD_DB - 6, True)],
    ids=["tentative", "distant", "word"],
)
def test_tentative_or_distant_segment_does_not_replace_utterance_or_target(loud_s, level_db, is_selected):
    harness = TrackerHarness()
    harness.run_blocks(0.6, 30)
    harness.run_blocks(0.8)
    harness.run_blocks(loud_s, -40, level_db=level_db)
    harness.run_blocks(0.5, -40, level_db=QUIET_DB)  # the VAD's hangover
    expected_deg = -40 if is_selected else 30
    assert harness.tracker.get_utterance().azimuth_deg == pytest.approx(expected_deg, abs=1)
    assert harness.targets_deg[-1] == pytest.approx(expected_deg, abs=1)


def test_target_is_kept_during_overlap_until_its_talker_stops():
    harness = TrackerHarness()
    harness.run_blocks(0.5, 40)
    for _ in range(4):
        harness.run_blocks(0.5, -20, 40)
        harness.run_blocks(0.4, -20)  # the target is briefly masked
        harness.run_blocks(0.2, 40, -20)
    assert np.array(harness.targets_deg[5:]) == pytest.approx(40, abs=1)
    harness.run_blocks(1.5, -20)
    assert harness.targets_deg[-1] == pytest.approx(-20, abs=1)


def test_retraction_restores_previous_utterance_and_target():
    harness = TrackerHarness()
    harness.run_blocks(1, 30)
    harness.run_blocks(1, -50)
    harness.tracker.retract_tracks(0.9)
    assert (harness.tracker.get_utterance().azimuth_deg, harness.tracker.get_target()[0]) == pytest.approx(
        (30, 30), abs=1
    )
    harness.tracker.retract_tracks(0.0)
    assert (harness.tracker.get_utterance(), harness.tracker.get_target()[0]) == (None, 0)


def test_rotation_during_vad_hangover_does_not_move_bearing():
    harness = TrackerHarness(build_trajectory((1, 0), (1.4, 20)))
    harness.run_blocks(1, 30)
    stale = harness.run_blocks(0.5, lambda t: 30 + harness.yaw_trajectory(t), level_db=QUIET_DB)
    assert stale[-1][0].bearing_deg == pytest.approx(30, abs=2)


@pytest.mark.parametrize(
    ("sector", "bearing_deg", "is_reported"),
    [
        ((-60, -30), -45, False),
        ((-60, -30), -20, True),
        ((-30, -60), -45, True),
        ((350, 10), -5, False),
        ((120, 150), 135, False),  # behind, and so measured at 45
        ((90, 270), 45, True),
    ],
)
def test_sector_extends_counterclockwise_from_first_bearing(sector, bearing_deg, is_reported):
    harness = TrackerHarness()
    harness.tracker.ignored_sectors = (sector,)
    assert bool(harness.run_blocks(1, bearing_deg)[-1]) == is_reported
    assert bool(harness.tracker.get_utterance()) == is_reported


def test_sector_is_fixed_in_world_frame_and_keeps_other_talkers():
    harness = TrackerHarness(lambda t: compute_oscillation_deg(t) + 30 * t)
    harness.tracker.ignored_sectors = ((100, 130),)
    assert not any(harness.run_blocks(8, 115))
    harness = TrackerHarness(lambda _: 90.0)
    harness.tracker.ignored_sectors = ((100, 130),)
    [source] = harness.run_blocks(1, 115, 40)[-1]
    assert source.bearing_deg == pytest.approx(40, abs=1)


def test_ignored_rear_source_is_not_reported_at_mirror_after_another_talker():
    harness = TrackerHarness(build_trajectory((0.5, 0), (1, -25)))
    harness.tracker.ignored_sectors = ((92, 132),)
    harness.run_blocks(2, 170)
    sources = [source for block in harness.run_blocks(1, 112) for source in block]
    assert all(compute_distance_deg(source.bearing_deg, 170) < 12 for source in sources)


def test_yaw_interpolation_wraps_and_accepts_out_of_order_reports():
    pose = Pose()
    for t, yaw_deg in [(0.2, -170), (0.1, 170), (9.0, 0)]:
        pose.report_yaw(yaw_deg, t)
    pose.advance_time(0.25)
    assert compute_distance_deg(pose.yaw_deg, -170) == 0
    assert compute_distance_deg(pose.origin_deg + pose.interpolate_filter_heading_deg(0.15), 180) < 1e-9


def test_late_yaw_reports_are_extrapolated_until_timeout():
    pose = Pose()
    for t in np.arange(0, 1.001, 0.02):
        pose.report_yaw(90 * t, t, latency_s=0.15)
    pose.advance_time(1.1)
    pose.advance_time(1.15)
    assert pose.yaw_deg == pytest.approx(90 * 1.15)
    for t in np.arange(1.2, 2, BLOCK_S):
        pose.advance_time(t)
    assert pose.yaw_deg == pytest.approx(90)


@given(st.lists(st.tuples(st.floats(-400, 400), st.floats(0, 1)), max_size=30))
def test_yaw_increments_sum_exactly_in_any_order(increments):
    pose = Pose()
    for yaw_delta_deg, t in increments:
        pose.rotate_yaw(yaw_delta_deg, t)
    pose.advance_time(1.0)
    assert compute_distance_deg(pose.yaw_deg, sum(yaw_delta_deg for yaw_delta_deg, _ in increments)) < 1e-9


@pytest.mark.parametrize("yaw_trajectory", [None, lambda _: 40.0], ids=["no yaw", "stationary"])
@pytest.mark.parametrize(("geometry", "duration_s"), [("array", 0.3), ("rear", 0.6)])
@pytest.mark.parametrize("bearing_deg", [0, 20, 170, 180, -178, -110])
def test_side_is_resolved_without_rotation(bearing_deg, geometry, duration_s, yaw_trajectory):
    harness = TrackerHarness(yaw_trajectory, geometry=geometry)
    azimuth_deg = bearing_deg - (yaw_trajectory(0) if yaw_trajectory else 0)
    source = harness.run_blocks(duration_s, bearing_deg)[-1][0]
    assert compute_distance_deg(source.bearing_deg, bearing_deg) < 2
    assert source.behind == pytest.approx(float(compute_distance_deg(azimuth_deg, 0) > 90), abs=0.1)
    assert compute_distance_deg(harness.tracker.get_utterance().bearing_deg, bearing_deg) < 2
    assert compute_distance_deg(harness.targets_deg[-1], azimuth_deg) < 2


@pytest.mark.parametrize("geometry", ["array", "rear"])
@pytest.mark.parametrize("pause_s", [0.0, 0.3, 1.0])
def test_talkers_at_mirror_bearings_get_distinct_ids_without_yaw(geometry, pause_s):
    harness = TrackerHarness(geometry=geometry)
    ids = []
    for bearing_deg in 3 * [30, 150]:
        source = harness.run_blocks(2, bearing_deg)[-1][0]
        harness.run_blocks(pause_s)
        assert compute_distance_deg(source.bearing_deg, bearing_deg) < 2
        assert compute_distance_deg(harness.targets_deg[-1], bearing_deg) < 2
        ids.append(source.id)
    assert ids == 3 * [1, 2]


@pytest.mark.parametrize("yaw_trajectory", [None, compute_oscillation_deg], ids=["no yaw", "rotating"])
def test_full_circle_track_keeps_id_around_circle(yaw_trajectory):
    harness = TrackerHarness(yaw_trajectory, geometry="array")
    history = harness.run_blocks(18, lambda t: 20 * t)
    assert collect_main_ids(history) == {1}
    assert compute_distance_deg(history[-1][0].bearing_deg, 20 * harness.t) < 6


def test_full_circle_side_is_uncertain_at_90_degrees():
    source = TrackerHarness(geometry="array").run_blocks(1, 90, confidence=0.7)[-1][0]
    assert source.behind == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("yaw_trajectory", [None, lambda _: 0.0], ids=["no yaw", "stationary"])
def test_full_circle_sector_has_no_mirror(yaw_trajectory):
    harness = TrackerHarness(yaw_trajectory, geometry="array")
    harness.tracker.ignored_sectors = ((120, 150),)
    history = harness.run_blocks(1, 45, 135)
    assert all(len(sources) == 1 and compute_distance_deg(sources[0].bearing_deg, 45) < 2 for sources in history)


@pytest.mark.parametrize("pause_s", [0.0, 1.0])
def test_side_and_id_persist_when_array_degrades_to_pair(pause_s):
    harness = TrackerHarness(geometry="array")
    harness.run_blocks(1, -160)
    harness.run_blocks(pause_s)
    harness.geometry, harness.axis_deg = "pair", 45.0
    history = harness.run_blocks(1, -160)
    assert all(compute_distance_deg(sources[0].bearing_deg, -160) < 2 for sources in history)
    assert collect_main_ids(history) == {1}
    assert harness.run_blocks(1, 10)[-1][0].bearing_deg == pytest.approx(10, abs=2)


def test_lock_follows_its_talker_and_rejects_others_until_timeout():
    harness = TrackerHarness()
    harness.run_blocks(1, -40)
    harness.tracker.lock(25, until_s=8.0)
    harness.run_blocks(1, -40)
    assert (harness.targets_deg[-1], harness.target_activity[-1]) == (25, False)
    harness.run_blocks(2, build_trajectory((2, 30), (4, 70)))
    assert harness.target_activity[-1]
    harness.run_blocks(3.5, -40)
    assert (harness.targets_deg[-1], harness.target_activity[-1]) == (pytest.approx(70, abs=2), False)
    harness.run_blocks(1, -40)
    assert (harness.targets_deg[-1], harness.target_activity[-1]) == (pytest.approx(-40, abs=1), True)


def test_lock_keeps_unresolved_rear_side_until_unlocked():
    harness = TrackerHarness()
    harness.tracker.lock(145, until_s=np.inf)
    harness.run_blocks(1, -20, 150)
    assert (harness.targets_deg[-1], harness.target_activity[-1]) == (pytest.approx(150, abs=1), True)
    harness.tracker.unlock()
    harness.run_blocks(1)
    assert (harness.targets_deg[-1], harness.target_activity[-1]) == (pytest.approx(150, abs=1), False)
    harness.run_blocks(1, -20)
    assert harness.targets_deg[-1] == pytest.approx(-20, abs=1)


def test_lock_follows_its_talker_to_side_resolved_by_rotation():
    harness = TrackerHarness(build_trajectory((1, 0), (1.5, 40)))
    harness.run_blocks(0.8, 150)
    harness.tracker.lock(harness.tracker.get_utterance().bearing_deg, until_s=np.inf)
    harness.run_blocks(2, 150)
    assert harness.targets_deg[-1] == pytest.approx(110, abs=3)


def test_target_is_active_from_first_block_after_pause():
    harness = TrackerHarness()
    harness.run_blocks(1, 30)
    harness.run_blocks(1)
    harness.run_blocks(BLOCK_S, 30)
    assert harness.target_activity[-2:] == [False, True]


@pytest.mark.parametrize("bearing_deg", [30, 150])
def test_rotation_resolves_side_despite_yaw_noise(bearing_deg):
    harness = TrackerHarness(build_trajectory((3, 0), (3.5, 40)))
    harness.yaw_noise_deg = 1.0
    assert harness.run_blocks(3, bearing_deg)[-1][0].behind == 0.5
    source = harness.run_blocks(8, bearing_deg)[-1][0]
    assert compute_distance_deg(source.bearing_deg, bearing_deg) < 4
    assert source.behind == pytest.approx(float(bearing_deg > 90), abs=0.1)


def test_new_talker_does_not_inherit_previous_talkers_side():
    harness = TrackerHarness(build_trajectory((0.5, 0), (0.9, 30), (1.3, 0)))
    assert harness.run_blocks(4, 150)[-1][0].behind > 0.9
    source = harness.run_blocks(1, -40)[-1][0]
    assert (source.bearing_deg, source.behind) == (pytest.approx(-40, abs=1), pytest.approx(0.5, abs=0.05))


def test_first_yaw_report_sets_world_frame_without_rotation():
    harness = TrackerHarness()
    harness.run_blocks(1, 45)
    harness.tracker.pose.report_yaw(170, harness.t)
    assert harness.tracker.predict_state(harness.t + 0.001) == 0
    utterance = harness.tracker.get_utterance()
    assert (utterance.azimuth_deg, utterance.bearing_deg) == pytest.approx((45, -145), abs=1)
    assert harness.tracker.get_target()[0] == pytest.approx(45, abs=1)
    harness.yaw_trajectory = lambda _: 170.0
    source = harness.run_blocks(1, -145)[-1][0]
    assert (source.id, source.behind) == (1, pytest.approx(0.5, abs=0.01))
    assert (source.azimuth_deg, source.bearing_deg) == pytest.approx((45, -145), abs=1)


def test_lock_with_first_yaw_report_is_in_world_frame():
    harness = TrackerHarness(lambda _: 170.0)
    harness.tracker.lock(-160, until_s=np.inf)
    harness.run_blocks(BLOCK_S)
    assert harness.targets_deg[-1] == 30


@pytest.mark.parametrize("bearings_deg", [(50, -30), (-30, 50), (-30,)], ids=["second", "main", "masking"])
def test_caller_over_continuous_source_is_utterance_for_one_second(bearings_deg):
    harness = TrackerHarness()
    for _ in range(3):
        harness.run_blocks(8, 50)
        assert harness.tracker.get_utterance().azimuth_deg == pytest.approx(50, abs=1)
        start_s = harness.t
        harness.run_blocks(0.8, *bearings_deg, level_db=LOUD_DB + 5, confidence=0.8)
        harness.run_blocks(1.2, 50)
        utterance = harness.tracker.get_utterance()
        assert utterance.azimuth_deg == pytest.approx(-30, abs=1)
        assert (utterance.start, utterance.end) == pytest.approx((start_s, start_s + 0.8), abs=0.1)


def test_reply_in_dialog_replaces_utterance_without_delay():
    harness = TrackerHarness()
    for bearing_deg in 5 * [40, -20]:
        harness.run_blocks(0.4, bearing_deg)
        assert harness.tracker.get_utterance().azimuth_deg == pytest.approx(bearing_deg, abs=1)
        harness.run_blocks(1.6, bearing_deg)


@pytest.mark.parametrize(("speech_logit", "expected_deg"), [(3.5, 40), (8.0, -45)], ids=["bark", "speech"])
def test_marginal_vad_detection_does_not_take_target(speech_logit, expected_deg):
    harness = TrackerHarness()
    harness.run_blocks(1, 40)
    harness.run_blocks(2)
    harness.run_blocks(1.5, -45, speech_logit=speech_logit)
    assert harness.targets_deg[-1] == pytest.approx(expected_deg, abs=1)


def test_crowd_yields_target_to_louder_talker_and_does_not_retake_it():
    harness = TrackerHarness()
    harness.run_blocks(5, -60, level_db=LOUD_DB - 10, speech_logit=7.0)
    assert harness.targets_deg[-1] == pytest.approx(-60, abs=1)
    harness.run_blocks(0.5, 20, -60)
    assert harness.targets_deg[-1] == pytest.approx(20, abs=1)
    harness.run_blocks(30, -60, level_db=LOUD_DB - 10, speech_logit=7.0)
    assert harness.targets_deg[-1] == pytest.approx(20, abs=1)


def test_softer_talker_above_noise_floor_becomes_target():
    harness = TrackerHarness()
    harness.run_blocks(1)
    harness.run_blocks(2, 20)
    harness.run_blocks(0.5, -60, level_db=LOUD_DB - 10, speech_logit=8.0)
    assert harness.targets_deg[-1] == pytest.approx(-60, abs=1)


@pytest.mark.parametrize("yaw_trajectory", [None, lambda _: 0.0], ids=["no yaw", "stationary"])
@pytest.mark.parametrize("fraction", [0.2, 0.35, 0.5, 0.8])
def test_measurement_between_two_talkers_creates_no_id_and_moves_no_target(fraction, yaw_trajectory):
    harness = TrackerHarness(yaw_trajectory)
    ids = set()
    for bearing_deg, next_deg in 5 * [(-23, 8), (8, 52), (52, -23)]:
        history = harness.run_blocks(2, bearing_deg)
        history += harness.run_blocks(BLOCK_S, bearing_deg + fraction * (next_deg - bearing_deg), confidence=0.6)
        assert all(history)
        assert harness.targets_deg[-1] == pytest.approx(bearing_deg, abs=1.5)
        ids |= {source.id for sources in history for source in sources}
    assert ids == {1, 2, 3}


def test_new_talker_in_stable_group_is_reported_within_four_blocks():
    harness = TrackerHarness()
    for bearing_deg in 20 * [40, -20]:
        harness.run_blocks(1, bearing_deg)
    source = harness.run_blocks(4 * BLOCK_S, 10)[-1][0]
    assert (source.id, source.azimuth_deg) == (3, pytest.approx(10, abs=1))


def test_new_talker_is_reported_at_once_when_all_ids_are_in_use():
    harness = TrackerHarness()
    for bearing_deg in range(-90, 60, 16):
        harness.run_blocks(1.2, bearing_deg)
    assert harness.run_blocks(BLOCK_S, 80, confidence=0.5)[0][0].azimuth_deg == pytest.approx(80, abs=1)


def test_fast_talker_keeps_id():
    assert collect_main_ids(TrackerHarness().run_blocks(2, lambda t: 60 * t - 60)) == {1}


def test_small_corrections_after_rotation_are_real_rotation():
    pose = Pose()
    yaws_deg = [0, 0, 10, 20, 30, 30, 27, 27, 29]
    pose.report_yaw_batch(yaws_deg, [index * BLOCK_S for index in range(len(yaws_deg))])
    rotations_deg = [pose.advance_time(index * BLOCK_S) for index in range(len(yaws_deg))]
    assert rotations_deg == pytest.approx(np.diff(yaws_deg, prepend=0))
