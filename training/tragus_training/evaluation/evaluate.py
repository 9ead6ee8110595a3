"""The scoring loop: runs methods on the same trials and pairs their predictions with the ground truth."""

import multiprocessing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Protocol, TypeVar

import numpy as np
from tqdm import tqdm

from tragus.framing import HOP_SIZE, SAMPLE_RATE
from tragus.geometry import fold_deg, wrap_deg
from tragus.localizer import Localizer
from tragus.models.loading import AnyModel
from tragus.models.spatial import SpatialModel
from tragus.models.tflite import Model
from tragus.own_voice.profile import OwnVoice
from tragus.tools.replay.playback import play_blocks
from tragus_training._support.parallel import map_in_parallel
from tragus_training.acoustics.array_response import ArrayResponse
from tragus_training.evaluation.baselines import BaselineConfig, list_baseline_configs
from tragus_training.evaluation.scoring import DIRECTION, Score, to_predictions
from tragus_training.evaluation.trials import EvaluationSplits, Trial, TrialFactories, is_binaural_pair
from tragus_training.scenes.scene import Scene
from tragus_training.scenes.truth import compute_truth

TRAGUS = "Tragus"
_OWN_VOICE_LATENCY_BLOCKS = 4

Key = TypeVar("Key")


class Method(Protocol):
    @property
    def resolves_front_back(self) -> bool:
        """Whether it tells front from back without yaw reports, even where `Trial.coverage` does not."""

    def predict_blocks(self, trial: Trial) -> np.ndarray:
        """Return one prediction for each `trial.block_size` samples, using no later audio."""


@dataclass(frozen=True)
class LocalizerConfig:
    """Tragus as the daemon runs it, with channel diagnostics and the tracker."""

    model: AnyModel
    delay_us: float = 0.0
    own_voice: str | OwnVoice | None = None

    @property
    def resolves_front_back(self) -> bool:
        return isinstance(self.model, SpatialModel)

    def create_localizer(self, lags_samples: tuple[float, ...] | None = None) -> Localizer:
        """Create one with a scene's `lags_samples`, if the model accepts an aperture."""
        model = self.model
        if lags_samples and isinstance(model, Model) and model.info.kind == "compact":
            model = model.replace_lags(lags_samples)
        return Localizer(model, delay_us=self.delay_us, own_voice=self.own_voice)

    def predict_blocks(self, trial: Trial) -> np.ndarray:
        """Reject a recording with a channel fault, as `replay` does. In a simulated scene it counts as a miss."""
        localizer = self.create_localizer(trial.scene.lags_samples)
        audio = trial.scene.audio
        chunks = [audio[start : start + SAMPLE_RATE] for start in range(0, len(audio), SAMPLE_RATE)]
        estimates_by_chunk = play_blocks(chunks, SAMPLE_RATE, trial.recording_name or "", localizer, trial.yaw_table)
        if not trial.recording_name:
            estimates_by_chunk = islice(estimates_by_chunk, len(chunks))  # faults are raised after the last chunk
        step = trial.block_size // round(localizer.update_s * SAMPLE_RATE)
        estimates = list(chain.from_iterable(estimates_by_chunk))[step - 1 :: step]
        predictions = to_predictions([estimate.sources for estimate in estimates])
        predictions["is_own_voice"] = [estimate.own_voice for estimate in estimates]
        return predictions


def score_trial(trial: Trial, methods: Mapping[Key, Method]) -> dict[Key, Score]:
    """Run every method on `trial`, and give all of them the same ground truth."""
    predictions = {key: method.predict_blocks(trial) for key, method in methods.items()}
    scene = trial.scene
    if trial.recording_name:
        is_own_voice_only = [each["is_own_voice"] & (each["source_count"] == 0) for each in predictions.values()]
        scene = _remove_own_voice_labels(scene, np.any(is_own_voice_only, axis=0), trial.block_size)
    is_full_circle, axis_deg, *_ = trial.coverage
    for prediction in predictions.values():
        prediction["direction"]["azimuth_deg"] -= axis_deg  # angles are scored against the broadside
    azimuths_deg = _compute_true_azimuths_deg(scene, axis_deg)
    scored_angles_deg = None
    if is_full_circle or axis_deg:
        scored_angles_deg = azimuths_deg if is_full_circle else list(map(fold_deg, azimuths_deg))
    truth = compute_truth(scene, trial.block_size, scored_angles_deg)
    true_directions = None
    if is_full_circle or trial.yaw_table or any(method.resolves_front_back for method in methods.values()):
        true_directions = _compute_true_directions(scene, trial, azimuths_deg)
    return {key: Score(truth, predictions[key], true_directions, is_full_circle=is_full_circle) for key in methods}


