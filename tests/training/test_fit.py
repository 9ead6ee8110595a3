import os
import shutil
import subprocess
import time

import numpy as np
import pytest
import soundfile

from support.harness import TIMEOUT_S, run_tragus
from support.heads import write_sofa
from support.sounds import DATA_DIRECTORY, RATE, localize_audio, measure_azimuth_deg, render_anechoic_talker
from tragus import Localizer
from tragus.geometry import to_unit_vectors
from tragus.models.aperture import load_model_for_aperture
from tragus.models.tflite import load_model
from tragus_training.acoustics.array_response import simulate_free_field_pair, simulate_rigid_sphere
from tragus_training.workflows import fit


@pytest.fixture(scope="module")
def small_head():
    return simulate_rigid_sphere(0.12, ear_azimuth_deg=110)


@pytest.fixture
def sofa_path(small_head, tmp_path):
    return write_sofa(tmp_path / "head.sofa", to_unit_vectors(range(360), [0] * 360), small_head.get_responses)


def parse_errors_deg(output):
    before_deg, after_deg = (float(line.split()[-2]) for line in output.splitlines()[1:])
    return before_deg, after_deg


def test_model_fitted_to_a_spacing_equals_the_pair_mm_option(run_cli, tmp_path):
    status, output, _ = run_cli("fit", "--pair-mm", 90, "--out", tmp_path / "mine", "--effort", 0.1)
    before_deg, after_deg = parse_errors_deg(output)
    assert (status, after_deg) == (0, before_deg)
    audio = render_anechoic_talker(33, simulate_free_field_pair(0.09))
    assert localize_audio(audio, tmp_path / "mine") == Localizer(pair_mm=90).process(audio)


def test_sofa_without_speech_or_noise_adapts_the_lags_and_skips_training(
    run_cli, small_head, sofa_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(fit, "_train_candidate", lambda *_: pytest.fail("trained on synthetic sources alone"))
    status, output, errors = run_cli("fit", "--sofa", sofa_path, "--out", tmp_path / "mine", "--effort", 0.1)
    before_deg, after_deg = parse_errors_deg(output)
    assert status == 0
    assert after_deg < before_deg / 2
    assert "--speech or --noise" in errors
    assert measure_azimuth_deg(
        localize_audio(render_anechoic_talker(33, small_head), tmp_path / "mine")
    ) == pytest.approx(33, abs=3)


def test_fine_tuned_model_is_discarded_when_it_is_worse(run_cli, tmp_path, monkeypatch):
    def make_worse_model(candidate, *_):
        return candidate.model.replace_lags(tuple(1.3 * np.array(candidate.model.info.front_end.lags_samples)))

    monkeypatch.setattr(fit, "_train_candidate", make_worse_model)
    status, _, errors = run_cli(
        "fit", "--pair-mm", 90, "--noise", DATA_DIRECTORY, "--out", tmp_path / "mine", "--effort", 0.1
    )
    assert status == 0
    assert "did not lower the error" in errors
    assert load_model(tmp_path / "mine").info.front_end == load_model_for_aperture("pair", 90).info.front_end


@pytest.mark.slow
def test_sofa_with_speech_halves_the_error_and_leaves_the_vad_unchanged(small_head, sofa_path, tmp_path):
    completed = run_tragus(
        "fit", "--sofa", sofa_path, "--out", tmp_path / "mine", "--effort", 0.2, "--speech", DATA_DIRECTORY
    )
    assert completed.returncode == 0, completed.stderr
    assert "quantizing" in completed.stderr
    before_deg, after_deg = parse_errors_deg(completed.stdout)
    assert after_deg < before_deg / 2

    audio = render_anechoic_talker(33, small_head)
    estimates = localize_audio(audio, tmp_path / "mine")
    assert measure_azimuth_deg(estimates) == pytest.approx(33, abs=3)
    bundled = load_model("head").replace_lags(load_model(tmp_path / "mine").info.front_end.lags_samples)
    assert [estimate.speech for estimate in estimates] == [
        estimate.speech for estimate in localize_audio(audio, bundled)
    ]


@pytest.mark.parametrize("option", ["--sofa", "--recordings", "--speech"])
def test_output_path_that_is_also_an_input_is_rejected(run_expecting_input_error, tmp_path, option):
    soundfile.write(tmp_path / "30.wav", render_anechoic_talker(30), RATE)
    shutil.copy(tmp_path / "30.wav", tmp_path / "head.sofa")
    input_path = tmp_path / ("head.sofa" if option == "--sofa" else "30.wav")
    device = ["--pair-mm", 90] if option == "--speech" else []
    value = input_path if option == "--sofa" else tmp_path
    assert "would replace" in run_expecting_input_error(
        "fit", *device, option, value, "--out", f"{tmp_path}/./{input_path.name}"
    )


def test_interrupted_fit_keeps_the_existing_model_and_removes_temporary_files(start_tragus, tmp_path):
    (tmp_path / "mine").write_bytes(b"the old model")
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    arguments = "fit", "--sphere-mm", 120, "--speech", DATA_DIRECTORY, "--out", tmp_path / "mine"
    process = start_tragus(*arguments, stderr=subprocess.PIPE, env=environment)
    while process.poll() is None and not any(tmp_path.glob("*/train/0*.npy")):
        time.sleep(0.05)
    process.terminate()
    assert b"Traceback" not in process.communicate(timeout=TIMEOUT_S)[1]
    assert process.returncode == 1
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("mine", b"the old model")]
