import json
import re
from functools import cache

import numpy as np
import pytest
import soundfile

from support.array_rooms import make_circle_mm, render_array, render_hearing_aids
from support.doctor import parse_problems, run_doctor_on_card, write_clips
from support.sounds import RATE
from tragus.geometry import compute_distance_deg

LAYOUTS_MM = {
    "triangle": make_circle_mm(3, 30),
    "square": make_circle_mm(4, 32),
    "octagon": make_circle_mm(8, 60),
    "line": [[0, -30], [0, 10], [0, -10], [0, 30]],
    "irregular": [[0, 0], [70, 10], [20, 90], [-50, 40], [-20, -60]],
    "tetrahedron": [[40, 0, 0], [-20, 35, 0], [-20, -35, 0], [0, 0, 55]],
    "wall": [[0, 40, 30], [0, -40, 30], [0, 40, -30], [0, -40, -30]],
}
TEST_AZIMUTH_DEG = 40


@cache
def render_talker(layout, azimuth_deg, elevation_deg=10, rt60_s=0.4):
    """Render `layout` with each coordinate about 1 mm off, and each gain about 1 dB off."""
    rng = np.random.default_rng(0)
    positions_mm = LAYOUTS_MM[layout] + rng.normal(0, 1, np.shape(LAYOUTS_MM[layout]))
    gains = 10 ** (rng.normal(0, 1, len(positions_mm)) / 20)
    return gains * render_array(positions_mm, azimuth_deg, elevation_deg, rt60_s, snr_db=30)


def render_clips(layout, ahead_deg=0, left_deg=90, *acoustics):
    clips = {"ahead": render_talker(layout, ahead_deg, *acoustics), "left": render_talker(layout, left_deg, *acoustics)}
    if len(LAYOUTS_MM[layout][0]) == 3:
        clips["above"] = render_talker(layout, 200, 75)
    return clips


@cache
def render_aid_clips(ahead_deg=0, left_deg=90, rear_mm=12):
    return {"ahead": render_hearing_aids(ahead_deg, rear_mm), "left": render_hearing_aids(left_deg, rear_mm)}


def map_clips(function, clips):
    return {name: function(audio) for name, audio in clips.items()}


def parse_settings(output):
    """Return the settings that the fixes advise."""
    fixes = "\n".join(re.findall(r"Fix: .*", output))
    return {key: json.loads(value) for key, value in re.findall(r"(\w+) = (\[[][\d., -]*\]|-?\d+)", fixes)}


@pytest.fixture
def write_config(tmp_path):
    def write_settings(channels=None, **settings):
        lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        lines += [f"[capture]\nchannels = {channels}"] if channels else []
        (tmp_path / "tragus.toml").write_text("\n".join(lines))
        return tmp_path / "tragus.toml"

    return write_settings


@pytest.fixture
def run_doctor(run_cli, write_config, tmp_path):
    def run_on_clips(clips, **settings):
        status, output, _ = run_cli("doctor", "--config", write_config(**settings), *write_clips(tmp_path, clips))
        assert status == bool(parse_problems(output))
        return output

    return run_on_clips


@pytest.fixture
def replay_azimuth_deg(run_cli, write_config, tmp_path):
    def replay_audio(audio, **settings):
        soundfile.write(tmp_path / "talker.wav", audio, RATE)
        _, output, _ = run_cli(
            "replay", tmp_path / "talker.wav", "--format", "jsonl", "--config", write_config(**settings)
        )
        return np.median(
            [message["azimuth_deg"] for message in map(json.loads, output.splitlines()) if message["speech"]]
        )

    return replay_audio


@pytest.mark.parametrize("layout", LAYOUTS_MM)
@pytest.mark.parametrize("scene", [(15, 105, 45, 0.7), (15, 75, -5, 0.25)])
def test_healthy_array_has_no_fault_with_an_imprecise_or_elevated_talker(run_doctor, layout, scene):
    output = run_doctor(render_clips(layout, *scene), mics_mm=LAYOUTS_MM[layout])
    assert "No problem found" in output


