import re
import socket
import subprocess
import time
from functools import cache

import numpy as np
import pytest
import soundfile
import soxr

from support.doctor import parse_problems, run_doctor_on_card, write_clips
from support.harness import TIMEOUT_S, encode_samples, find_free_port, run_tragus
from support.motion import STEP_S, SimulatedTalker, build_trajectory, render_rotating_device
from support.rooms import render_speaker_turns, spatialize_in_room
from support.sounds import (
    RATE,
    get_array_response,
    make_silence,
    read_dry_speech,
    render_anechoic_talker,
    render_recording,
)
from tragus.audio.samples import to_q31
from tragus.audio.settings import Capture
from tragus.geometry import wrap_deg
from tragus.models.loading import open_model
from tragus.own_voice.enrollment import enroll
from tragus.service.boards import load_board
from tragus.service.config import Config
from tragus.service.factory import open_configured_model
from tragus.tools.doctor.device import check_board
from tragus.tools.doctor.microphones import check_microphones
from tragus.tools.doctor.report import Report
from tragus_training.acoustics.array_response import simulate_free_field_pair, simulate_rigid_sphere
from tragus_training.data.labels import read_static_azimuths

MODELS = ["head", "pair-58mm"]
TURN_DURATION_S = 6


@cache
def render_clips(device, left_deg=90):
    """Return speech from the four positions that `doctor` may ask for."""
    return tuple(render_speaker_turns(device, [azimuth_deg], 0.4) for azimuth_deg in (0, left_deg, 72, -72))


def check_clips(clips, model=None, sample_rate=RATE, delay_us=0.0, **config_keys):
    report = Report()
    config = Config(model=model, capture=Capture(delay_us=delay_us), **config_keys)
    captures = ((to_q31(np.clip(clip, -1, 0.999)), sample_rate) for clip in clips)
    check_microphones(report, lambda *_: next(captures, None), config, model and open_configured_model(config))
    return report


def parse_advised_value(report, prefix):
    return float(re.search(rf"{prefix} (-?\d+(\.\d+)?)", str(report))[1])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("left_deg", [80, 90])
def test_healthy_microphones_have_no_fault(model, left_deg):
    assert check_clips(render_clips(get_array_response(model), left_deg), model).faults == {}


def test_anechoic_talker_ahead_is_not_a_copied_channel():
    assert check_clips([render_anechoic_talker(azimuth_deg) for azimuth_deg in (0, 90, 72, -72)], "head").faults == {}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("corrupt_clip", "expected_text"),
    [
        (lambda x: x * (0, 1), "left channel is dead"),
        (lambda x: x * 0, "both channels are dead"),
        (lambda x: x[:, [0, 0]] * (1, 0.8), "a copy"),
        (lambda x: x * (1, -1), "inverted"),
        (lambda x: x * 12, "clipped"),
        (lambda x: x * (1, 0.4), "unequal: the left is"),
        (lambda x: x[:, ::-1], "swapped"),
        (lambda x: np.stack([x[:-48, 0], x[48:, 1]], axis=1), "left channel is later"),
        (lambda x: np.tile(x[:4_000], (9, 1)), "no speech"),
    ],
)
def test_injected_fault_is_the_only_one_reported(model, corrupt_clip, expected_text):
    (problem,) = check_clips(map(corrupt_clip, render_clips(get_array_response(model))), model).faults
    assert expected_text in problem


def test_identical_talker_positions_are_reported():
    (problem,) = check_clips([render_anechoic_talker(80), render_anechoic_talker(80)], "head").faults
    assert "same time difference" in problem


@pytest.mark.parametrize(("model", "sample_rate"), [("pair-58mm", 48_000), ("pair-58mm", 16_000), ("head", 16_000)])
def test_one_sample_delay_is_measured_and_delay_us_clears_the_fault(model, sample_rate):
    clips = [soxr.resample(clip, RATE, sample_rate) for clip in render_clips(get_array_response(model))]
    clips = [np.stack([clip[1:, 0], clip[:-1, 1]], axis=1) for clip in clips]
    report = check_clips(clips, model, sample_rate)
    (problem,) = report.faults
    delay_us = parse_advised_value(report, "delay_us =")
    assert "the right channel is" in problem
    assert delay_us == pytest.approx(1e6 / sample_rate, abs=4)
    assert check_clips(clips, model, sample_rate, delay_us).faults == {}


@pytest.mark.parametrize("spacing_mm", [45, 70, 200])
def test_pair_spacing_is_measured(spacing_mm):
    report = check_clips(render_clips(simulate_free_field_pair(spacing_mm / 1e3)), "pair-58mm")
    (problem,) = report.faults
    assert parse_advised_value(report, "pair_mm =") == pytest.approx(spacing_mm, abs=2)
    assert "does not fit the geometry" in problem


def test_sphere_diameter_is_measured_without_a_model():
    report = check_clips(render_clips(simulate_rigid_sphere(0.12)))
    assert report.faults == {}
    assert parse_advised_value(report, "--sphere-mm") == pytest.approx(120, abs=5)


