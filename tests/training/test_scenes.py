"""The scene renderer, the scene generator and data sets of scenes."""

import os
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from support.sounds import RATE, get_array_response
from tragus.audio.samples import to_q31
from tragus.features.front_end import FrontEnd
from tragus.features.settings import FrontEndSettings
from tragus.framing import HOP_SIZE
from tragus.geometry import SOUND_SPEED_M_S, fold_deg
from tragus.models.aperture import compute_lags
from tragus_training.acoustics.array_response import DIRECTION_GRID, simulate_free_field_pair, simulate_rigid_sphere
from tragus_training.acoustics.mounting import MountedArrayResponse, Surface
from tragus_training.data.dataset import Dataset, write_dataset
from tragus_training.learning.grid import AZIMUTHS_DEG, make_front_end_settings
from tragus_training.scenes.brir import BrirSet
from tragus_training.scenes.conditions import SCENE_KINDS, Conditions
from tragus_training.scenes.generator import SceneGenerator
from tragus_training.scenes.microphones import simulate_microphones
from tragus_training.scenes.renderer import MovingResponse, SceneRenderer, spatialize_loop
from tragus_training.sounds.sampler import SourceSampler


def make_generator(kind, **conditions):
    return SceneGenerator([get_array_response()], [1], SourceSampler(), Conditions({kind: 1}, scene_s=4, **conditions))


@pytest.mark.parametrize("channel_count", [2, 3, 8])
def test_renderer_applies_delays_level_and_labels(channel_count):
    dry = np.random.default_rng(0).standard_normal(20 * HOP_SIZE)
    renderer = SceneRenderer(channel_count, 40 * HOP_SIZE)
    renderer.add_talker(dry, np.eye(channel_count), 10 * HOP_SIZE, lateral_deg=30, level_db=-20, bearing_deg=150)
    scene = renderer.build_scene(renderer.mixture)
    for channel in range(channel_count):
        expected = np.roll(np.pad(0.1 * dry / dry.std(), 10 * HOP_SIZE), channel)
        np.testing.assert_allclose(scene.audio[:, channel], expected, atol=1e-3)
    (turn,) = scene.turns
    assert np.flatnonzero(turn.power).tolist() == list(range(10, 30))
    assert (set(turn.lateral_deg), set(turn.bearing_deg)) == ({30}, {150})


def test_moving_response_without_motion_equals_static_response():
    rng = np.random.default_rng(0)
    dry = np.pad(rng.standard_normal(8 * HOP_SIZE), HOP_SIZE)  # the cross-fade tapers the first and last half hop
    reflections, direct = rng.standard_normal((2, 4, 128))
    moving, static = SceneRenderer(4, 12 * HOP_SIZE), SceneRenderer(4, 12 * HOP_SIZE)
    moving.add_source(dry, MovingResponse(reflections, np.stack([direct] * 10)))
    static.add_source(dry, reflections + direct)
    np.testing.assert_allclose(moving.mixture, static.mixture, atol=1e-4)


def test_negative_start_keeps_reverberation_of_earlier_samples():
    renderer = SceneRenderer(1, 4)
    renderer.add_source(np.array([2.0, 0, 0, 0, 0, 0]), np.array([[1.0, 0, 0.5, -0.5]]), start_sample=-2)
    assert renderer.mixture[0] == pytest.approx(np.sqrt(2) * np.array([1, -1, 0, 0]), abs=1e-6)


