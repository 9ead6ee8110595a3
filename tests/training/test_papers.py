import json
import shutil
from dataclasses import replace

import keras
import numpy as np
import pyroomacoustics
import pytest
import soundfile

from support.harness import run_tragus
from support.heads import write_sofa
from support.sounds import (
    DATA_DIRECTORY,
    RATE,
    get_array_response,
    localize_audio,
    measure_azimuth_deg,
    read_dry_speech,
    render_anechoic_talker,
)
from tragus.features.settings import FrontEndSettings
from tragus.geometry import to_unit_vectors
from tragus.models.description import Geometry
from tragus.models.tflite import ModelInfo
from tragus_training.acoustics.array_response import DIRECTION_GRID
from tragus_training.acoustics.hrirs import read_sofa
from tragus_training.acoustics.shoebox import Shoebox
from tragus_training.data.run_directory import RunDirectory
from tragus_training.evaluation.baselines import SRP_PHAT, BaselineConfig
from tragus_training.evaluation.trials import Trial
from tragus_training.learning.epochs import run_epochs
from tragus_training.papers.wu2016.baselines import CorrelationBaseline, create_fixed_bands_baseline
from tragus_training.papers.wu2020.blocks import BlockCorpus
from tragus_training.papers.wu2020.experiment import Experiment
from tragus_training.papers.wu2020.networks import DESIGNS, BitDropout, build_network
from tragus_training.papers.wu2020.rows import Budget
from tragus_training.papers.wu2020.tables import format_tables
from tragus_training.spatial.hrirs import MeasuredHrirs
from tragus_training.spatial.trials import AcousticCondition, score_utterances


@pytest.mark.parametrize(("design", "millions"), [("multiscale", 5.3), ("cascaded", 0.9), ("dnn", 0.8)])
def test_network_parameter_count(design, millions):
    network = build_network(DESIGNS[design], FrontEndSettings(block_size=256, weighting_count=1))
    assert (round(network.count_params() / 1e6, 1), network.output.shape[-1]) == (millions, 37)


def test_dropout_keeps_half_of_values_independently():
    keras.utils.set_random_seed(0)
    dropped = np.asarray(BitDropout()(np.ones((8, 30, 20, 64), np.float32), training=True))
    assert (set(dropped.flat), dropped.mean()) == ({0, 2}, pytest.approx(1, abs=0.02))
    for axis in range(4):
        assert np.mean(dropped == np.roll(dropped, 1, axis)) == pytest.approx(0.5, abs=0.02)


def test_early_stopping_survives_resume_and_keeps_best_weights(tmp_path):
    run = RunDirectory(tmp_path)
    errors = iter([5, 3, 4, 3, 6, 1])
    epoch_weights = []
    run.ensure_initialized(ModelInfo("line", Geometry("pair", ""), FrontEndSettings(), (-5, 0, 5)))
    network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    network.compile("sgd", "mse", run_eagerly=True)

    def validate_epoch():
        epoch_weights.append(network.get_weights()[0])
        return next(errors)

    for epochs in (3, 10):
        run_epochs(
            run, network, epochs, 1, lambda _: iter([(np.ones((2, 1)), np.full((2, 1), 9.0))]), 0, validate_epoch, 3
        )
    assert len(epoch_weights) == 5
    assert run.load_selected_weights()[0] == epoch_weights[1] != epoch_weights[-1]


