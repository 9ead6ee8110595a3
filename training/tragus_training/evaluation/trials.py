"""The scenes and recordings that methods are scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from tragus.framing import BLOCK_SIZE, HOP_SIZE, SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S
from tragus.models.array import ArrayModel, Coverage
from tragus.models.loading import AnyModel
from tragus.models.spatial import SpatialModel
from tragus.tools.replay.yaw_table import YawTable
from tragus_training.acoustics.array_response import ArrayResponse, simulate_free_field_pair, simulate_rigid_sphere
from tragus_training.acoustics.layouts import simulate_free_field_array, simulate_sphere_with_rear_microphones
from tragus_training.data.recordings import LabeledRecording, compute_hop_times_s
from tragus_training.scenes.generator import SceneGenerator
from tragus_training.scenes.scene import Scene
from tragus_training.sounds.sampler import SourceSampler

PAIR_COVERAGE = Coverage(is_full_circle=False, is_line=True)
HEAD_DIAMETER_M = 0.166  # of the rigid sphere that approximates KEMAR
_TEST_SEED = 3  # 0 to 2 are those of training, validation and `fit`
_TUNING_SEED = 4
_TUNING_SCENE_LIMITS = (8, 64)
_ROTATION_TURN_S = (2.0, 4.0)  # speaker turns that are long enough for the device to rotate
_SPHERE_TO_PAIR_DELAY_RATIO = 1.16  # at 30 degrees and speech frequencies


@dataclass(frozen=True, eq=False)
class Trial:
    """A scene, with the side information that methods and scoring use."""

    scene: Scene
    yaw_table: YawTable | None = None  # the reports of a device that rotates
    elevation_deg: np.ndarray | float | None = None  # constant or at each hop, of talkers with a known bearing
    recording_name: str | None = None  # None for a simulated scene
    block_size: int = BLOCK_SIZE  # samples from one prediction to the next
    coverage: Coverage = PAIR_COVERAGE  # the azimuths that the baselines search, and that are scored

    @classmethod
    def from_scene(cls, scene: Scene, coverage: Coverage = PAIR_COVERAGE) -> Self:
        times_s = compute_hop_times_s(len(scene.audio) // HOP_SIZE)
        yaw_table = None if scene.yaw_deg is None else YawTable("the scene's yaw", times_s, scene.yaw_deg)
        return cls(scene, yaw_table, 0.0, coverage=coverage)

    @classmethod
    def from_recording(cls, recording: LabeledRecording, steering: ArrayResponse, coverage: Coverage) -> Self:
        scene = replace(recording.to_scene(), array_response=steering)
        _, elevation_deg = recording.label.interpolate_directions(compute_hop_times_s(len(scene.audio) // HOP_SIZE))
        return cls(scene, recording.yaw_table, elevation_deg, str(recording.path), coverage=coverage)


TrialFactories = Sequence[Callable[[], Trial]]  # so that each trial is rendered in the worker that scores it


class EvaluationSplits(NamedTuple):
    test: TrialFactories
    tuning: TrialFactories  # for the baselines


def make_simulated_splits(
    generator: SceneGenerator, scene_count: int, coverage: Coverage = PAIR_COVERAGE
) -> EvaluationSplits:
    tuning_count = int(np.clip(scene_count // 4, *_TUNING_SCENE_LIMITS))
    return EvaluationSplits(
        [partial(_generate_trial, generator, coverage, (0, _TEST_SEED, index)) for index in range(scene_count)],
        [partial(_generate_trial, generator, coverage, (0, _TUNING_SEED, index)) for index in range(tuning_count)],
    )


def make_recorded_splits(
    recordings: Sequence[LabeledRecording], steering: ArrayResponse, model: AnyModel
) -> EvaluationSplits:
    """Test on `recordings`, and tune on synthetic scenes around `steering`."""
    coverage = get_coverage(model)
    generator = adapt_generator(make_synthetic_generator(steering), model)
    return EvaluationSplits(
        [partial(Trial.from_recording, recording, steering, coverage) for recording in recordings],
        make_simulated_splits(generator, 4 * len(recordings), coverage).tuning,
    )


def make_synthetic_generator(array_response: ArrayResponse) -> SceneGenerator:
    """Return a generator of synthetic speech and noise, which needs no corpus."""
    return SceneGenerator([array_response], [1], SourceSampler())


def enable_rotation(generator: SceneGenerator) -> SceneGenerator:
    """Return a copy whose scenes have a rotating device and talkers on the whole circle."""
    return replace(generator, conditions=replace(generator.conditions, kinds={"turning": 1.0}, turn_s=_ROTATION_TURN_S))


def adapt_generator(generator: SceneGenerator, model: AnyModel) -> SceneGenerator:
    """Return a generator for `model`. Unless it is a binaural pair's, its talkers are all around its microphones."""
    if is_binaural_pair(model):
        return generator
    conditions = replace(generator.conditions, off_plane=0, near_surface=0)  # neither keeps the true azimuth
    return SceneGenerator([infer_array_response(model)], [1], generator.sampler, conditions, is_full_circle=True)


def is_binaural_pair(model: AnyModel) -> bool:
    """Return whether the device has only a left and a right microphone."""
    return model.channel_count == 2 and not isinstance(model, ArrayModel)


def get_coverage(model: AnyModel) -> Coverage:
    if isinstance(model, ArrayModel):
        return model.coverage
    return PAIR_COVERAGE if is_binaural_pair(model) else Coverage(is_full_circle=True)


def infer_array_response(model: AnyModel) -> ArrayResponse:
    """Return the bare microphones or the rigid sphere that `model` assumes."""
    if isinstance(model, ArrayModel):
        return simulate_free_field_array(model.positions_mm / 1e3)
    if isinstance(model, SpatialModel) or model.info.kind == "frames":
        return simulate_rigid_sphere(HEAD_DIAMETER_M)
    right_lag, left_lag = np.interp([-30, 30], model.info.azimuths_deg, model.info.front_end.lags_samples)
    spacing_m = (left_lag - right_lag) / SAMPLE_RATE * SOUND_SPEED_M_S
    if model.info.geometry.kind == "pair":
        return simulate_free_field_pair(spacing_m)
    diameter_m = spacing_m / _SPHERE_TO_PAIR_DELAY_RATIO
    if model.rear_mm:
        return simulate_sphere_with_rear_microphones(diameter_m, model.rear_mm / 1e3)
    return simulate_rigid_sphere(diameter_m)


def _generate_trial(generator: SceneGenerator, coverage: Coverage, seed: Sequence[int]) -> Trial:
    return Trial.from_scene(generator.generate_scene(seed), coverage)
