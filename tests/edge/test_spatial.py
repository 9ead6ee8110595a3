"""3-D models: fitting, azimuth and elevation, outputs, and the archive format."""

import csv
import io
import json
import struct
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import fftconvolve

from support.harness import MessageReceiver
from support.heads import make_fibonacci_grid, simulate_hrirs, write_sofa
from support.sounds import RATE, get_array_response, make_silence, read_dry_speech, render_recording
from tragus import Estimate, InputError, Localizer, Source, enroll
from tragus.cli import main
from tragus.geometry import to_unit_vectors
from tragus.models.loading import load_any_model
from tragus.models.spatial import SpatialModel
from tragus.outputs.odas import OdasEncoder
from tragus.outputs.serial_port import encode_talker_line
from tragus_training.acoustics.array_response import compute_angular_distance_deg
from tragus_training.sounds.machines import synthesize_fan
from tragus_training.sounds.primitives import normalize_power
from tragus_training.spatial.information import compute_mutual_information


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("spatial")
    command = ["fit", "--sofa", str(write_sofa(directory / "head.sofa", make_fibonacci_grid(400))), "--3d", "--effort"]
    assert main([*command, "0.3", "--out", str(directory / "covariance")]) == 0
    assert main([*command, "0.05", "--out", str(directory / "published"), "--estimator", "published"]) == 0
    return directory


@pytest.fixture
def model_path(model_directory):
    return model_directory / "covariance"


def render_source(azimuth_deg, elevation_deg, dry=None):
    dry = read_dry_speech() if dry is None else dry
    response = simulate_hrirs(to_unit_vectors([azimuth_deg], [elevation_deg]))[0]
    return fftconvolve(dry[None], response, axes=1)[:, : len(dry)].T


def compute_median_error_deg(estimates, azimuth_deg, elevation_deg):
    angles_deg = np.array([(estimate.azimuth_deg, estimate.elevation_deg) for estimate in estimates if estimate.speech])
    assert len(angles_deg) > len(estimates) / 2
    expected = to_unit_vectors(azimuth_deg, elevation_deg)
    return np.median(compute_angular_distance_deg(to_unit_vectors(*angles_deg.T), expected))


@pytest.mark.parametrize(("estimator", "max_error_deg"), [("covariance", 5), ("published", 12)])
@pytest.mark.parametrize("direction", [(20, 0), (160, 0), (-118, 33), (-40, -25), (75, 52)])
def test_localizes_between_templates_10_degrees_apart(model_directory, estimator, max_error_deg, direction):
    estimates = Localizer(model_directory / estimator).process(
        render_recording(make_silence(0.5), render_source(*direction))
    )
    assert compute_median_error_deg(estimates, *direction) < max_error_deg


def test_switches_talker_within_one_second_and_restores_id(model_path):
    audio = render_recording(
        render_source(30, 10),
        render_source(-150, 40, read_dry_speech(1)),
        make_silence(2),
        render_source(30, 10, read_dry_speech(2)),
    )
    estimates = Localizer(model_path, 48_000).process(soxr.resample(audio, RATE, 48_000))
    first, second, resumed = (
        [estimate for estimate in estimates if start_s < estimate.t < start_s + 0.9] for start_s in (1, 3.05, 6.5)
    )
    assert compute_median_error_deg(second, -150, 40) < 3
    assert not any(estimate.speech for estimate in estimates if 5 < estimate.t < 6)
    assert first[-1].sources[0].id == resumed[-1].sources[0].id != second[-1].sources[0].id


def test_localizes_low_level_speech_with_dc_offset_after_digital_silence(model_path):
    speech = 0.03 * render_recording(make_silence(2), render_source(160, 0)) + np.array([0.2, -0.1])
    estimates = Localizer(model_path).process(np.concatenate([make_silence(0.512), speech]))
    assert compute_median_error_deg(estimates[40:], 160, 0) < 3


def test_fan_is_not_speech_and_does_not_bias_direction(model_path):
    audio = render_recording(make_silence(2), render_source(140, 20))
    audio += render_source(-50, -10, 0.02 * normalize_power(synthesize_fan(len(audio), np.random.default_rng(3))))
    estimates = Localizer(model_path).process(audio)
    assert not any(estimate.speech for estimate in estimates[:31])
    assert compute_median_error_deg(estimates[36:], 140, 20) < 5


def test_confidence_falls_with_mismatched_hrirs(model_path):
    def measure_confidence(speech):
        estimates = Localizer(model_path).process(render_recording(make_silence(0.5), speech))
        return np.median([estimate.confidence for estimate in estimates if estimate.speech])

    assert measure_confidence(render_source(40, 15)) > 0.95
    assert (
        measure_confidence(fftconvolve(read_dry_speech()[None], get_array_response().responses[130, 1], axes=1).T) < 0.9
    )


def test_yaw_and_mount_angle_change_only_azimuth(model_path):
    localizer = Localizer(model_path, mount_deg=90)
    before = localizer.process(render_recording(make_silence(0.5), render_source(130, 20)))
    localizer.turn(100)
    after = localizer.process(render_recording(render_source(30, 20, read_dry_speech(1))))
    assert compute_median_error_deg(before, -140, 20) < 3
    assert compute_median_error_deg(after, 120, 20) < 3
    assert before[-1].sources[0].id == after[-1].sources[0].id


