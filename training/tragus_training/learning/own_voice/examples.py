"""Simulated own-voice scenes, each with its enrolled voice."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from tragus.errors import InputError
from tragus.framing import BIN_HZ
from tragus.geometry import SOUND_SPEED_M_S, wrap_deg
from tragus.models.tflite import Model, load_model
from tragus.own_voice.enrollment import enroll
from tragus.own_voice.profile import MAX_LEVEL_DIFFERENCE_DB, OwnVoice
from tragus_training._support.parallel import map_in_parallel
from tragus_training.data.corpus import load_scene_generator
from tragus_training.data.recipe import read_recipe
from tragus_training.scenes.generator import SceneGenerator
from tragus_training.scenes.own_voice import (
    REVERBERANT_OWN_VOICE,
    OwnVoiceConditions,
    OwnVoiceScene,
    generate_own_voice_scene,
)

log = logging.getLogger(__name__)

_RECIPE_PATH = Path(__file__).with_name("recipe.toml")
_FAINT_FRACTION = 0.3  # of the scenes
_PATH_DIFFERENCE_SIGMA_M = 0.0045
_ILD_SIGMA_DB = 1.0
_MAX_NULL_DEPTH_BIAS_DB = 3


@dataclass(frozen=True)
class OwnVoiceExample:
    scene: OwnVoiceScene
    model: Model
    voice: OwnVoice


def enroll_scene(scene: OwnVoiceScene) -> OwnVoiceExample | None:
    """Enroll the scene's own voice, or return None if `enroll` rejects its recording."""
    model = load_model("pair-58mm" if scene.array_name.startswith("pair") else "head")
    if scene.lags_samples:
        model = model.replace_lags(scene.lags_samples)
    try:
        return OwnVoiceExample(scene, model, enroll(scene.enrollment, model=model))
    except InputError:
        return None


def add_enrollment_drift(example: OwnVoiceExample, rng: np.random.Generator) -> OwnVoiceExample:
    """Simulate a stale enrollment: one made in a less reverberant room, before the device shifted."""
    voice = example.voice
    ild_db = np.add(voice.level_differences_db, rng.normal(0, _ILD_SIGMA_DB))
    phases_deg = np.add(voice.phases_deg, 360 * BIN_HZ * rng.normal(0, _PATH_DIFFERENCE_SIGMA_M) / SOUND_SPEED_M_S)
    voice = replace(
        voice,
        null_depth_db=voice.null_depth_db + rng.uniform(0, _MAX_NULL_DEPTH_BIAS_DB),
        level_differences_db=tuple(ild_db.clip(-MAX_LEVEL_DIFFERENCE_DB, MAX_LEVEL_DIFFERENCE_DB)),
        phases_deg=tuple(wrap_deg(phases_deg)),
    )
    return replace(example, voice=voice)


def make_examples(data_directory: Path, *, valid: bool) -> list[OwnVoiceExample]:
    """Render the recipe's training or validation split. Each example takes 2 MB."""
    recipe = read_recipe(str(_RECIPE_PATH))
    generator = load_scene_generator(recipe, data_directory, valid=valid)
    scene_count = (recipe.valid if valid else recipe.train).scenes
    render = partial(_render_example, generator, (recipe.seed, int(valid)), scene_count)
    examples = [example for example in map_in_parallel(render, range(scene_count)) if example]
    log.info("%d of %d enrollments were accepted", len(examples), scene_count)
    return examples


def _render_example(
    generator: SceneGenerator, seed: tuple[int, ...], scene_count: int, index: int
) -> OwnVoiceExample | None:
    conditions = REVERBERANT_OWN_VOICE if index >= round((1 - _FAINT_FRACTION) * scene_count) else OwnVoiceConditions()
    return enroll_scene(generate_own_voice_scene(generator, conditions, (*seed, index)))
