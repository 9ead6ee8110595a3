"""Own-voice enrollment, suppression and barge-in, in simulated rooms."""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import fftconvolve

from support.harness import run_tragus
from support.sounds import (
    RATE,
    get_array_response,
    make_silence,
    measure_azimuth_deg,
    read_dry_speech,
    render_recording,
    spatialize_source,
)
from tragus import InputError, Localizer, OwnVoice, enroll
from tragus.features.settings import NOISE
from tragus.own_voice.mask_features import MASK_FEATURE_COUNT
from tragus.own_voice.weights import load_bundled_weights
from tragus_training.acoustics.array_response import DIRECTION_GRID, simulate_free_field_pair, simulate_rigid_sphere
from tragus_training.acoustics.room import Room


class Device(NamedTuple):
    geometry: dict  # arguments of `Localizer` and `enroll`
    get_array_response: Callable
    own_azimuth_deg: int


DEVICES = {
    "wearer": Device({"model": "head"}, get_array_response, 0),
    "large head": Device({"model": "head", "head_scale": 1.15}, cache(lambda: simulate_rigid_sphere(0.191, 95, 5)), 0),
    "robot": Device({"model": "pair-58mm"}, cache(lambda: simulate_free_field_pair(0.058)), 10),
    "wide pair": Device({"pair_mm": 140}, cache(lambda: simulate_free_field_pair(0.14)), 75),
    "sphere": Device({"sphere_mm": 110}, cache(lambda: simulate_rigid_sphere(0.11)), 0),
}
EXTERNAL_GAIN = 10 ** (-10 / 20)


