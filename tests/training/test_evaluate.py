import csv
import hashlib
import json
import os
import shlex
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support.heads import make_fibonacci_grid, simulate_hrirs, write_sofa
from support.rooms import render_speaker_turns, spatialize_in_room
from support.sounds import (
    DATA_DIRECTORY,
    RATE,
    get_array_response,
    make_silence,
    read_dry_speech,
    render_anechoic_talker,
    render_recording,
    spatialize_source,
)
from tragus.cli.parser import parse_arguments
from tragus.geometry import compute_distance_deg, to_unit_vectors
from tragus.models.aperture import compute_lags
from tragus.models.tflite import BUNDLED_DIRECTORY, load_model
from tragus.own_voice.enrollment import enroll
from tragus_training.acoustics.array_response import simulate_free_field_pair, simulate_rigid_sphere
from tragus_training.acoustics.layouts import simulate_free_field_array
from tragus_training.evaluation import public
from tragus_training.evaluation.baselines import SRP_PHAT, BaselineConfig, list_baseline_configs
from tragus_training.evaluation.evaluate import LocalizerConfig, score_trial, tune_baselines
from tragus_training.evaluation.trials import Trial
from tragus_training.scenes.scene import Scene, SpeakerTurn, compute_speech_power
from tragus_training.sounds.primitives import convolve_responses

RING = to_unit_vectors(range(0, 360, 5))
SQUARE_MM = [(29, 29), (-29, 29), (-29, -29), (29, -29)]
SQUARE_OPTIONS = [f"--mic-mm={x},{y}" for x, y in SQUARE_MM]


def load_results(directory):
    return json.loads((directory / "results.json").read_text())


def load_rows(directory):
    rows = csv.DictReader((directory / "recordings.csv").read_text().splitlines())
    return {Path(row["file"]).name: row for row in rows}


def make_scene(audio, lateral_deg, array_response):
    power = compute_speech_power(audio[:, 0])
    turn = SpeakerTurn(np.full(len(power), lateral_deg), power)
    return Scene(audio.astype(np.float32), [turn], array_response=array_response)


def compute_error_deg(scene, method):
    (score,) = score_trial(Trial(scene), {"method": method}).values()
    return score.compute_metrics()["error_deg"]


def spatialize_path(sound, azimuths_deg):
    """Return the channels of a free-field 58 mm pair, for a source with one azimuth for each sample."""
    advance_samples = np.sin(np.radians(azimuths_deg)) * 0.029 / 343 * RATE
    upsampled = np.fft.irfft(np.fft.rfft(sound), 8 * len(sound)) * 8
    samples = np.arange(len(sound))
    return np.stack(
        [np.interp(8 * (samples + side * advance_samples), np.arange(len(upsampled)), upsampled) for side in (1, -1)],
        axis=1,
    )


def test_report_has_baselines_plots_and_metadata(run_cli, tmp_path):
    status, output, _ = run_cli("evaluate", "--pair-mm", 80, "--scenes", 8, "--out", tmp_path)
    results = load_results(tmp_path)
    assert (status, output.split()[:3]) == (0, ["Tragus", "GCC-PHAT", "SRP-PHAT"])
    assert results["Tragus"]["error_deg"] < results["GCC-PHAT"]["error_deg"]
    assert {path.name for path in tmp_path.glob("*.png")} == {"errors.png", "confusion.png", "reliability.png"}
    about = results["about"]
    assert about["version"] == version("tragus")
    assert about["model_sha256"] in {
        hashlib.sha256(path.read_bytes()).hexdigest() for path in BUNDLED_DIRECTORY.iterdir()
    }
    assert shlex.split(about["command"]) == f"tragus evaluate --pair-mm 80 --scenes 8 --out {tmp_path}".split()


