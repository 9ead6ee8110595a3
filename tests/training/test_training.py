import json
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from support.harness import TRAGUS, run_tragus
from support.sounds import (
    DATA_DIRECTORY,
    RATE,
    TINY_RECIPE,
    get_array_response,
    localize_audio,
    measure_azimuth_deg,
    render_anechoic_talker,
)
from tragus import InputError, Source
from tragus._support.schema import convert_table
from tragus.audio.samples import to_q31
from tragus.features.front_end import FrontEnd
from tragus.features.settings import DIRECT_PATH_WEIGHT
from tragus.models.description import Geometry
from tragus.models.runner import Network
from tragus.models.tensors import INPUT_SCALES, STATE_SCALE
from tragus.models.tflite import ModelInfo, list_bundled_models, load_model
from tragus_convert.inspect import count_operators, list_io_tensors
from tragus_training.data.corpus import load_scene_generator
from tragus_training.data.recipe import Recipe, read_recipe
from tragus_training.data.run_directory import RunDirectory, load_trained_weights
from tragus_training.evaluation.scoring import Score, to_predictions
from tragus_training.learning.network import CompactNetwork
from tragus_training.scenes.truth import TRUTH
from tragus_training.workflows.convert import Conversion

SHORT_RECIPE = """
name = "short"
train = { scenes = 4, heads = [{ sphere_mm = [160, 170] }] }
valid = { scenes = 3, heads = [{ sphere_mm = [160, 170] }] }
conditions = { scene_s = 4, kinds = { conversation = 1 }, snr_db = [15, 18] }
schedule = { epochs = 1, batch_scenes = 2, start_from = "head", learning_rate = 1e-4 }
"""


@pytest.fixture
def recipe_path(tmp_path):
    (tmp_path / "recipe.toml").write_text(TINY_RECIPE)
    return tmp_path / "recipe.toml"


def make_score(errors_deg, activity=1):
    """Return the score of a talker at 0 degrees, with one block for each of `errors_deg`."""
    truth = np.zeros(len(errors_deg), TRUTH)
    truth["activity"][:, 0] = activity
    truth["turn_s"] = 1
    truth["silent_s"][:, 1:] = np.inf
    return Score(truth, to_predictions([[Source(1, error_deg, 1)] for error_deg in errors_deg]))