def score_trials(factories: TrialFactories, methods: Mapping[Key, Method], title: str) -> Iterator[dict[Key, Score]]:
    """Yield `score_trial` of each trial in order, computed on every core. `title` labels the progress bar."""
    if multiprocessing.parent_process():  # a worker already has its share of the cores
        return (score_trial(make_trial(), methods) for make_trial in factories)
    scores = map_in_parallel(partial(_score_trial_at, factories, methods), range(len(factories)))
    return iter(tqdm(scores, title, len(factories), leave=False, unit="scene", disable=None))


def pool_scores(scores_by_trial: Sequence[Mapping[Key, Score]]) -> dict[Key, Score]:
    return {key: Score.concatenate_blocks([scores[key] for scores in scores_by_trial]) for key in scores_by_trial[0]}


def tune_baselines(
    factories: TrialFactories, kemar: ArrayResponse | None = None, *, has_gcc_phat: bool = True
) -> dict[str, BaselineConfig]:
    """Return each baseline's configuration with the lowest mean error on trials that are not scored later."""
    configs = list_baseline_configs(kemar, has_gcc_phat=has_gcc_phat)
    total_errors_deg = np.zeros(len(configs))
    for scores in score_trials(factories, dict(enumerate(configs)), "tuning the baselines"):
        total_errors_deg += [score.error_deg[score.is_single_talker].sum() for score in scores.values()]
    best_configs: dict[str, BaselineConfig] = {}
    for index in total_errors_deg.argsort(kind="stable"):
        best_configs.setdefault(configs[index].name, configs[index])
    return dict(sorted(best_configs.items()))


def compare_with_baselines(
    config: LocalizerConfig, splits: EvaluationSplits, kemar: ArrayResponse | None = None
) -> tuple[list[dict[str, Score]], dict[str, BaselineConfig]]:
    """Return each test trial's scores by method, and the tuned baselines. Without tuning trials there are none."""
    baselines = (
        tune_baselines(splits.tuning, kemar, has_gcc_phat=is_binaural_pair(config.model)) if splits.tuning else {}
    )
    return list(score_trials(splits.test, {TRAGUS: config, **baselines}, "scoring")), baselines


def _score_trial_at(factories: TrialFactories, methods: Mapping[Key, Method], index: int) -> dict[Key, Score]:
    return score_trial(factories[index](), methods)


def _remove_own_voice_labels(scene: Scene, is_own_voice_only: np.ndarray, block_size: int) -> Scene:
    """Unlabel the own voice in a recording, whose single talker is labelled by level alone."""
    latency = _OWN_VOICE_LATENCY_BLOCKS
    is_excluded = np.convolve(is_own_voice_only, np.ones(latency))[latency - 1 :] > 0
    (turn,) = scene.turns
    power = turn.power.copy()
    power[np.flatnonzero(is_excluded.repeat(block_size // HOP_SIZE))] = 0
    return replace(scene, turns=[replace(turn, power=power)])


def _compute_true_azimuths_deg(scene: Scene, axis_deg: float) -> list[np.ndarray]:
    """Return each turn's (hops,) azimuths against the device's `axis_deg`, which are NaN if unknown."""
    reference_deg = axis_deg + (0.0 if scene.yaw_deg is None else scene.yaw_deg)
    return [
        np.full(len(turn.power), np.nan) if turn.bearing_deg is None else wrap_deg(turn.bearing_deg - reference_deg)
        for turn in scene.turns
    ]


def _compute_true_directions(scene: Scene, trial: Trial, azimuths_deg: list[np.ndarray]) -> np.ndarray:
    """Return the latest talker's DIRECTION in the device's frame, for each block."""
    elevation_deg = np.full(
        len(scene.audio) // HOP_SIZE, np.nan if trial.elevation_deg is None else trial.elevation_deg
    )
    directions = np.zeros(len(scene.audio) // trial.block_size, DIRECTION)
    for name, angles_deg in (("azimuth_deg", azimuths_deg), ("elevation_deg", [elevation_deg] * len(scene.turns))):
        directions[name] = compute_truth(scene, trial.block_size, angles_deg)["azimuth_deg"][:, 0]
    return directions