@pytest.mark.parametrize("diameter_mm", [140, 195])
def test_head_scale_follows_the_diameter_and_setting_it_clears_the_fault(diameter_mm):
    clips = render_clips(simulate_rigid_sphere(diameter_mm / 1e3, 95, 5))
    report = check_clips(clips, "head")
    head_scale = parse_advised_value(report, "head_scale =")
    assert head_scale == parse_advised_value(report, "--head-scale") == pytest.approx(diameter_mm / 166, abs=0.04)
    assert check_clips(clips, "head", head_scale=head_scale).faults == {}


def test_head_scale_is_not_advised_when_the_talker_stays_on_one_side():
    ahead, left, front_left, _ = render_clips(get_array_response())
    report = check_clips([ahead, left, front_left, front_left], "head")
    (problem,) = report.faults
    assert "head scale" in problem
    assert "--head-scale" not in str(report)


def render_own_voice(model, azimuth_deg=20, rt60_s=0.4, order=(0, 1, 2, 0, 1, 2)):
    response = get_array_response(model)
    utterances = [spatialize_in_room(read_dry_speech(index), azimuth_deg, response, rt60_s, 0.1) for index in order]
    return render_recording(make_silence(0.5), *utterances)


@pytest.fixture
def own_voice_path(tmp_path):
    enroll(render_own_voice("pair-58mm"), model="pair-58mm").save(tmp_path / "own.json")
    return str(tmp_path / "own.json")


def test_own_voice_is_not_measured_as_the_talker(own_voice_path):
    ahead, left, *_ = render_clips(get_array_response("pair-58mm"))
    report = check_clips([ahead, left], "pair-58mm", own_voice=own_voice_path)
    assert report.faults == {}
    assert "Own voice: enrolled for two bare microphones" in str(report)
    (problem,) = check_clips([render_own_voice("pair-58mm"), left], "pair-58mm", own_voice=own_voice_path).faults
    assert "detected as the enrolled own voice" in problem


@pytest.mark.parametrize(
    ("azimuth_deg", "gains", "expected_text"),
    [
        (20, (1, 1), None),
        (20, (0.2, 0.2), None),
        (20, (1, 0.5), "gain has changed by 6 dB"),
        (45, (1, 1), "has moved"),
        (-40, (1, 1), "reported as an external talker"),
    ],
)
def test_changed_own_voice_is_reported_until_it_is_enrolled_again(
    run_cli, tmp_path, own_voice_path, azimuth_deg, gains, expected_text
):
    ahead, left, *_ = render_clips(get_array_response("pair-58mm"))
    own = render_own_voice("pair-58mm", azimuth_deg, rt60_s=0.6, order=(2, 1, 0, 2, 1, 0)) * gains
    clip_options = write_clips(tmp_path, {"ahead": ahead, "left": left, "own-voice": own})
    arguments = "doctor", "--pair-mm", 58, "--own-voice", own_voice_path, *clip_options
    status, output, _ = run_cli(*arguments)
    assert "Own voice since enrollment" in output
    assert status == len(parse_problems(output)) == bool(expected_text), output
    if expected_text:
        assert expected_text in parse_problems(output)[0]
        assert run_cli("enroll", tmp_path / "own-voice.wav", "--pair-mm", 58, "--out", own_voice_path)[0] == 0
        assert run_cli(*arguments)[0] == 0


def test_silent_own_voice_is_not_called_unchanged(own_voice_path):
    ahead, left, *_ = render_clips(get_array_response("pair-58mm"))
    (problem,) = check_clips(
        [ahead, left, render_recording(make_silence(10))], "pair-58mm", own_voice=own_voice_path
    ).faults
    assert "could not be measured" in problem


@pytest.mark.parametrize(
    ("names", "duration_s", "expected_text"),
    [
        (["ahead"], 2, "add --clip left"),
        (["ahead", "left", "right"], 2, "no clip 'right'"),
        (["ahead", "left"], 0.01, "lasts 0.01 s"),
    ],
)
def test_invalid_clips_are_input_errors(run_expecting_input_error, tmp_path, names, duration_s, expected_text):
    clip_options = write_clips(tmp_path, dict.fromkeys(names, render_recording(make_silence(duration_s))))
    assert expected_text in run_expecting_input_error("doctor", "--pair-mm", 58, *clip_options)


@pytest.mark.parametrize(("model", "fault_count"), [("head", 1), ("pair-58mm", 0)])
def test_model_is_checked_against_the_board_spacing(model, fault_count):
    check_board(report := Report(), load_board("respeaker-2mic-v1"), open_model(model))
    assert len(report.faults) == fault_count


def test_command_prompts_for_each_position_reads_the_mixer_and_prints_fixes(fake_card):
    ahead, left, *_ = render_clips(simulate_free_field_pair(0.07))
    card = fake_card(ahead)
    (card.directory / "mixer/AGC Switch").write_text("1")
    (card.directory / "mixer/ALC Switch").write_text("0")
    status, output = run_doctor_on_card(card, {"straight ahead": ahead, "own left": left}, "--pair-mm", 58)
    assert status == 1
    assert output.count("Problem:") == output.count("Fix:") == 2
    assert "AGC Switch" in output
    assert parse_advised_value(output, "pair_mm =") == pytest.approx(70, abs=2)


