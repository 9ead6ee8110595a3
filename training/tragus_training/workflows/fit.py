"""Adaptation of a bundled model to a device, with a result that is at least as accurate on it as any bundled model.

Each bundled network is scored with its own CCF lags and with the device's. Given recorded speech or noise, the best is
fine-tuned on scenes around the device, and the result is kept only if it is better on held-out scenes.
"""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from tragus._support.files import format_path, replace_atomically
from tragus.models.aperture import BUNDLED_NETWORKS, load_model_for_aperture
from tragus.models.tflite import Model, list_bundled_models, load_model, parse_model
from tragus_convert.flatbuffer import serialize_model
from tragus_training._support.process import get_scratch_directory, initialize_keras
from tragus_training.data.dataset import write_dataset
from tragus_training.data.recipe import Schedule
from tragus_training.data.run_directory import RunDirectory
from tragus_training.evaluation.evaluate import Key, LocalizerConfig, pool_scores, score_trials
from tragus_training.evaluation.trials import Trial, TrialFactories
from tragus_training.learning.grid import make_front_end_settings
from tragus_training.scenes.conditions import Conditions
from tragus_training.scenes.generator import SceneGenerator
from tragus_training.sounds.sampler import SourceSampler
from tragus_training.workflows.devices import Device

log = logging.getLogger(__name__)

_TRAINING_SCENE_COUNT = 1_800
_QUANTIZATION_SCENE_COUNT = 40

# The size of each of the selection, test and generalization splits.
_TEST_SCENE_COUNT = 30
_FINE_TUNING_TEST_SCENE_COUNT = 100
_MIN_TEST_SCENE_COUNT = 20

# The seed prefix of each split's scenes.
_TRAINING_SEED = (0, 0)
_QUANTIZATION_SEED = (0, 1)
_SELECTION_SEED = (0, 2)
_TEST_SEED = (0, 3)
_GENERALIZATION_SEED = (0, 4)

# Overfitting to the training voices alone lowers the error by up to 15%, and none of that carries over to others.
_MIN_RELATIVE_IMPROVEMENT = 0.25
_SCHEDULE = Schedule(epochs=2, learning_rate=5e-4, learn_speech=False)
_CONDITIONS = Conditions(
    kinds={"conversation": 0.52, "overlap": 0.14, "walker": 0.13, "turning": 0.1, "words": 0.05, "household": 0.06},
    snr_db=(-3.0, 15.0),
    gain_mismatch_db=0.5,
    off_plane=0.15,
)


@dataclass(frozen=True)
class _Candidate:
    """A bundled network with one choice of CCF lags."""

    network_name: str
    model: Model
    is_baseline: bool  # available without `fit`


@dataclass(frozen=True)
class FitResult:
    """Mean errors on held-out scenes."""

    baseline_name: str
    baseline_error_deg: float
    error_deg: float
    is_fine_tuned: bool  # otherwise the file holds a bundled network, possibly with the device's lags


def fit_model(device: Device, sources: SourceSampler, output_path: Path, dataset_scale: float = 1.0) -> FitResult:
    """Write the best model for `device` to `output_path`, as the last step. The VAD branch is never changed."""
    generator = SceneGenerator([device.response], [1], sources, _CONDITIONS)
    # The bundled networks were trained on real voices, so synthetic sources alone rarely improve them.
    should_train = bool(sources.speech or sources.noise)
    full_scene_count = _FINE_TUNING_TEST_SCENE_COUNT if should_train else _TEST_SCENE_COUNT
    scene_count = max(round(full_scene_count * min(dataset_scale, 1)), _MIN_TEST_SCENE_COUNT)

    candidates = _rank_candidates(device, generator, scene_count)
    baseline = next(candidate.model for candidate in candidates if candidate.is_baseline)
    models = {"baseline": baseline, "initial": candidates[0].model}
    if should_train:
        models["fine_tuned"] = _train_candidate(candidates[0], generator, round(_TRAINING_SCENE_COUNT * dataset_scale))

    test_errors_deg = _measure_errors_deg(models, _list_trials(generator, _TEST_SEED, scene_count))
    reported_errors_deg = test_errors_deg
    if device.held_out_scenes:
        reported_errors_deg = _measure_errors_deg(models, [partial(Trial, scene) for scene in device.held_out_scenes])

    eligible = ["initial", "baseline"]
    if should_train and _is_improvement(models, test_errors_deg, generator, scene_count):
        eligible.append("fine_tuned")
    best = min(eligible, key=reported_errors_deg.__getitem__)

    info = replace(models[best].info, name=format_path(output_path.stem), geometry=device.geometry)
    with replace_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(serialize_model(Model(info, models[best].content)))
    return FitResult(
        baseline.info.name, reported_errors_deg["baseline"], reported_errors_deg[best], best == "fine_tuned"
    )