def test_multichannel_recordings_are_scored_against_labels(run_cli, tmp_path):
    for true_deg, label_deg in ((-20, -28), (35, 137)):  # both are 8 degrees off after mirroring
        soundfile.write(
            tmp_path / f"{label_deg}.wav",
            np.hstack([render_anechoic_talker(0), render_anechoic_talker(true_deg)]),
            RATE,
        )
    sofa = write_sofa(
        tmp_path / "aids.sofa",
        RING,
        lambda directions: get_array_response().get_responses(directions).repeat(2, axis=1),
    )
    command = "evaluate", "--recordings", tmp_path, "--channels", "2,3", "--sofa", sofa, "--out", tmp_path / "report"
    command += "--model", "head"
    status, _, errors = run_cli(*command)
    assert (status, "--receivers" in errors) == (2, True)
    assert run_cli(*command, "--receivers", "0,2")[0] == 0
    results = load_results(tmp_path / "report")
    assert [results[name]["error_deg"] for name in ("Tragus", "SRP-PHAT")] == pytest.approx([8, 8], abs=2)
    rows = load_rows(tmp_path / "report")
    angles_deg = {(name, row["true_deg"]): float(row["Tragus angle_deg"]) for name, row in rows.items()}
    assert angles_deg == pytest.approx({("-28.wav", "-28"): -20, ("137.wav", "43"): 35}, abs=3)