def test_trained_and_converted_model_localizes_a_talker_in_replay(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("recipe.toml").write_text(SHORT_RECIPE)
    soundfile.write("talker.wav", render_anechoic_talker(-20), RATE)

    assert run_cli("train", "recipe.toml", "--out", "run")[0] == 0
    initial_weights = load_trained_weights("head")
    unchanged = [
        name for name, array in load_trained_weights("run").items() if np.array_equal(array, initial_weights[name])
    ]
    assert unchanged == []

    # Three scenes measure the quantization error too coarsely for the default margin.
    assert run_cli("convert", "run", "--out", "short.tflite", "--margin-deg", 0.5)[0] == 0
    assert not {"CUSTOM", "DEQUANTIZE"} & count_operators(load_model("short.tflite")).keys()

    status, output, _ = run_cli("replay", "talker.wav", "--model", "short.tflite", "--format", "jsonl")
    messages = [json.loads(line) for line in output.splitlines()]
    assert status == 0
    assert not any(message["speech"] for message in messages if message["t"] < 0.5)
    azimuths_deg = [message["azimuth_deg"] for message in messages if message["speech"]]
    assert len(azimuths_deg) > len(messages) / 2
    assert np.median(azimuths_deg) == pytest.approx(-20, abs=3)


def test_run_trained_by_version_0_4_1_converts_to_a_working_model(run_cli, tmp_path):
    # The run has one validation scene, and its weights are rounded to five mantissa bits so that they compress.
    shutil.unpack_archive(DATA_DIRECTORY / "run_0.4.1.zip", tmp_path / "run")
    status, _, errors = run_cli("convert", tmp_path / "run", "--out", tmp_path / "old.tflite", "--margin-deg", 0.5)
    assert status == 0, errors
    azimuth_deg = measure_azimuth_deg(localize_audio(render_anechoic_talker(20), tmp_path / "old.tflite"))
    assert azimuth_deg == pytest.approx(21.5, abs=0.5)  # as from the model that 0.4.1 converts it to


@pytest.mark.slow
def test_interrupted_training_resumes_and_converts_within_the_default_margin(
    recipe_path, tmp_path, run_expecting_input_error
):
    recipe_path.write_text(TINY_RECIPE.replace("scenes = 10", "scenes = 150"))  # enough to measure int8's error
    run = RunDirectory(tmp_path / "run")
    arguments = ["train", recipe_path, "--data", DATA_DIRECTORY, "--out", run.path]
    with subprocess.Popen([TRAGUS, *arguments], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (run.path / "checkpoint.npz").exists():
            time.sleep(0.005)
        process.kill()
    assert run.load_checkpoint().epoch == 1
    resumed = run_tragus(*arguments)
    assert "resuming after epoch 1" in resumed.stderr
    assert "validation: error_deg" in resumed.stderr
    assert run.load_checkpoint().epoch == 2

    converted = run_tragus("convert", run.path, "--out", tmp_path / "tiny.tflite")  # within the default margin
    assert converted.returncode == 0, converted.stderr
    assert [line.split()[0] for line in converted.stdout.splitlines()] == ["float", "int8", "wrote"]
    assert measure_azimuth_deg(localize_audio(render_anechoic_talker(-27), tmp_path / "tiny.tflite")) == pytest.approx(
        -27, abs=3
    )

    recipe_path.write_text(TINY_RECIPE.replace("12", "13"))
    assert "another recipe" in run_expecting_input_error(*arguments)


@pytest.mark.slow
def test_trained_mask_estimator_weights_speech_above_noise(recipe_path, tmp_path):
    recipe_path.write_text(TINY_RECIPE.replace("epochs = 2", "epochs = 1, weigher_scenes = 60"))
    assert run_tragus("train", recipe_path, "--data", DATA_DIRECTORY, "--out", tmp_path / "run").returncode == 0
    settings = RunDirectory(tmp_path / "run").read_info().front_end
    assert settings.mask_weights not in (None, load_model("head").info.front_end.mask_weights)
    mask = FrontEnd(settings).process(to_q31(render_anechoic_talker(20))).levels[..., DIRECT_PATH_WEIGHT].mean(axis=1)
    assert mask[10:].mean() > 2 * mask[3:7].mean()  # the talker starts in block 7


def test_insufficient_disk_space_is_reported_before_rendering(
    recipe_path, run_expecting_input_error, tmp_path, monkeypatch
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    assert "GB free" in run_expecting_input_error(
        "train", recipe_path, "--data", DATA_DIRECTORY, "--out", tmp_path / "run"
    )
    assert not any(tmp_path.rglob("*.npy"))


def test_model_is_not_written_when_int8_error_exceeds_the_margin(tmp_path):
    conversion = Conversion(b"model", make_score([0.5] * 5), make_score([0.75] * 5))
    with pytest.raises(InputError, match=r"adds 0\.25 degrees"):
        conversion.write_model(tmp_path / "model", 0.1)
    assert not any(tmp_path.iterdir())


def test_model_is_not_written_when_validation_scores_no_angle(tmp_path):
    score = make_score([0.0] * 5, activity=0)
    with pytest.raises(InputError, match="no validation scene has a single active talker") as raised:
        Conversion(b"model", score, score).write_model(tmp_path / "model", 0.1)
    assert "nan" not in str(raised.value).split()
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("out", "weights"), [("model", "run/../model"), ("model", "run/weights.npz"), ("link", "w")])
def test_convert_rejects_outputs_that_overwrite_each_other_or_the_run(
    run_expecting_input_error, tmp_path, monkeypatch, out, weights
):
    monkeypatch.chdir(tmp_path)
    run = RunDirectory(Path("run"))
    run.ensure_initialized(ModelInfo("run", Geometry("pair", ""), load_model("head").info.front_end, (-5, 0, 5)))
    run.save_weights({})
    Path("link").symlink_to("run/run.json")
    assert "would replace" in run_expecting_input_error("convert", "run", "--out", out, "--weights", weights)


def test_validation_files_are_excluded_from_training(recipe_path):
    recipe = read_recipe(str(recipe_path))
    train, valid = (load_scene_generator(recipe, DATA_DIRECTORY, valid=valid).sampler.speech for valid in (False, True))
    assert (len(train), len(valid)) == (2, 1)
    assert len(valid[0]) not in map(len, train)


@pytest.mark.parametrize("valid_speech", ["speech", "./speech/../speech", "link"])
def test_same_speech_directory_in_both_splits_is_rejected_under_any_path(
    recipe_path, run_expecting_input_error, tmp_path, valid_speech
):
    shutil.copytree(DATA_DIRECTORY, tmp_path / "speech")
    (tmp_path / "link").symlink_to("speech")
    recipe_path.write_text(TINY_RECIPE.replace('["."]', '["speech"]').replace("voice2.*", valid_speech))
    message = run_expecting_input_error("train", recipe_path, "--data", tmp_path, "--out", tmp_path / "run")
    assert "validation data never trains" in message


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("epochs", "epoch", "did you mean schedule.epochs"),
        ("sphere_mm", "sphere", "did you mean train.heads.sphere_mm"),
        ("0.1 }", "1.0 }", "entropy_lambda"),
        ('"head"', '"hed"', "hed is neither"),
        ("voice2", "voice9", "voice9"),
        ("[160, 170]", "[170, 160]", "rising pair"),
        ("schedule", "conditions.snr_db = [10, -inf]\nschedule", "snr_db"),
        ("schedule", "conditions.kinds = { walker = inf }\nschedule", "kinds"),
        ("1e-4", "nan", "learning_rate"),
    ],
)
def test_recipe_error_names_the_invalid_key_or_value(
    recipe_path, run_expecting_input_error, tmp_path, old, new, expected_message
):
    recipe_path.write_text(TINY_RECIPE.replace(old, new))
    assert expected_message in run_expecting_input_error(
        "train", recipe_path, "--data", DATA_DIRECTORY, "--out", tmp_path / "run"
    )


