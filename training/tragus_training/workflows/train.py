"""Training of a run from its recipe."""

import tempfile
from dataclasses import asdict
from pathlib import Path

from tragus.features.settings import Features, FrontEndSettings, MaskWeights
from tragus.models.description import Geometry
from tragus.models.tflite import ModelInfo
from tragus_training._support.process import get_scratch_directory, initialize_keras
from tragus_training.data.corpus import load_scene_generator
from tragus_training.data.dataset import write_dataset
from tragus_training.data.recipe import Recipe
from tragus_training.data.run_directory import RunDirectory, load_trained_info, load_trained_weights
from tragus_training.learning.grid import AZIMUTHS_DEG, make_front_end_settings
from tragus_training.learning.mask.windows import write_windows
from tragus_training.scenes.generator import SceneGenerator


def train_recipe(recipe: Recipe, data_directory: Path, run: RunDirectory) -> None:
    """Render the scenes and train on them. A second call with the same arguments resumes the run."""
    if recipe.schedule.start_from:
        load_trained_weights(recipe.schedule.start_from)  # reports a wrong name before the scenes are rendered
    _make_datasets(recipe, data_directory, run)

    initialize_keras()
    from tragus_training.learning.trainer import train_network

    train_network(run, recipe.schedule, recipe.seed, mirror=True)


def _make_datasets(recipe: Recipe, data_directory: Path, run: RunDirectory) -> None:
    train_generator = load_scene_generator(recipe, data_directory, valid=False)
    valid_generator = load_scene_generator(recipe, data_directory, valid=True)
    settings = _choose_front_end_settings(train_generator, _resolve_mask_estimator(recipe, train_generator, run))
    kind = "pair" if all(group.pair_mm for group in recipe.train.heads) else "head"
    geometry = Geometry(kind, recipe.description)
    run.ensure_initialized(
        ModelInfo(recipe.name, geometry, settings, tuple(AZIMUTHS_DEG), training={"recipe": asdict(recipe)})
    )
    feature_names = Features._fields if recipe.schedule.learn_direction else ["levels"]
    write_dataset(run.path / "valid", valid_generator, settings, recipe.valid.scenes, (recipe.seed, 1))
    write_dataset(run.path / "train", train_generator, settings, recipe.train.scenes, (recipe.seed, 0), feature_names)


def _choose_front_end_settings(generator: SceneGenerator, mask_estimator: MaskWeights | None) -> FrontEndSettings:
    """Average the lags of the devices without `told_size`, or if all have it, use the lags of the first."""
    if responses := [response for response in generator.array_responses if response not in generator.lags_by_array]:
        return make_front_end_settings(responses, mask_estimator, symmetric=True)
    return FrontEndSettings(
        lags_samples=generator.lags_by_array[generator.array_responses[0]], mask_weights=mask_estimator
    )


def _resolve_mask_estimator(recipe: Recipe, generator: SceneGenerator, run: RunDirectory) -> MaskWeights | None:
    """Return the resumed run's mask estimator, else a newly trained one, else that of `start_from`."""
    schedule = recipe.schedule
    if run.is_initialized:
        return run.read_info().front_end.mask_weights
    if not schedule.weigher_scenes:
        return load_trained_info(schedule.start_from).front_end.mask_weights if schedule.start_from else None
    with tempfile.NamedTemporaryFile(prefix="tragus-mask-", dir=get_scratch_directory()) as file:
        windows_path = Path(file.name)
        write_windows(windows_path, generator, schedule.weigher_scenes, recipe.seed)
        initialize_keras()
        from tragus_training.learning.mask.training import train_mask_estimator

        return train_mask_estimator(windows_path, generator.array_responses, recipe.seed)