def _rank_candidates(device: Device, generator: SceneGenerator, scene_count: int) -> list[_Candidate]:
    """Return the candidates in order of increasing mean error."""
    if device.analytic_shape:
        shape, aperture_mm = device.analytic_shape
        return [_Candidate(BUNDLED_NETWORKS[shape], load_model_for_aperture(shape, aperture_mm), is_baseline=True)]
    lags_samples = make_front_end_settings([device.response], None, symmetric=False).lags_samples
    bundled = {name: load_model(name) for name in list_bundled_models()}
    baselines = [_Candidate(name, model, is_baseline=True) for name, model in bundled.items()]
    adapted = [_Candidate(name, model.replace_lags(lags_samples), is_baseline=False) for name, model in bundled.items()]
    candidates = baselines + adapted
    models = dict(enumerate(candidate.model for candidate in candidates))
    errors_deg = _measure_errors_deg(models, _list_trials(generator, _SELECTION_SEED, scene_count))
    return [candidates[index] for index in sorted(errors_deg, key=errors_deg.__getitem__)]


def _train_candidate(candidate: _Candidate, generator: SceneGenerator, scene_count: int) -> Model:
    """Train and quantize the DOA branch. The calibration is kept, as it came from real voices and imperfect boards."""
    schedule = replace(_SCHEDULE, start_from=candidate.network_name)
    training = {"fit": {"scenes": scene_count, "schedule": asdict(schedule), "conditions": asdict(_CONDITIONS)}}
    info = replace(candidate.model.info, training=training)
    with tempfile.TemporaryDirectory(prefix="tragus-fit-", dir=get_scratch_directory()) as directory:
        run = RunDirectory(Path(directory))
        run.ensure_initialized(info)
        write_dataset(run.path / "train", generator, info.front_end, scene_count, _TRAINING_SEED)
        write_dataset(run.path / "valid", generator, info.front_end, _QUANTIZATION_SCENE_COUNT, _QUANTIZATION_SEED)

        initialize_keras()
        from tragus_training.learning.trainer import train_network
        from tragus_training.workflows.convert import convert_compact_run

        train_network(run, schedule, seed=0, mirror=False, validate=False)
        log.info("quantizing")
        return parse_model(convert_compact_run(run, calibrate=False).content, info.name)


def _is_improvement(
    models: Mapping[str, Model], test_errors_deg: Mapping[str, float], generator: SceneGenerator, scene_count: int
) -> bool:
    """Check that fine-tuning clearly lowered the test error, and did not raise the error without the user's noise."""
    if not test_errors_deg["fine_tuned"] < (1 - _MIN_RELATIVE_IMPROVEMENT) * test_errors_deg["initial"]:
        return False
    if not generator.sampler.noise:
        return True
    without_noise = replace(generator, sampler=replace(generator.sampler, noise=()))
    errors_deg = _measure_errors_deg(models, _list_trials(without_noise, _GENERALIZATION_SEED, scene_count))
    return errors_deg["fine_tuned"] <= errors_deg["initial"]


def _measure_errors_deg(models: Mapping[Key, Model], trials: TrialFactories) -> dict[Key, float]:
    """Return each model's mean error through the whole pipeline, as `replay` runs it."""
    methods = {key: LocalizerConfig(model) for key, model in models.items()}
    scores = pool_scores(list(score_trials(trials, methods, "scoring")))
    return {key: score.compute_metrics()["error_deg"] for key, score in scores.items()}


def _list_trials(generator: SceneGenerator, seed: tuple[int, ...], scene_count: int) -> TrialFactories:
    return [partial(_generate_trial, generator, (*seed, index)) for index in range(scene_count)]


def _generate_trial(generator: SceneGenerator, seed: tuple[int, ...]) -> Trial:
    """Render a scene with no yaw reports, so that every error is in the lateral angle."""
    return Trial(generator.generate_scene(seed))