def test_record_names_files_by_angle_and_never_overwrites_one(fake_card, tmp_path):
    audio = (render_anechoic_talker(0) * 2**15).astype(np.int16)
    arguments = "record", tmp_path / "recordings", "--device", "fake", "--seconds", 1, "--angles", -30, 7.5, -30
    assert run_tragus(*arguments, env=fake_card(audio).environment, stdin=subprocess.DEVNULL).returncode == 0
    labels = read_static_azimuths(tmp_path / "recordings")
    assert sorted(labels.values()) == [-30, -30, 7.5]
    np.testing.assert_array_equal(soundfile.read(next(iter(labels)), dtype="int16")[0], audio[4_096:20_096])


@cache
def render_turn(turn_deg, bearing_deg=5):
    """Return (steps, samples, 2) of one talker while the device turns, and the true yaw at the end of each step."""
    get_yaw_deg = build_trajectory((2.5, 0), (3.3, turn_deg))
    speech = np.concatenate([read_dry_speech(index) for index in range(3)])
    steps = render_rotating_device(
        [SimulatedTalker(speech, bearing_deg, get_array_response())], get_yaw_deg, TURN_DURATION_S
    )
    return steps, np.array([get_yaw_deg((index + 1) * STEP_S) for index in range(len(steps))])


@pytest.mark.parametrize(
    ("turn", "convert_yaw", "expected_texts"),
    [
        ((45,), lambda yaw_deg: yaw_deg, []),
        ((-35,), lambda yaw_deg: wrap_deg(yaw_deg - 160), []),
        ((45,), lambda yaw_deg: (20 - yaw_deg) % 360, ["clockwise"]),
        ((-35,), lambda yaw_deg: np.radians(yaw_deg), ["radians"]),
        ((45,), lambda yaw_deg: np.radians(wrap_deg(yaw_deg + 160)), ["radians"]),
        ((45,), lambda yaw_deg: np.radians((20 - yaw_deg) % 360), ["radians", "clockwise"]),
        ((45,), lambda yaw_deg: 2 * yaw_deg, ["neither"]),
        ((45,), lambda yaw_deg: 0 * yaw_deg + 10, ["did not change"]),
        ((8,), lambda yaw_deg: -yaw_deg, ["less than 20 degrees"]),
        ((45, 70), lambda yaw_deg: yaw_deg, ["to the side"]),
    ],
)
def test_yaw_table_sign_and_unit_are_diagnosed(run_cli, tmp_path, turn, convert_yaw, expected_texts):
    steps, yaws_deg = render_turn(*turn)
    soundfile.write(tmp_path / "turn.wav", np.concatenate(steps), RATE)
    rows = np.column_stack([STEP_S * np.arange(1, len(steps) + 1), convert_yaw(yaws_deg)])
    np.savetxt(tmp_path / "turn.csv", rows, "%.3f", ",", header="t,yaw_deg", comments="")
    files = "--recording", tmp_path / "turn.wav", "--yaw", tmp_path / "turn.csv"
    status, output, _ = run_cli("doctor", "--check-yaw", *files, "--model", "head")
    assert status == bool(expected_texts)
    assert all(text in problem for text, problem in zip(expected_texts, parse_problems(output), strict=True))


@pytest.mark.parametrize(("yaw_factor", "expected_texts"), [(1, []), (-1, ["clockwise"]), (np.pi / 180, ["radians"])])
def test_daemon_yaw_sign_and_unit_are_diagnosed(start_tragus, tmp_path, yaw_factor, expected_texts):
    socket_path = tmp_path / "control"
    common = "--udp", f"127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}", "--mount-deg", 90
    daemon_options = "--device", "-", "--model", "head", "--control", socket_path
    daemon = start_tragus("run", *daemon_options, *common, stdin=subprocess.PIPE, bufsize=0)
    deadline = time.monotonic() + TIMEOUT_S
    while not socket_path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    doctor = start_tragus("doctor", "--check-yaw", *common, "--seconds", 3, text=True, **pipes)
    assert any("Speak now" in line for line in doctor.stderr)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        start_time = time.monotonic()
        for index, (samples, yaw_deg) in enumerate(zip(*render_turn(45), strict=True)):
            time.sleep(max(start_time + index * STEP_S - time.monotonic(), 0))
            sender.sendto(f"yaw {yaw_factor * yaw_deg}".encode(), str(socket_path))
            daemon.stdin.write(encode_samples(samples, "S16_LE"))
    output = doctor.stdout.read()
    assert doctor.wait(TIMEOUT_S) == bool(expected_texts), output
    assert all(text in problem for text, problem in zip(expected_texts, parse_problems(output), strict=True))


def test_yaw_check_without_a_daemon_is_an_input_error():
    address = f"127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"
    result = run_tragus("doctor", "--check-yaw", "--udp", address, "--seconds", 1, input="")
    assert result.returncode == 2
    assert f"no messages arrive at {address}" in result.stderr
