"""The separation of a recipe's training and validation data."""

import numpy as np
import pytest
import soundfile

from support.heads import make_fibonacci_grid, write_sofa
from tragus import InputError
from tragus_training.data.corpus import load_scene_generator
from tragus_training.data.recipe import read_recipe

SINGLE_HEAD_RECIPE = """
name = "my-head"
schedule = { start_from = "head", learn_speech = false, learning_rate = 5e-4 }
train.scenes = 2000
train.heads = [{ sofa = ["head.sofa"] }]
train.speech = ["speech"]
train.noise = ["noise"]
valid.scenes = 200
valid.heads = [{ sofa = ["head.sofa"] }]
valid.speech = ["speech/held-out"]
valid.noise = ["noise/held-out"]
"""
SAMPLE_COUNTS = {"speech/a": 16_000, "speech/held-out/b": 17_000, "noise/c": 18_000, "noise/held-out/d": 19_000}


@pytest.fixture
def load_splits(tmp_path):
    """A function from a recipe's text to its training and validation scene generators."""
    write_sofa(tmp_path / "head.sofa", make_fibonacci_grid(100))
    write_sofa(tmp_path / "other.sofa", make_fibonacci_grid(100))
    for stem, sample_count in SAMPLE_COUNTS.items():
        (tmp_path / stem).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / f"{stem}.wav", np.random.default_rng(0).uniform(-0.5, 0.5, sample_count), 16_000)

    def load_splits(text):
        (tmp_path / "recipe.toml").write_text(text)
        recipe = read_recipe(str(tmp_path / "recipe.toml"))
        return [load_scene_generator(recipe, tmp_path, valid=valid) for valid in (False, True)]

    return load_splits


def test_single_head_serves_both_splits_with_disjoint_speech_and_noise(load_splits):
    train, valid = load_splits(SINGLE_HEAD_RECIPE)
    assert [response.name for response in (*train.array_responses, *valid.array_responses)] == ["head", "head"]
    assert list(map(len, [*train.sampler.speech, *train.sampler.noise])) == [16_000, 18_000]
    assert list(map(len, [*valid.sampler.speech, *valid.sampler.noise])) == [17_000, 19_000]


def test_validation_head_is_held_out_of_a_group_that_has_others(load_splits):
    train, _ = load_splits(SINGLE_HEAD_RECIPE.replace("head.sofa", "*.sofa", 1))
    assert [response.name for response in train.array_responses] == ["other"]


@pytest.mark.parametrize("key", ["speech", "noise"])
def test_single_head_recipe_without_training_audio_is_rejected(load_splits, key):
    with pytest.raises(InputError, match=f"every file of train.{key}"):
        load_splits(SINGLE_HEAD_RECIPE.replace(f"{key}/held-out", key))