def test_shoebox_reaches_target_rt60():
    response = Shoebox(get_array_response(), (10, 6, 3), 0.3, 1.5).compute_reflections(DIRECTION_GRID[120, 0])[0]
    assert pyroomacoustics.experimental.measure_rt60(response, RATE, decay_db=20) == pytest.approx(0.3, rel=0.15)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The layout of docs/papers.md, with synthetic HRIRs, the test voices and white noise."""
    directory = tmp_path_factory.mktemp("data")
    rng = np.random.default_rng(0)
    for split in ("train", "valid", "test"):
        shutil.copytree(DATA_DIRECTORY, directory / "speech" / split)
    (directory / "noise/noisex92").mkdir(parents=True)
    for name in ("babble", "destroyerops", "factory1", "white", "buccaneer1", "m109"):
        soundfile.write(directory / f"noise/noisex92/{name}.flac", 0.1 * rng.standard_normal(4 * RATE), RATE)
    for distance in ("0.5m", "3m"):
        write_sofa(
            directory / f"heads/kemar/tu_berlin_{distance}.sofa",
            to_unit_vectors(range(360), [0] * 360),
            get_array_response().get_responses,
        )
    soundfile.write(directory / "heads/kemar/akg_k271_compensation.wav", np.eye(99)[40] / 2, RATE)
    laterals = np.radians([80, 65, 55, *range(45, -46, -5), -55, -65, -80]).repeat(50)
    polars = np.radians(np.tile(-45 + 5.625 * np.arange(50), 25))
    cipic = np.stack([np.cos(laterals) * np.cos(polars), np.sin(laterals), np.cos(laterals) * np.sin(polars)], axis=1)
    for subject in ("003", "021"):
        write_sofa(directory / f"heads/cipic/subject_{subject}.sofa", cipic)
    return directory


def test_blocks_have_labelled_direction_and_snr(data):
    generator = BlockCorpus(data).noise_conditions["10 dB white"]
    for index, expected_deg in ((6, -60), (21, 15)):
        noisy = generator.generate_scene((0, index))
        clean = replace(generator, snrs_db=[np.inf]).generate_scene((0, index))
        speech = clean.audio * np.vdot(clean.audio, noisy.audio) / np.vdot(clean.audio, clean.audio)
        assert 20 * np.log10(speech.std() / (noisy.audio - speech).std()) == pytest.approx(10, abs=0.5)
        trial = Trial(replace(clean, array_response=get_array_response()))
        predictions = BaselineConfig(SRP_PHAT, "none", (100, 4_000), 0.32).predict_blocks(trial)
        assert predictions["direction"]["azimuth_deg"][-1, 0] == pytest.approx(expected_deg, abs=2)
        assert set(clean.turns[0].lateral_deg) == {expected_deg}


def test_table_has_measured_mean_and_published_row_in_matching_columns(data):
    accuracies = dict(zip(BlockCorpus(data).noise_conditions, range(15), strict=True))
    lines = format_tables({"mlp": {"frames": 1_280, "noise": accuracies}}, rooms=[]).splitlines()
    header, _, measured, published = ([field.strip() for field in line.split("|")[1:-1]] for line in lines[2:6])
    columns = dict(zip(header, zip(measured, published, strict=True), strict=True))
    assert columns["Mean"] == ("7.0", "*83.77*")
    assert columns["0 dB m109"] == ("5.0", "*82.37*")


def test_wu2016_baselines_match_template_in_low_noise(data):
    measured = read_sofa(data / "heads/cipic/subject_003.sofa")
    hrirs = MeasuredHrirs.from_measurement(measured).select_directions(slice(150, 1_100, 7))
    conditions = [(index, AcousticCondition(snr_db=60)) for index in range(0, len(hrirs.directions), 17)]
    baselines = [create_fixed_bands_baseline(hrirs), CorrelationBaseline(hrirs)]
    for score in score_utterances(
        baselines, hrirs, get_array_response(), [read_dry_speech()], conditions, np.random.default_rng(0)
    ):
        assert np.median(score.sphere_error_deg) < 0.1
        assert not score.is_front_back_confused.any()


def test_wu2020_network_trains_converts_and_replays(data, run_cli, tmp_path):
    budget = Budget(296, 37, frames_per_epoch=1_920, max_epoch_count=1, compact_epoch_count=1)
    experiment = Experiment(BlockCorpus(data), tmp_path, budget)
    experiment.prepare_run("dilation-2")
    experiment.train_row("dilation-2")
    model = tmp_path / "model.tflite"
    status, _, errors = run_cli("convert", tmp_path / "dilation-2", "--out", model, "--margin-deg", 3)
    assert status == 0, errors

    for expected_deg in (-30, 40):
        soundfile.write(tmp_path / "talker.wav", render_anechoic_talker(expected_deg), RATE)
        status, output, _ = run_cli("replay", tmp_path / "talker.wav", "--model", model, "--format", "jsonl")
        azimuths_deg = [message["azimuth_deg"] for message in map(json.loads, output.splitlines()) if message["speech"]]
        assert (status, len(azimuths_deg) > 20) == (0, True)
        assert np.median(azimuths_deg) == pytest.approx(expected_deg, abs=10)


@pytest.mark.slow
def test_wu2016_writes_tables_and_figures(data, run_cli, tmp_path):
    status, output, _ = run_cli("wu2016", "--data", data, "--out", tmp_path, "--subjects", 1, "--effort", 0.2)
    at_10_db = {fields[1].strip(): fields[2] for line in output.splitlines() if len(fields := line.split("|")) == 6}
    assert status == 0
    assert float(at_10_db["Default"]) < float(at_10_db["Published"]) < float(at_10_db["Correlation"])
    assert {path.name for path in tmp_path.iterdir()} == {"tables.md", "information.png", "lengths.png"}


@pytest.mark.slow
def test_wu2020_command_resumes_and_converts_only_cnn_rows(data, tmp_path):
    command = ["wu2020", "--data", data, "--out", tmp_path, "--budget", "trial", "--rows"]
    assert run_tragus(*command, "dnn", "compact").returncode == 0
    resumed = run_tragus(*command, "dnn", "multiscale-0")
    assert ("training dnn" in resumed.stderr, "training multiscale-0" in resumed.stderr) == (False, True)
    assert all(title in resumed.stdout for title in ("DNN for each band", "Compact", "Multiscale", "the paper's"))
    assert json.loads((tmp_path / "dnn/scores.json").read_text())["noise"]["30 dB white"] > 60

    converted = run_tragus("convert", tmp_path / "multiscale-0", "--out", tmp_path / "model", "--margin-deg", 3)
    assert converted.returncode == 0, converted.stderr
    assert [
        measure_azimuth_deg(localize_audio(render_anechoic_talker(a), tmp_path / "model")) for a in (-30, 40)
    ] == pytest.approx([-30, 40], abs=10)
    assert "baseline" in run_tragus("convert", tmp_path / "dnn", "--out", tmp_path / "other").stderr