@pytest.mark.parametrize(
    ("layout", "order", "mount_deg", "expected_text"),
    [
        ("square", [0, 3, 2, 1], 0, "mirrored"),
        ("square", [2, 3, 0, 1], 0, "channels are rotated"),
        ("square", [1, 0, 2, 3], 0, "wrong order"),
        ("square", [0, 1, 2, 3], 45, "array is rotated"),
        ("square", [0, 3, 2, 1], 135, "mirrored, and the array is rotated"),
        ("triangle", [0, 2, 1], 0, "mirrored"),
        ("octagon", [5, 2, 7, 0, 1, 6, 3, 4], 0, "wrong order"),
        ("octagon", [1, 2, 3, 4, 5, 6, 7, 0], 0, "channels are rotated"),
        ("line", [3, 2, 1, 0], 0, "mirrored"),
        ("line", [0, 2, 1, 3], 0, "wrong order"),
        ("line", [0, 1, 2, 3], 70, "array is rotated"),
        ("irregular", [0, 1, 2, 3, 4], -120, "array is rotated"),
        ("tetrahedron", [3, 1, 2, 0], 0, "wrong order"),
        ("wall", [2, 1, 0, 3], 0, "wrong order"),
    ],
)
def test_advised_settings_correct_the_order_and_the_rotation(
    run_doctor, replay_azimuth_deg, layout, order, mount_deg, expected_text
):
    clips = map_clips(lambda audio: audio[:, order], render_clips(layout, -mount_deg, 90 - mount_deg))
    output = run_doctor(clips, mics_mm=LAYOUTS_MM[layout])
    (problem,) = parse_problems(output)
    assert expected_text in problem
    settings = {"mics_mm": LAYOUTS_MM[layout]} | parse_settings(output)
    assert "No problem found" in run_doctor(clips, **settings)
    audio = render_talker(layout, TEST_AZIMUTH_DEG - mount_deg)[:, order]
    assert compute_distance_deg(replay_azimuth_deg(audio, **settings), TEST_AZIMUTH_DEG) < 8


@pytest.mark.parametrize("factor", [0.5, 2])
def test_wrong_scale_is_measured(run_doctor, factor):
    positions_mm = np.array(LAYOUTS_MM["square"])
    output = run_doctor(render_clips("square"), mics_mm=(factor * positions_mm).tolist())
    (problem,) = parse_problems(output)
    assert "scale is wrong" in problem
    np.testing.assert_allclose(parse_settings(output)["mics_mm"], positions_mm, atol=3)


def test_positions_are_measured_if_no_order_fits(run_doctor, replay_azimuth_deg):
    output = run_doctor(render_clips("irregular"), mics_mm=[[0, y] for y in range(0, 200, 40)])
    (problem,) = parse_problems(output)
    assert "in no order" in problem
    azimuth_deg = replay_azimuth_deg(render_talker("irregular", 140), **parse_settings(output))
    assert compute_distance_deg(azimuth_deg, 140) < 8


def make_noise(audio, level):
    return level * audio.std() * np.random.default_rng(1).standard_normal(len(audio))


CHANNEL_FAULTS = [
    (lambda audio: 0 * audio[:, 2], "is dead"),
    (lambda audio: make_noise(audio, 0.03), "is dead"),
    (lambda audio: -audio[:, 2], "is inverted"),
    (lambda audio: audio[:, 2] + make_noise(audio, 1), "is masked by noise"),
    (lambda audio: make_noise(audio, 3), "is masked by noise"),
    (lambda audio: 2 * np.roll(audio.mean(axis=1), 100), "is processed"),
    (lambda audio: 2 * np.roll(audio.mean(axis=1), 900), "is processed"),
    (lambda audio: 0.7 * audio[:, 0], "is a copy of microphone 0"),
]


def replace_channel(clips, make_channel):
    return map_clips(lambda audio: np.column_stack([audio[:, :2], make_channel(audio), audio[:, 3:]]), clips)


@pytest.mark.parametrize("layout", ["triangle", "octagon"])
@pytest.mark.parametrize(("make_channel", "expected_text"), [*CHANNEL_FAULTS, (lambda x: x[:, 2] / 4, "dB quieter")])
def test_faulty_channel_is_the_only_one_named(run_doctor, layout, make_channel, expected_text):
    output = run_doctor(replace_channel(render_clips(layout), make_channel), mics_mm=LAYOUTS_MM[layout])
    (problem,) = parse_problems(output)
    assert problem.startswith("microphone 2 ")
    assert expected_text in problem


def test_two_faults_are_both_named_with_their_card_channels(run_doctor):
    clips = map_clips(lambda audio: np.pad(audio * (0, 1, 1, -1), ((0, 0), (1, 1))), render_clips("square"))
    first, second = parse_problems(run_doctor(clips, mics_mm=LAYOUTS_MM["square"], channels=[1, 2, 3, 4]))
    assert first.startswith("microphone 0 (channel 1) is dead")
    assert second.startswith("microphone 3 (channel 4) is inverted")


