"""Generates the blocks, then trains and scores each row. A second run resumes from the output directory."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tragus._support.files import write_text
from tragus.errors import require
from tragus.estimators.peaks import decode_peak_sequence
from tragus.estimators.wu2020 import AVERAGED_FRAME_COUNT
from tragus.features.settings import FrontEndSettings
from tragus.framing import SAMPLE_RATE
from tragus.models.description import Geometry
from tragus.models.tflite import ModelInfo, load_model
from tragus_training._support.process import initialize_keras
from tragus_training.data.corpus import load_scene_generator
from tragus_training.data.dataset import Dataset, SceneSource, write_dataset
from tragus_training.data.recipe import Schedule, read_recipe
from tragus_training.data.run_directory import RunDirectory
from tragus_training.evaluation.scoring import Score, predict_single_source
from tragus_training.learning.grid import AZIMUTHS_DEG, make_front_end_settings
from tragus_training.papers.wu2020.blocks import BlockCorpus, BlockGenerator, MixedBlockGenerator
from tragus_training.papers.wu2020.rows import ROWS, SWEEP, SWEEP_ONLY, SWEEP_SNRS_DB, TRAIN_VALID_RATIO, Budget

log = logging.getLogger(__name__)

_SEED = 2020
_FRAME_FRONT_END = FrontEndSettings(block_size=256, window="hamming", weighting_count=1)
_TOLERANCE_DEG = 5
_SWEEP_SIZE_FACTOR = 10  # times a test condition's blocks, since the rows differ little
_COMPACT_BATCH_SIZE = 96

Predictor = Callable[[Dataset], np.ndarray]  # returns each block's azimuth on the 5 degree grid


@dataclass(frozen=True)
class Experiment:
    corpus: BlockCorpus
    output_directory: Path
    budget: Budget
    use_bfloat16: bool = False  # for the paper's networks

    def run_rows(self, names: Iterable[str]) -> None:
        """Train and score each of the rows that has no scores for this budget."""
        self._check_budget()
        scores = self.load_scores()
        pending = [name for name in names if scores.get(name, {}).get("allowed_epochs") != self._get_epoch_limit(name)]
        for name in pending:  # so that missing data is reported before any training
            self.prepare_run(name)
            self._prepare_tests(name)
        for name in pending:
            log.info("training %s", name)
            write_text(self.output_directory / name / "scores.json", json.dumps(self._score_row(name), indent=1))

    def load_scores(self) -> dict[str, dict[str, Any]]:
        paths = {name: self.output_directory / name / "scores.json" for name in ROWS}
        return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}

    def prepare_run(self, name: str) -> None:
        """Create a row's run directory, and generate its missing training and validation blocks."""
        run = RunDirectory(self.output_directory / name)
        info = self._make_model_info(name)
        run.ensure_initialized(info)
        valid_count = self.budget.block_count // TRAIN_VALID_RATIO
        splits = ("train", self.budget.block_count), ("valid", valid_count)
        for seed, (split, count) in enumerate(splits):
            directory = self._get_blocks_directory(name) / split
            write_dataset(directory, self._make_generator(name, split), info.front_end, count, (_SEED, seed))
            if not (run.path / split).exists():
                (run.path / split).symlink_to(".." / directory.relative_to(self.output_directory))

    def train_row(self, name: str) -> Predictor:
        initialize_keras()
        run = RunDirectory(self.output_directory / name)
        if ROWS[name].design == "compact":
            return _train_compact_network(run, self._get_epoch_limit(name))
        from tragus_training.papers.wu2020 import frames

        with frames.use_dtype_policy("mixed_bfloat16" if self.use_bfloat16 else "float32"):
            frames.train_frame_network(run, self._get_epoch_limit(name))
            network = frames.load_frame_network(run)

        def predict_azimuths(blocks: Dataset) -> np.ndarray:
            return AZIMUTHS_DEG[frames.predict_probabilities(network, frames.make_examples(run, blocks)).argmax(axis=1)]

        return predict_azimuths

    def _check_budget(self) -> None:
        """Reject a directory that has blocks of another budget, since the rows share them."""
        self.output_directory.mkdir(parents=True, exist_ok=True)
        sizes = f"{self.budget.block_count} {self.budget.test_block_count} {self.budget.frames_per_epoch}\n"
        path = self.output_directory / "sizes.txt"
        is_compatible = not path.exists() or path.read_text() == sizes
        require(is_compatible, f"{self.output_directory} was generated with another --budget; choose another --out")
        write_text(path, sizes)

    def _get_epoch_limit(self, name: str) -> int:
        return self.budget.compact_epoch_count if ROWS[name].design == "compact" else self.budget.max_epoch_count

    def _get_blocks_directory(self, name: str) -> Path:
        return self.output_directory / "blocks" / (name if ROWS[name].design == "compact" else "frames")

    def _get_tables(self, name: str) -> dict[str, Mapping[str, BlockGenerator]]:
        """Return the generator of each test condition of a row, by table."""
        tables: dict[str, Mapping[str, BlockGenerator]] = {}
        if name in SWEEP:
            valid = self.corpus.make_training_generator("valid")
            tables["sweep"] = {title: replace(valid, snrs_db=[snr_db]) for title, snr_db in SWEEP_SNRS_DB.items()}
        if name not in SWEEP_ONLY:
            tables |= {"noise": self.corpus.noise_conditions, "rooms": self.corpus.room_conditions}
        return tables

    def _prepare_tests(self, name: str) -> None:
        front_end = RunDirectory(self.output_directory / name).read_info().front_end
        for table, generators in self._get_tables(name).items():
            count = self.budget.test_block_count * (_SWEEP_SIZE_FACTOR if table == "sweep" else 1)
            for index, (condition, generator) in enumerate(generators.items()):
                seed = _SEED, 2 if table == "sweep" else 3 + index
                write_dataset(self._get_blocks_directory(name) / table / condition, generator, front_end, count, seed)

    def _make_model_info(self, name: str) -> ModelInfo:
        training: dict[str, Any] = {"paper": "wu2020", **asdict(ROWS[name]), "blocks": self.budget.block_count}
        front_end = make_front_end_settings(self.corpus.kemars, None, symmetric=True)
        geometry = Geometry("head", "KEMAR's ears", max(front_end.lags_samples) / SAMPLE_RATE)
        if ROWS[name].design != "compact":
            training["epoch_frames"] = self.budget.frames_per_epoch
            return ModelInfo(name, geometry, _FRAME_FRONT_END, tuple(AZIMUTHS_DEG), training=training, kind="frames")
        if name == "compact-rooms":
            front_end = load_model("head").info.front_end
        return ModelInfo(name, geometry, front_end, tuple(AZIMUTHS_DEG), training=training)

    def _make_generator(self, name: str, split: str) -> SceneSource:
        block_generator = self.corpus.make_training_generator(split)
        if (name, split) != ("compact-rooms", "train"):
            return block_generator
        generator = load_scene_generator(read_recipe("head"), self.corpus.data_directory, valid=False)
        conditions = replace(generator.conditions, kinds={"conversation": 1}, snr_db=(-12, 20), off_plane=0)
        return MixedBlockGenerator(block_generator, replace(generator, conditions=conditions))

    def _score_row(self, name: str) -> dict[str, Any]:
        predict = self.train_row(name)
        run = RunDirectory(self.output_directory / name)
        checkpoint = run.load_checkpoint()
        assert checkpoint is not None
        frames_per_epoch = run.read_info().training.get("epoch_frames", AVERAGED_FRAME_COUNT * self.budget.block_count)
        scores: dict[str, Any] = {
            "allowed_epochs": self._get_epoch_limit(name),
            "epochs": checkpoint.epoch,
            "frames": checkpoint.epoch * frames_per_epoch,
        }
        for table, conditions in self._get_tables(name).items():
            directory = self._get_blocks_directory(name) / table
            scores[table] = {title: _compute_accuracy(predict, Dataset(directory / title)) for title in conditions}
        return scores