def test_recordings_with_moving_talker_and_rotating_device_are_scored(run_cli, tmp_path):
    speech = np.concatenate([np.zeros(RATE // 2), *map(read_dry_speech, range(3))])
    times_s = np.arange(len(speech)) / RATE
    yaw_deg = 25 * np.sin(2 * times_s)
    soundfile.write(tmp_path / "walk.wav", render_recording(spatialize_path(speech, -50 + 15 * times_s)), RATE)
    soundfile.write(tmp_path / "turn.wav", render_recording(spatialize_path(speech, 160 - yaw_deg)), RATE)
    (tmp_path / "labels.csv").write_text("file,t,azimuth_deg\nwalk.wav,0,-50\nwalk.wav,6.5,47.5\nturn.wav,0,160\n")
    yaw_reports = np.stack([times_s, yaw_deg], axis=1)[::320]
    np.savetxt(tmp_path / "turn.yaw.csv", yaw_reports, "%.3f", ",", header="t,yaw_deg", comments="")
    assert run_cli("evaluate", "--recordings", tmp_path, "--pair-mm", 58, "--out", tmp_path / "report")[0] == 0

    rows = load_rows(tmp_path / "report")
    assert float(rows["walk.wav"]["Tragus error_deg"]) < 5
    assert rows["walk.wav"]["true_deg"] == rows["walk.wav"]["Tragus circle_error_deg"] == ""
    assert float(rows["turn.wav"]["Tragus circle_error_deg"]) < 15
    assert load_results(tmp_path / "report")["SRP-PHAT"]["front_back_%"] == 100


def test_rotating_device_is_scored_on_full_circle(run_cli, tmp_path):
    assert run_cli("evaluate", "--sphere-mm", 150, "--turning", "--scenes", 12, "--out", tmp_path)[0] == 0
    results = load_results(tmp_path)
    assert results["Tragus"]["circle_error_deg"] < results["SRP-PHAT"]["circle_error_deg"] / 2
    assert results["Tragus"]["front_back_%"] < results["SRP-PHAT"]["front_back_%"] / 2


def test_own_voice_in_recording_is_excluded_from_talker_labels(run_cli, tmp_path):
    pair = get_array_response("pair-58mm")
    own = [spatialize_in_room(read_dry_speech(index), 20, pair, 0.4, distance_m=0.1) for index in range(3)]
    enroll(render_recording(make_silence(0.5), *own, *own), pair_mm=58).save(tmp_path / "own.json")
    soundfile.write(
        tmp_path / "-40.wav",
        render_recording(make_silence(0.5), own[0], spatialize_in_room(read_dry_speech(1), -40, pair, 0.4)),
        RATE,
    )
    options = "--pair-mm", 58, "--own-voice", tmp_path / "own.json", "--out", tmp_path / "report"
    assert run_cli("evaluate", "--recordings", tmp_path, *options)[0] == 0
    metrics = load_results(tmp_path / "report")["Tragus"]
    assert metrics["error_deg"] < 10
    assert metrics["unheard_%"] < 25 < metrics["own_voice_%"]


def test_3d_model_is_scored_in_elevation(run_cli, run_expecting_input_error, tmp_path):
    model = tmp_path / "head.npz"
    sofa = write_sofa(tmp_path / "head.sofa", make_fibonacci_grid(300))
    assert run_cli("fit", "--sofa", sofa, "--3d", "--effort", 0.02, "--out", model)[0] == 0
    assert "--sofa" in run_expecting_input_error("evaluate", "--model", model)

    recordings = tmp_path / "recordings"
    recordings.mkdir()
    (response,) = simulate_hrirs(to_unit_vectors([-120], [30]))
    soundfile.write(
        recordings / "up.wav",
        render_recording(
            make_silence(0.5), convolve_responses(np.append(read_dry_speech(), read_dry_speech(1)), response).T
        ),
        RATE,
    )
    (recordings / "labels.csv").write_text("file,azimuth_deg,elevation_deg\nup.wav,-120,10\n")
    assert run_cli("evaluate", "--model", model, "--recordings", recordings, "--out", tmp_path)[0] == 0
    results = load_results(tmp_path)
    assert results["Tragus"]["elevation_error_deg"] == pytest.approx(20, abs=7)
    assert results["Tragus"]["front_back_%"] == 0
    assert results["about"]["model_sha256"] == hashlib.sha256(model.read_bytes()).hexdigest()


@pytest.mark.parametrize("out", ["recordings", "recordings/../recordings", "alias", "linked"])
def test_report_never_overwrites_labels(run_cli, tmp_path, out):
    recordings = tmp_path / "recordings"
    recordings.mkdir()
    soundfile.write(recordings / "a.wav", render_anechoic_talker(30), RATE)
    (recordings / "recordings.csv").write_text(table := "file,azimuth_deg\na.wav,30\n")
    (tmp_path / "alias").symlink_to(recordings)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/recordings.csv").symlink_to(recordings / "recordings.csv")
    status, _, errors = run_cli("evaluate", "--model", "head", "--recordings", recordings, "--out", tmp_path / out)
    assert (status, "replace" in errors) == (2, True)
    assert (recordings / "recordings.csv").read_text() == table


@pytest.mark.parametrize(
    ("audio", "expected_message"),
    [
        (lambda: render_anechoic_talker(30) * (1, -1), "inverted"),
        (lambda: render_speaker_turns(simulate_free_field_pair(0.058), [30] * 4, 0.5), "closer"),
    ],
)
def test_recording_with_channel_fault_is_rejected(run_cli, tmp_path, audio, expected_message):
    soundfile.write(tmp_path / "30.wav", audio(), RATE)
    status, _, errors = run_cli("evaluate", "--model", "head", "--recordings", tmp_path)
    assert (status, expected_message in errors, "30.wav" in errors) == (2, True, True)


@pytest.mark.parametrize(
    "options",
    [
        "--public . --model head",
        "--public . --head-scale 1.1",
        "--recordings . --turning",
        "--recipe head --sofa x",
        "--sofa x --rear-mm 12",
    ],
)
def test_conflicting_options_are_rejected(run_expecting_input_error, options):
    assert "does not go with" in run_expecting_input_error("evaluate", *options.split())


def test_scene_lags_give_model_the_aperture():
    model = load_model("pair-58mm")
    array_response = simulate_free_field_pair(0.12)
    scene = make_scene(render_anechoic_talker(20, array_response), 20, array_response)
    scene_with_lags = replace(scene, lags_samples=compute_lags("pair", 120, np.array(model.info.azimuths_deg)))
    assert compute_error_deg(scene_with_lags, LocalizerConfig(model)) < 5
    assert compute_error_deg(scene, LocalizerConfig(model)) > 15


def test_every_baseline_config_localizes_clean_speech_causally():
    audio = render_recording(
        make_silence(0.5), spatialize_source(read_dry_speech(), -35), spatialize_source(read_dry_speech(1), 50)
    )
    configs = dict(enumerate(list_baseline_configs(kemar=get_array_response())))

    def predict_angles(audio):
        scores = score_trial(Trial(make_scene(audio, -35, get_array_response())), configs)
        return np.array([score.angles_deg[:, 0] for score in scores.values()])

    angles_deg = predict_angles(audio)
    np.testing.assert_allclose(np.median(angles_deg[:, 20:38], axis=1), -35, atol=5)
    np.testing.assert_array_equal(predict_angles(audio[: 40 * 1_024]), angles_deg[:, :40])


def test_tuning_selects_snr_weighting_in_stationary_noise():
    noise = spatialize_source(np.random.default_rng(0).standard_normal(4 * RATE) * read_dry_speech().std() / 2, -60)
    speech = np.concatenate([make_silence(2), spatialize_source(read_dry_speech(), 30)])
    scene = replace(make_scene(speech, 30, get_array_response()), audio=render_recording(speech + noise))
    assert compute_error_deg(scene, tune_baselines([partial(Trial, scene)])[SRP_PHAT]) < 15
    assert compute_error_deg(scene, BaselineConfig(SRP_PHAT, "none", (100, 8_000), 0.32)) > 60


@pytest.mark.parametrize("options", [SQUARE_OPTIONS, ["--rear-mm", 12, "--head-scale", 1.1]], ids=["array", "rear"])
def test_four_microphones_are_scored_on_full_circle(run_cli, tmp_path, options):
    assert run_cli("evaluate", *options, "--scenes", 6, "--out", tmp_path)[0] == 0
    results = load_results(tmp_path)
    assert list(results) == ["Tragus", "SRP-PHAT", "about"]
    metrics = results["Tragus"]
    assert metrics["error_deg"] == pytest.approx(metrics["circle_error_deg"], abs=0.01)
    assert metrics["error_deg"] < 20  # a pair's would be about 45
    assert max(abs(angle_deg) for angle_deg, _ in metrics["error_by_angle_deg"]) > 120
    repeated = parse_arguments(shlex.split(results["about"]["command"])[1:])
    assert repeated == parse_arguments(list(map(str, ["evaluate", *options, "--scenes", 6, "--out", tmp_path])))


@pytest.mark.parametrize(
    ("positions_mm", "expected_deg"),
    [(SQUARE_MM, {180: 180, -120: -120}), ([(30, 0), (-30, 0)], {130: 40, -60: -30})],
    ids=["square", "sideways pair"],  # whose angles are against its broadside, at 90 degrees
)
def test_array_recordings_are_scored_within_its_coverage(run_cli, tmp_path, positions_mm, expected_deg):
    response = simulate_free_field_array(np.pad(positions_mm, [(0, 0), (0, 1)]) / 1e3)
    dry = np.pad(read_dry_speech(), (RATE // 2, 0))
    for azimuth_deg in expected_deg:
        audio = convolve_responses(dry, response.get_responses(to_unit_vectors(azimuth_deg))).T
        soundfile.write(tmp_path / f"{azimuth_deg}.wav", render_recording(audio), RATE)
    options = [f"--mic-mm={x},{y}" for x, y in positions_mm]
    assert run_cli("evaluate", *options, "--recordings", tmp_path, "--out", tmp_path / "report")[0] == 0
    rows = load_rows(tmp_path / "report")
    for azimuth_deg, true_deg in expected_deg.items():
        row = rows[f"{azimuth_deg}.wav"]
        assert float(row["true_deg"]) == true_deg
        for method in ("Tragus", "SRP-PHAT"):
            assert compute_distance_deg(float(row[f"{method} angle_deg"]), true_deg) < 3
            assert float(row[f"{method} error_deg"]) < 4


def test_recordings_need_matching_geometry(run_cli, run_expecting_input_error, tmp_path):
    soundfile.write(tmp_path / "30.wav", render_anechoic_talker(30), RATE)
    assert "--pair-mm" in run_expecting_input_error("evaluate", "--recordings", tmp_path)
    status, _, errors = run_cli("evaluate", "--recordings", tmp_path, *SQUARE_OPTIONS)
    assert (status, "the geometry has 4 microphones" in errors, "baselines" in errors) == (2, True, False)


def test_head_scale_reduces_error_on_large_head(run_cli, tmp_path):
    soundfile.write(tmp_path / "50.wav", render_anechoic_talker(50, simulate_rigid_sphere(0.2, 95, 5)), RATE)
    errors_deg = []
    for scale in (1, 1.2):
        options = "--model", "head", "--head-scale", scale, "--out", tmp_path / "report"
        assert run_cli("evaluate", "--recordings", tmp_path, *options)[0] == 0
        errors_deg.append(load_results(tmp_path / "report")["Tragus"]["error_deg"])
    assert errors_deg[1] < errors_deg[0] / 2


def test_convert_scales_lags_with_head_scale(run_cli):
    status, output, _ = run_cli("convert", "head", "--head-scale", 1.1)
    assert (status, f"to {1.1 * load_model('head').info.front_end.lags_samples[-1]:g} samples" in output) == (0, True)


@pytest.fixture
def data_directory(tmp_path):
    """A data directory with speech and HRIRs, which is enough for the first suite."""
    for directory, index in (("speech/test/a", 0), ("speech/test/b", 1), ("speech/valid", 2), ("voices/words", 0)):
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "voice.flac").symlink_to(DATA_DIRECTORY / f"voice{index}.flac")
    for path in ("rooms/surrey_a.sofa", "heads/kemar/mit_normal_pinna.sofa"):
        write_sofa(tmp_path / path, RING, get_array_response().get_responses)
    return tmp_path


def test_public_table_skips_suites_without_data(run_cli, run_expecting_input_error, data_directory):
    assert "rooms/surrey_*.sofa" in run_expecting_input_error("evaluate", "--public", data_directory / "speech")
    output_directory = data_directory / "report"
    status, output, errors = run_cli("evaluate", "--public", data_directory, "--scenes", 2, "--out", output_directory)
    _, _, row = output.splitlines()
    title, _, *errors_deg = row.strip("| ").split(" | ")
    assert (status, title) == (0, "A head in measured rooms")
    assert max(map(float, errors_deg)) < 10
    assert "noise/test/coffee-shop" in errors
    assert load_results(output_directory)[title]["about"]["model"] == "head"


def test_public_results_are_independent_of_core_count(run_cli, data_directory, monkeypatch):
    monkeypatch.setattr(public, "SUITES", public.SUITES[4:7:2])  # a pair and an array, in simulated rooms
    cores = os.sched_getaffinity(0)
    if len(cores) == 1:
        pytest.skip("needs two cores")
    (data_directory / "noise/test").mkdir(parents=True)
    noise = 0.1 * np.random.default_rng(0).standard_normal(RATE)
    soundfile.write(data_directory / "noise/test/coffee-shop.wav", noise, RATE)

    def evaluate_on(affinity):
        os.sched_setaffinity(0, affinity)
        try:
            assert (
                run_cli("evaluate", "--public", data_directory, "--scenes", 2, "--out", data_directory / "report")[0]
                == 0
            )
        finally:
            os.sched_setaffinity(0, cores)
        return load_results(data_directory / "report")

    assert evaluate_on({min(cores)}) == evaluate_on(cores)


@pytest.mark.slow
def test_public_table_has_every_row_with_complete_data(run_cli, data_directory):
    rng = np.random.default_rng(0)
    for path in ("noise/test/coffee-shop.wav", "noise/test/computer-fan-hum.wav", "sounds/test/noise.wav"):
        (data_directory / path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(data_directory / path, 0.1 * rng.standard_normal(10 * RATE), RATE)
    for name in ("hearing_aid_on_kemar", "ku100"):
        write_sofa(data_directory / f"heads/unseen/{name}.sofa", RING, get_array_response().get_responses)
    status, output, errors = run_cli("evaluate", "--public", data_directory, "--scenes", 4)
    assert (status, "skipped" in errors) == (0, False)
    assert [bool(line.split("|")[3].strip()) for line in output.splitlines()[2:]] == [True] * 15