def test_looped_noise_has_requested_snr_and_independent_directions():
    white = np.random.default_rng(0).standard_normal(RATE)
    renderer = SceneRenderer(4, 5 * RATE // 2)
    renderer.add_noise(spatialize_loop(white, np.eye(4)[..., None], [0, 4_000, 8_000, 12_000]), snr_db=20)
    np.testing.assert_allclose(np.cov(renderer.mixture), 0.01 * np.eye(4), atol=5e-4)


def test_every_microphone_of_an_array_has_its_own_gain_mismatch():
    rng = np.random.default_rng(0)
    spectrum = np.tile(np.fft.rfft(rng.standard_normal(2**14, np.float32)), (6, 1))
    recordings = [simulate_microphones(spectrum, Conditions(gain_mismatch_db=2), True, rng) for _ in range(30)]
    levels_db = 20 * np.log10(np.std(recordings, axis=2))
    assert np.diff(levels_db).std(axis=0).min() > 1.5


@pytest.mark.parametrize("kind", SCENE_KINDS)
def test_scene_is_deterministic_and_does_not_clip(kind):
    generator = make_generator(kind, near_surface=0.5, real_boards=0.5)
    first, again, other = (generator.generate_scene([seed]).audio for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert 0 < np.abs(first).max() < 1


def test_simulated_room_is_independent_of_simd_extensions():
    """An unstable sort orders equal image delays differently with AVX-512, AVX2 and neither."""
    simulate = partial(BrirSet.simulate_room, simulate_free_field_pair(0.058), 0.45, np.random.default_rng(0))
    script = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer)().responses, sys.stdout.buffer)"
    extensions = " ".join(np.show_config(mode="dicts")["SIMD Extensions"].get("found", []))
    environment = os.environ | {"NPY_DISABLE_CPU_FEATURES": extensions}
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(simulate), env=environment)
    np.testing.assert_allclose(pickle.loads(output), simulate().responses, atol=1e-4)


def test_lateral_angle_is_folded_bearing_minus_yaw():
    scene = make_generator("turning").generate_scene([3])
    assert np.ptp(scene.yaw_deg) > 20
    for turn in scene.turns:
        expected_deg = [fold_deg(angle) for angle in turn.bearing_deg - scene.yaw_deg]
        assert turn.lateral_deg == pytest.approx(expected_deg, abs=1e-3)


def test_non_speech_labels_coincide_with_signal_power():
    scene = make_generator("household", diffuse_noise=0, point_noise=0, rt60_s=(0.1, 0.1)).generate_scene([4])
    hop_powers = np.square(scene.audio).reshape(-1, HOP_SIZE * 2).mean(axis=1)
    assert scene.non_speech_hops
    for hops in scene.non_speech_hops:
        assert hop_powers[hops].max() > 100 * hop_powers.min()


def test_wall_reflection_has_delay_and_gain_of_its_path():
    pair = simulate_free_field_pair(0.058)
    wall = Surface(np.array([1.0, 0, 0]), distance_m=0.2, gain=0.9, cutoff_hz=10, is_wall=True, source_distance_m=2)
    ahead = DIRECTION_GRID[90, 0]
    reflection = (
        MountedArrayResponse(pair.name, pair.responses, wall).get_responses(ahead)[0] - pair.get_responses(ahead)[0]
    )
    delay_samples = reflection.argmax() - pair.get_responses(ahead)[0].argmax()
    assert delay_samples == round(0.4 / SOUND_SPEED_M_S * RATE)
    assert np.linalg.norm(reflection) / np.linalg.norm(pair.get_responses(ahead)[0]) == pytest.approx(
        0.9 * 2 / 2.4, abs=0.02
    )


@pytest.mark.parametrize("size_mm", [40, 120, 300])
def test_sphere_lag_formula_matches_rayleigh_series(size_mm):
    exact = make_front_end_settings([simulate_rigid_sphere(size_mm / 1e3)], None, symmetric=True).lags_samples
    assert compute_lags("sphere", size_mm, AZIMUTHS_DEG) == pytest.approx(exact, abs=0.015 * max(exact))


def test_dataset_returns_each_scene_and_keeps_no_file_open(tmp_path):
    settings = FrontEndSettings(block_size=256)
    generator = make_generator("nobody")
    write_dataset(tmp_path, generator, settings, 27, (5,))  # in two shards
    open_file_count = len(list(Path("/proc/self/fd").iterdir()))
    scenes = Dataset(tmp_path)
    assert (len(scenes), len(list(Path("/proc/self/fd").iterdir()))) == (27, open_file_count)
    for index, ccf in zip((26, 1), scenes.read_batch([26, 1])["ccf"], strict=True):
        np.testing.assert_array_equal(
            ccf, FrontEnd(settings).process(to_q31(generator.generate_scene((5, index)).audio)).ccf
        )