def _compute_accuracy(predict: Predictor, blocks: Dataset) -> float:
    truth = np.array([blocks.read_truth(index)[-1] for index in range(len(blocks))])
    return float(100 * np.mean(Score(truth, predict_single_source(predict(blocks))).error_deg <= _TOLERANCE_DEG))


def _train_compact_network(run: RunDirectory, epoch_count: int) -> Predictor:
    from tragus_training.learning.trainer import load_trained_network, predict_float_outputs, train_network

    start_from = "head" if run.path.name == "compact-rooms" else None
    # Every block starts from a zero recurrent state, and all are speech.
    schedule = Schedule(epoch_count, _COMPACT_BATCH_SIZE, start_from=start_from, learn_speech=False, fresh_scenes=1)
    train_network(run, schedule, seed=0, mirror=True, validate=False)
    network = load_trained_network(run, ("directions",))

    def predict_azimuths(blocks: Dataset) -> np.ndarray:
        last_outputs = [outputs[-1] for outputs in predict_float_outputs(network, blocks)]
        azimuths_deg = np.array([peaks.main_deg for peaks in decode_peak_sequence(last_outputs, AZIMUTHS_DEG)])
        return np.round(azimuths_deg / 5) * 5  # to the grid that the other rows are limited to

    return predict_azimuths