def test_every_output_format_has_elevation(model_path, run_cli, tmp_path):
    soundfile.write(tmp_path / "speech.wav", render_recording(make_silence(0.5), render_source(-120, 30)), RATE)
    command = "replay", tmp_path / "speech.wav", "--model", model_path
    with MessageReceiver() as osc:
        lines = run_cli(*command, "--format", "jsonl", "--osc", osc.address)[1].splitlines()
        datagrams = [osc.recv(99) for _ in range(2 * len(lines))]
    first, last = json.loads(lines[0]), json.loads(lines[-1])
    assert (first["elevation_deg"], last["elevation_deg"]) == (None, pytest.approx(30, abs=3))
    assert last["sources"][0]["elevation_deg"] == last["elevation_deg"]
    assert datagrams[-1] == b"/elevation\0\0,f\0\0" + struct.pack(">f", last["elevation_deg"])
    rows = list(csv.DictReader(run_cli(*command, "--format", "csv")[1].splitlines()))
    assert [row["elevation_deg"] for row in (rows[0], rows[-1])] == ["", str(last["elevation_deg"])]
    table = run_cli(*command, "--plot", tmp_path / "plot.png")[1].splitlines()
    assert table[-1].split()[2:4] == [str(last["azimuth_deg"]), str(last["elevation_deg"])]

    behind = Estimate(7, 1.0, (Source(1, 180.0, 0.9, 30.0),), spatial=True)
    assert encode_talker_line(behind).startswith(b"$TRG,7,S,180.0,90,30.0*")
    assert [json.loads(OdasEncoder()(behind))["src"][0][axis] for axis in "xyz"] == [-0.866, 0, 0.5]


def test_daemon_runs_3d_model_without_scipy_or_keras(model_path, message_receiver):
    script = "import sys; from tragus.cli import main; main(sys.argv[1:]); print({'scipy', 'keras'} & {*sys.modules})"
    pcm = (render_recording(make_silence(0.5), render_source(150, -20)) * 2**15).astype("<i2").tobytes()
    arguments = ["run", "--device", "-", "--model", model_path, "--udp", message_receiver.address]
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], input=pcm) == b"set()\n"
    last = message_receiver.wait_until(lambda message: message["seq"] == 38)[-1]
    assert (last["azimuth_deg"], last["elevation_deg"]) == pytest.approx((150, -20), abs=3)


@pytest.mark.parametrize(
    ("directions", "compute_responses", "message"),
    [
        (to_unit_vectors(np.arange(0, 360, 3)), simulate_hrirs, "too few directions"),
        (make_fibonacci_grid(50), simulate_hrirs, "too few directions"),
        (make_fibonacci_grid(200), get_array_response("pair-58mm").get_responses, "bare pair"),
    ],
    ids=["horizontal plane", "sparse", "free-field pair"],
)
def test_fit_rejects_responses_without_3d_cues(
    run_expecting_input_error, tmp_path, directions, compute_responses, message
):
    sofa_path = write_sofa(tmp_path / "head.sofa", directions, compute_responses)
    assert message in run_expecting_input_error("fit", "--sofa", sofa_path, "--3d", "--out", tmp_path / "model")
    assert "free-field pair" in run_expecting_input_error("fit", "--pair-mm", 58, "--3d", "--out", tmp_path / "model")
    assert not (tmp_path / "model").exists()


@given(offset=st.integers(-750, 749), bit_index=st.integers(0, 7))
def test_flipped_header_bit_is_detected_or_has_no_effect(model_directory, offset, bit_index):
    original = load_any_model(model_directory / "published").to_bytes()
    content = bytearray(original)
    content[offset] ^= 1 << bit_index  # a zip file's headers are at its two ends
    try:
        parsed = SpatialModel.parse_archive(bytes(content), "model")
    except InputError:
        return
    assert parsed.to_bytes() == original


def test_pickled_array_is_rejected(model_path):
    with np.load(model_path) as archive:
        np.savez(file := io.BytesIO(), **{**archive, "directions": np.array([print], object)})
    with pytest.raises(InputError, match="not a 3-D model"):
        SpatialModel.parse_archive(file.getvalue(), "model")


def test_mutual_information_is_one_bit_for_binary_cue_and_zero_for_noise():
    cues = np.random.default_rng(0).normal(0, 0.05, (4, 200, 318)).astype(np.float32)
    cues[:2, :, [5, 200]] += 1.5
    cues[..., 5] = np.angle(np.exp(1j * (cues[..., 5] + np.pi)))  # a phase that wraps at pi
    bits = compute_mutual_information(cues)
    assert bits[[5, 200]] == pytest.approx(1, abs=0.02)
    assert np.delete(bits, [5, 200]).max() < 0.06


def test_barge_in_has_zero_elevation_and_low_confidence_unlike_single_talk(model_path):
    def render_own_voice(*speech_indices):
        return render_source(0, -30, np.concatenate([read_dry_speech(index) for index in speech_indices]))

    own_voice = enroll(render_recording(render_own_voice(0, 1, 0, 1, 0, 1)), model=model_path)
    external = 0.3 * render_source(40, 30, read_dry_speech(2))
    audio = np.concatenate([make_silence(1), render_own_voice(1, 0, 1), make_silence(1), external])
    audio[3 * RATE :][: len(external)] += external
    estimates = Localizer(model_path, own_voice=own_voice).process(render_recording(audio))
    assert not any(estimate.speech for estimate in estimates if estimate.t < 3)

    barge_in = [estimate for estimate in estimates if 3.5 < estimate.t < 4.8 and estimate.speech]
    assert len(barge_in) > 15
    assert {estimate.elevation_deg for estimate in barge_in} == {0}
    assert max(estimate.confidence for estimate in barge_in) < 0.5
    lateral_deg = np.degrees(np.arcsin(to_unit_vectors(40, 30)[1]))
    assert np.median([estimate.azimuth_deg for estimate in barge_in]) == pytest.approx(lateral_deg, abs=8)

    single_talk = [estimate for estimate in estimates if estimate.t > 9 and estimate.speech]
    assert np.median([estimate.elevation_deg for estimate in single_talk]) == pytest.approx(30, abs=10)