@pytest.mark.parametrize("name", list_bundled_models())
def test_bundled_recipes_reproduce_each_model_from_random_weights(name):
    recipe = read_recipe(name)
    assert convert_table(Recipe, load_model(name).info.training["recipe"], name) == recipe
    lineage = [recipe]
    while start := lineage[-1].schedule.start_from:
        assert start.startswith("runs/")  # a run, not a bundled model
        lineage.append(read_recipe(start.removeprefix("runs/")))
    assert lineage[-1].schedule.weigher_scenes
    held_out_audio = {(each.valid.speech, each.valid.words, each.valid.noise, each.valid.sounds) for each in lineage}
    assert len(held_out_audio) == 1


@pytest.mark.parametrize("name", list_bundled_models())
def test_bundled_float_weights_match_the_int8_model(name):
    model = load_model(name)
    features = FrontEnd(model.info.front_end).process(to_q31(render_anechoic_talker(20, get_array_response(name))))
    int8_network = Network(model)
    inputs = features._asdict() | {"size": np.tile(int8_network.log_aperture, (len(features.ccf), 1))}
    network = CompactNetwork(model.info.front_end)
    network.set_named_weights(load_trained_weights(name))
    float_outputs = np.asarray(network({key: values[None] for key, values in inputs.items()}))[0]
    assert np.abs(int8_network.run_sequence(features) - float_outputs).mean() < 0.35


@pytest.mark.parametrize("name", list_bundled_models())
def test_bundled_model_is_full_integer_with_builtin_operators(name, run_cli):
    assert not {"CUSTOM", "DEQUANTIZE"} & count_operators(load_model(name)).keys()
    tensors = list_io_tensors(load_model(name))
    inputs = {tensor.name: (tensor.scale, tensor.zero_point) for tensor in tensors if tensor.role == "input"}
    assert inputs == {key: (pytest.approx(INPUT_SCALES.get(key, STATE_SCALE)), 0) for key in inputs}
    assert "tensor types: int32, int8\n" in run_cli("convert", name)[1]