def render_source(dry, azimuth_deg, distance_m, device, rt60_s=0.4):
    """Return (samples, 2) at the level of `dry`, with 0.25 s of reverberation after its end."""
    array_response = DEVICES[device].get_array_response()
    direction = DIRECTION_GRID[azimuth_deg + 90, 0]
    room = Room(array_response, rt60_s, np.random.default_rng(round(100 * rt60_s)))
    response = room.simulate_reflections(direction, distance_m)
    response[:, :128] += array_response.get_responses(direction)
    padded = np.pad(dry, (0, RATE // 4))
    wet = fftconvolve(padded[None], response, axes=1)[:, : len(padded)].T
    return wet * dry.std() / wet.std()


def render_own_voice(device, *speech_indices, rt60_s=0.4):
    dry = np.concatenate([read_dry_speech(index) for index in speech_indices])
    return render_source(dry, DEVICES[device].own_azimuth_deg, 0.12, device, rt60_s)


@cache
def render_enrollment(device):
    """Render 10 s of the own voice, in another room than that of the dialogues."""
    return render_recording(render_own_voice(device, 0, 1, 0, 1, 0, rt60_s=0.25))


@cache
def enroll_device(device):
    return enroll(render_enrollment(device), RATE, **DEVICES[device].geometry)


def render_dialogue(device, azimuth_deg, external_start_s):
    """Render the own voice from 1 to 7 s, and 2 s of an external talker who is 10 dB quieter."""
    audio = np.concatenate([make_silence(1), render_own_voice(device, 1, 0, 1), make_silence(3)])
    external = EXTERNAL_GAIN * render_source(read_dry_speech(2), azimuth_deg, 1.2, device)
    audio[round(external_start_s * RATE) :][: len(external)] += external
    return render_recording(audio)


def localize_enrolled(audio, device, **options):
    return Localizer(**DEVICES[device].geometry, own_voice=enroll_device(device), **options).process(audio)


def compute_true_fraction(estimates, field, start_s, end_s):
    return np.mean([getattr(estimate, field) for estimate in estimates if start_s < estimate.t <= end_s])


def run_script(script, working_directory):
    subprocess.run([sys.executable, "-c", script], cwd=working_directory, check=True)


@pytest.mark.parametrize("device", DEVICES)
def test_own_voice_is_suppressed_and_next_talker_is_localized(device):
    audio = render_dialogue(device, -40, 7.2)
    assert compute_true_fraction(Localizer(**DEVICES[device].geometry).process(audio), "speech", 1.3, 7) > 0.8
    estimates = localize_enrolled(audio, device)
    assert compute_true_fraction(estimates, "speech", 0, 7.2) < 0.03
    assert compute_true_fraction(estimates, "own_voice", 1.3, 6.9) > 0.9
    assert compute_true_fraction(estimates, "own_voice", 7.6, 10) < 0.1
    assert measure_azimuth_deg(estimates, 7.5, 9.2) == pytest.approx(-40, abs=5)


@pytest.mark.parametrize("azimuth_deg", [-55, -25, 45])
@pytest.mark.parametrize("device", DEVICES)
def test_barge_in_10_db_under_own_voice_is_localized(device, azimuth_deg):
    estimates = localize_enrolled(render_dialogue(device, azimuth_deg, 3), device)
    assert compute_true_fraction(estimates, "speech", 0, 3) < 0.03
    assert compute_true_fraction(estimates, "speech", 3.5, 4.8) > 0.85
    assert compute_true_fraction(estimates, "own_voice", 3.5, 4.8) > 0.8
    assert measure_azimuth_deg(estimates, 3.5, 5) == pytest.approx(azimuth_deg, abs=6)


def test_target_and_utterance_keep_external_talker_during_own_voice():
    external = EXTERNAL_GAIN * render_source(read_dry_speech(2), 50, 1.2, "wearer")
    final = localize_enrolled(
        render_recording(make_silence(1), external, render_own_voice("wearer", 1, 0, 1)), "wearer"
    )[-1]
    assert final.target_deg == pytest.approx(50, abs=5)
    assert final.utterance.azimuth_deg == pytest.approx(50, abs=5)
    assert final.utterance.end < 4.2


def test_external_talker_at_own_voice_azimuth_is_detected_in_single_talk():
    estimates = localize_enrolled(render_dialogue("wearer", 0, 7.2), "wearer")
    assert compute_true_fraction(estimates, "speech", 7.6, 9.1) > 0.8
    assert measure_azimuth_deg(estimates, 7.6, 9.2) == pytest.approx(0, abs=3)


@pytest.mark.parametrize("gain_db", [-20, 12])
def test_enrollment_tolerates_gain_change_and_microphone_shift_of_3_mm(gain_db):
    audio = render_dialogue("wearer", 35, 3) * 10 ** (gain_db / 20)
    delay_response = np.exp(-2j * np.pi * np.fft.rfftfreq(len(audio), 1 / RATE) * 0.003 / 343)
    audio[:, 1] = 10 ** (-1 / 20) * np.fft.irfft(np.fft.rfft(audio[:, 1]) * delay_response, len(audio))
    estimates = localize_enrolled(audio, "wearer")
    assert compute_true_fraction(estimates, "speech", 0, 3) < 0.05
    assert compute_true_fraction(estimates, "own_voice", 1.3, 6.9) > 0.9
    assert measure_azimuth_deg(estimates, 3.5, 5) == pytest.approx(35, abs=6)


def test_channel_delay_is_compensated_during_barge_in():
    def delay_right_channel(audio):
        return np.stack([audio[:, 0], np.roll(audio[:, 1], 1)], axis=1)

    own_voice = enroll(delay_right_channel(render_enrollment("robot")), model="pair-58mm", delay_us=62.5)
    localizer = Localizer("pair-58mm", own_voice=own_voice, delay_us=62.5)
    estimates = localizer.process(delay_right_channel(render_dialogue("robot", -35, 3)))
    assert measure_azimuth_deg(estimates, 3.5, 5) == pytest.approx(-35, abs=6)


def test_probabilities_peak_at_external_talker_during_barge_in():
    estimates = localize_enrolled(render_dialogue("robot", -35, 3), "robot", probabilities=True)
    probabilities = np.mean([estimate.probabilities for estimate in estimates if 3.5 < estimate.t < 4.8], axis=0)
    assert probabilities.sum() == pytest.approx(1, abs=0.01)
    assert Localizer("pair-58mm").azimuths_deg[probabilities.argmax()] == pytest.approx(-35, abs=5)


def test_barge_in_is_localized_after_minutes_of_own_voice():
    monologue = [render_recording(render_own_voice("robot", 0, 1))] * 40
    estimates = localize_enrolled(np.concatenate([*monologue, render_dialogue("robot", 45, 3)]), "robot")
    start_s = estimates[-1].t - 10.25
    assert compute_true_fraction(estimates, "speech", 0, start_s + 2.9) < 0.01
    assert measure_azimuth_deg(estimates, start_s + 3.5, start_s + 5) == pytest.approx(45, abs=6)


def test_noise_estimate_is_tracked_during_own_voice():
    audio = render_dialogue("robot", 45, 7.2)[: round(7.6 * RATE)]
    enrolled = Localizer("pair-58mm", own_voice=enroll_device("robot"))
    reference = Localizer("pair-58mm")
    assert compute_true_fraction(enrolled.process(audio), "own_voice", 1.3, 6.9) > 0.9
    reference.process(audio)
    np.testing.assert_array_equal(enrolled.features.ccf[..., NOISE], reference.features.ccf[..., NOISE])


def test_bundled_mask_estimator_cannot_overflow():
    weights = load_bundled_weights()[0]["mask"]
    max_preactivations = np.abs(weights["hidden"].astype(int)) @ np.append(np.full(MASK_FEATURE_COUNT, 127), 1)
    assert max_preactivations.max() < 2**15
    assert (np.abs(weights["output"].astype(int)) @ np.append(max_preactivations >> 6, 1)).max() < 2**31


def test_own_voice_package_is_not_imported_without_a_voice(tmp_path):
    script = "import sys, tragus; tragus.Localizer('head'); assert 'tragus.own_voice' not in sys.modules"
    run_script(script, tmp_path)


def test_scipy_is_not_imported_with_own_voice_and_yaw(tmp_path):
    enroll_device("wearer").save(tmp_path / "own.json")
    script = """
import sys, soundfile, tragus, tragus.demo
localizer = tragus.Localizer("head", own_voice="own.json")
localizer.yaw(10)
localizer.process(soundfile.read(tragus.demo.RECORDING)[0])
assert "scipy" not in sys.modules
"""
    run_script(script, tmp_path)


def test_enrollment_estimates_level_and_phase_of_rtf():
    dry = np.concatenate([read_dry_speech(index) for index in (0, 1, 2, 0, 1, 2)])
    own_voice = enroll(render_recording(np.stack([dry, 0.5 * np.roll(dry, 2)], axis=1)), model="head")
    bins = np.arange(8, 100)
    np.testing.assert_allclose(np.array(own_voice.level_differences_db)[bins], -6.02, atol=0.2)
    np.testing.assert_allclose(np.array(own_voice.phases_deg)[bins], -360 * 2 * bins / 512, atol=1.5)


def render_anechoic_turns(*azimuths_deg):
    return render_recording(
        *(spatialize_source(read_dry_speech(index % 3), azimuth_deg) for index, azimuth_deg in enumerate(azimuths_deg))
    )


def render_distant_turns(*azimuths_deg):
    turns = [
        render_source(read_dry_speech(index % 3), angle_deg, 1.5, "wearer")
        for index, angle_deg in enumerate(azimuths_deg)
    ]
    return render_recording(*turns)


MULTIPLE_SOURCES = "not one stationary source"
INVALID_ENROLLMENTS = {
    "digital silence": (lambda: make_silence(10), "is silent"),
    "sensor noise": (lambda: render_recording(make_silence(10)), "is silent"),
    "loud noise": (lambda: 100 * render_recording(make_silence(10)), "stands out from the steady noise for 0.0 s"),
    "short": (lambda: render_enrollment("wearer")[: 10 * RATE - 1], "lasts 9.9 s"),
    "dead channel": (lambda: render_enrollment("wearer") * (1, 0.001), "the right microphone is"),
    "mono": (lambda: render_enrollment("wearer")[:, [0, 0]], "identical"),
    "clipped": (lambda: (30 * render_enrollment("wearer")).clip(-1, 1), "clipped"),
    "moving": (lambda: render_anechoic_turns(-50, -30, -10, 10, 30, 50), MULTIPLE_SOURCES),
    "alternating": (lambda: render_anechoic_turns(0, 0, 50, 0, 50, 0), MULTIPLE_SOURCES),
    "simultaneous": (
        lambda: render_anechoic_turns(*[0] * 6) + np.roll(render_anechoic_turns(*[45] * 6), 2 * RATE, 0),
        MULTIPLE_SOURCES,
    ),
    "distant": (lambda: render_distant_turns(*[20] * 5), f"{MULTIPLE_SOURCES} near the microphones"),
    "meeting": (lambda: render_distant_turns(-60, 20, 45, -10, 70), MULTIPLE_SOURCES),
    "dialogue": (
        lambda: np.vstack([render_enrollment("wearer")[: 7 * RATE], render_distant_turns(40, -30)]),
        MULTIPLE_SOURCES,
    ),
}


@pytest.mark.parametrize("case", INVALID_ENROLLMENTS)
def test_invalid_enrollment_is_rejected_and_existing_file_is_kept(case, run_expecting_input_error, tmp_path):
    render_audio, message = INVALID_ENROLLMENTS[case]
    soundfile.write(tmp_path / "own.wav", render_audio(), RATE)
    output_path = tmp_path / "own.json"
    output_path.write_text("old")
    assert message in run_expecting_input_error("enroll", tmp_path / "own.wav", "--model", "head", "--out", output_path)
    assert output_path.read_text() == "old"


def test_enroll_command_requires_geometry(run_expecting_input_error, tmp_path):
    soundfile.write(tmp_path / "own.wav", render_enrollment("wearer"), RATE)
    assert "--pair-mm" in run_expecting_input_error("enroll", tmp_path / "own.wav", "--out", tmp_path / "own.json")
    assert not (tmp_path / "own.json").exists()


def test_commands_at_48_khz_match_python_api(run_cli, tmp_path):
    for name, audio in (("own", render_enrollment("wide pair")), ("talk", render_dialogue("wide pair", -30, 3))):
        soundfile.write(tmp_path / f"{name}.wav", soxr.resample(audio, RATE, 48_000), 48_000)
    path = tmp_path / "own.json"
    assert run_cli("enroll", tmp_path / "own.wav", "--pair-mm", 140, "--out", path)[0] == 0
    assert path.stat().st_size < 5_000
    assert OwnVoice.load(path) == enroll(*soundfile.read(tmp_path / "own.wav", dtype="int16"), pair_mm=140)

    _, output, _ = run_cli("replay", tmp_path / "talk.wav", "--pair-mm", 140, "--own-voice", path, "--format", "jsonl")
    messages = [json.loads(line) for line in output.splitlines()]
    assert (messages[30]["own_voice"], messages[30]["speech"]) == (True, False)
    assert messages[-1]["utterance"]["azimuth_deg"] == pytest.approx(-30, abs=6)


def test_enrollment_from_file_needs_no_optional_dependency(tmp_path):
    soundfile.write(tmp_path / "own.wav", render_enrollment("wearer"), RATE)
    script = """
import sys
sys.modules.update(alsaaudio=None, keras=None, matplotlib=None, tqdm=None)
from tragus.cli import main
sys.exit(main(["enroll", "own.wav", "--model", "head", "--out", "own.json"]))
"""
    run_script(script, tmp_path)
    assert OwnVoice.load(tmp_path / "own.json").null_depth_db > 10


def test_enroll_command_does_not_overwrite_its_input(run_expecting_input_error, tmp_path):
    soundfile.write(tmp_path / "own.wav", render_enrollment("wearer"), RATE)
    arguments = tmp_path / "own.wav", "--model", "head", "--out", tmp_path / "." / "own.wav"
    assert "would replace the input" in run_expecting_input_error("enroll", *arguments)


@pytest.mark.slow
def test_enrollment_from_card_matches_enrollment_from_array(fake_card, tmp_path):
    environment = fake_card((render_enrollment("robot") * 2**15).astype(np.int16)).environment
    arguments = "enroll", "--device", "fake", "--model", "pair-58mm", "--out", tmp_path / "own.json"
    assert run_tragus(*arguments, env=environment, stdin=subprocess.DEVNULL).returncode == 0
    phases_deg = OwnVoice.load(tmp_path / "own.json").phases_deg
    np.testing.assert_allclose(phases_deg[8:100], enroll_device("robot").phases_deg[8:100], atol=3)


def test_reformatted_file_loads(tmp_path):
    path = tmp_path / "own.json"
    enroll_device("wearer").save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert OwnVoice.load(path) == enroll_device("wearer")


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[:2_000], "is cut short"),
        (lambda text: "", "is not an enrolled voice"),
        (lambda text: '{"model": "head"}', "is not an enrolled voice"),
        (lambda text: text.replace('voice":1', 'voice":3'), "newer than this Tragus"),
        (lambda text: text.replace('voice":1', 'voice":0'), "is not an enrolled voice"),
        (lambda text: text.replace('"null_depth_db":', '"null_depth_db":-'), "null_depth_db must be"),
        (lambda text: text.replace('"phases_deg":[', '"phases_deg":[0,'), "must be 256 numbers"),
        (lambda text: text.replace("]}", "1]}"), "checksum is wrong"),
    ],
)
def test_corrupt_file_is_rejected(corrupt_text, message, tmp_path):
    path = tmp_path / "own.json"
    enroll_device("wearer").save(path)
    path.write_text(corrupt_text(path.read_text()))
    with pytest.raises(InputError, match=message):
        Localizer("head", own_voice=path)


def test_voice_enrolled_at_another_aperture_is_rejected():
    Localizer(pair_mm=60, own_voice=enroll_device("robot"))
    with pytest.raises(InputError, match="was enrolled for two bare microphones 58 mm apart"):
        Localizer("head", own_voice=enroll_device("robot"))