@pytest.mark.parametrize(
    ("corrupt_clip", "expected_text"),
    [
        (lambda audio: 0 * audio, "every channel is dead"),
        (lambda audio: np.random.default_rng(0).normal(0, 0.003, audio.shape), "no speech"),
        (lambda audio: render_talker("square", 0), "same time differences"),
    ],
)
def test_unusable_clips_are_not_attributed_to_a_microphone(run_doctor, corrupt_clip, expected_text):
    output = run_doctor(map_clips(corrupt_clip, render_clips("square")), mics_mm=LAYOUTS_MM["square"])
    (problem,) = parse_problems(output)
    assert expected_text in problem


@pytest.mark.parametrize(("ahead_deg", "left_deg", "rear_mm"), [(0, 90, 12), (15, 75, 8), (-15, 105, 25)])
def test_healthy_rear_microphones_have_no_fault(run_doctor, ahead_deg, left_deg, rear_mm):
    output = run_doctor(render_aid_clips(ahead_deg, left_deg, rear_mm), model="head", rear_mm=rear_mm)
    assert "No problem found" in output


@pytest.mark.parametrize(
    ("order", "expected_text"),
    [
        ([2, 3, 0, 1], "front and rear are swapped"),
        ([1, 0, 3, 2], "left and right are swapped"),
        ([0, 2, 1, 3], "not front left"),
        ([0, 3, 2, 1], "not front left"),
    ],
)
def test_advised_channels_correct_the_order_of_hearing_aids(run_doctor, replay_azimuth_deg, order, expected_text):
    clips = map_clips(lambda audio: audio[:, order], render_aid_clips())
    output = run_doctor(clips, model="head", rear_mm=12)
    (problem,) = parse_problems(output)
    assert expected_text in problem
    settings = {"model": "head", "rear_mm": 12} | parse_settings(output)
    assert "No problem found" in run_doctor(clips, **settings)
    assert replay_azimuth_deg(render_hearing_aids(150)[:, order], **settings) == pytest.approx(150, abs=12)


@pytest.mark.parametrize(("make_channel", "expected_text"), CHANNEL_FAULTS)
def test_faulty_rear_microphone_is_named(run_doctor, make_channel, expected_text):
    (problem,) = parse_problems(run_doctor(replace_channel(render_aid_clips(), make_channel), model="head", rear_mm=12))
    assert problem.startswith(f"microphone 2 {expected_text}")


def test_wrong_rear_spacing_is_reported(run_doctor):
    (problem,) = parse_problems(run_doctor(render_aid_clips(-15, 105, 25), model="head", rear_mm=8))
    assert "rear_mm = 8" in problem


def test_mirrored_array_on_a_six_channel_card_is_corrected(fake_card):
    clips = map_clips(lambda audio: np.pad(audio[:, [0, 3, 2, 1]], ((0, 0), (1, 1))), render_clips("square"))
    card = fake_card(clips["ahead"])
    audio_by_prompt = {"straight ahead": clips["ahead"], "own left": clips["left"]}
    geometry = [f"--mic-mm={x},{y}" for x, y in LAYOUTS_MM["square"]]
    status, output = run_doctor_on_card(card, audio_by_prompt, *geometry, "--channels", "1,2,3,4")
    assert (status, parse_settings(output)) == (1, {"channels": [1, 4, 3, 2]})
    assert run_doctor_on_card(card, audio_by_prompt, *geometry, "--channels", "1,4,3,2")[0] == 0


@pytest.mark.parametrize(("yaw_deg", "problem_count"), [(45, 0), (-45, 1)])
def test_yaw_is_checked_on_an_array_that_is_mounted_backward(run_cli, write_config, tmp_path, yaw_deg, problem_count):
    before, after = (render_talker("square", azimuth_deg - 135) for azimuth_deg in (0, -45))
    soundfile.write(tmp_path / "turn.wav", np.concatenate([before, after]), RATE)
    (tmp_path / "turn.csv").write_text(f"t,yaw_deg\n0,0\n2.6,0\n2.9,{yaw_deg}\n5,{yaw_deg}\n")
    config_path = write_config(mics_mm=LAYOUTS_MM["square"], mount_deg=135)
    files = "--recording", tmp_path / "turn.wav", "--yaw", tmp_path / "turn.csv"
    _, output, _ = run_cli("doctor", "--check-yaw", "--config", config_path, *files)
    assert len(parse_problems(output)) == output.count("clockwise") == problem_count
