"""The directory of a training run, which holds everything needed to resume or convert it."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tragus._support.files import replace_atomically, write_text
from tragus._support.schema import read_text
from tragus.errors import InputError, require
from tragus.models.description import decode_description, encode_description
from tragus.models.tflite import ModelInfo, list_bundled_models, load_model

BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).parent.with_name("weights")
_INFO_FILE = "run.json"
_CHECKPOINT_FILE = "checkpoint.npz"
_BEST_EPOCH_FILE = "best.npz"
_WEIGHTS_FILE = "weights.npz"

Weights = dict[str, np.ndarray]  # keyed by variable path, so independent of the order of the layers


@dataclass(frozen=True)
class Checkpoint:
    epoch: int
    weights: list[np.ndarray]
    optimizer: list[np.ndarray]


@dataclass(frozen=True)
class BestEpoch:
    """The epoch with the lowest validation error, in a run with early stopping."""

    epoch: int
    error: float
    weights: list[np.ndarray]


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def is_initialized(self) -> bool:
        return (self.path / _INFO_FILE).is_file()

    def ensure_initialized(self, info: ModelInfo) -> None:
        """Create the run with `info`, or check that the existing run has the same."""
        text = json.dumps(encode_description(info), indent=1)
        if not self.is_initialized:
            self.path.mkdir(parents=True, exist_ok=True)
            write_text(self.path / _INFO_FILE, text)
        elif self.read_info() != decode_description(ModelInfo, json.loads(text), "the run"):
            raise InputError(f"{self.path} holds a run with another recipe or other data; choose another --out")

    def read_info(self) -> ModelInfo:
        require(self.is_initialized, f"{self.path} has no {_INFO_FILE}; give a directory made by `tragus train`")
        path = self.path / _INFO_FILE
        return decode_description(ModelInfo, json.loads(read_text(path)), str(path))

    def list_files(self) -> list[Path]:
        """List the run's metadata, weights and dataset shards."""
        return [path for path in self.path.rglob("*") if path.suffix in (".json", ".npz", ".npy")]

    def load_checkpoint(self) -> Checkpoint | None:
        if not (self.path / _CHECKPOINT_FILE).exists():
            return None
        epoch, weight_count, *arrays = _load_arrays(self.path / _CHECKPOINT_FILE)
        return Checkpoint(int(epoch), arrays[:weight_count], arrays[weight_count:])

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        weights = checkpoint.weights
        with replace_atomically(self.path / _CHECKPOINT_FILE) as temporary_path:
            np.savez(temporary_path, checkpoint.epoch, len(weights), *weights, *checkpoint.optimizer)

    def load_best_epoch(self) -> BestEpoch | None:
        if not (self.path / _BEST_EPOCH_FILE).exists():
            return None
        epoch, error, *weights = _load_arrays(self.path / _BEST_EPOCH_FILE)
        return BestEpoch(int(epoch), float(error), weights)

    def save_best_epoch(self, best: BestEpoch) -> None:
        with replace_atomically(self.path / _BEST_EPOCH_FILE) as temporary_path:
            np.savez(temporary_path, best.epoch, best.error, *best.weights)

    def load_selected_weights(self) -> list[np.ndarray]:
        """Load the best epoch's weights, or else the last epoch's, in the order of the Keras model's variables."""
        selected = self.load_best_epoch() or self.load_checkpoint()
        if selected is None:
            raise InputError(f"{self.path} is not a run that has finished an epoch")
        return selected.weights

    def save_weights(self, weights: Weights) -> None:
        _save_named_arrays(self.path / _WEIGHTS_FILE, weights)

    def export_weights(self, path: Path) -> None:
        """Write the weights to `path` as float16, the format of the bundled weights that `start_from` reads."""
        weights = load_trained_weights(self.path)
        _save_named_arrays(path, {name: array.astype(np.float16) for name, array in weights.items()})


def load_trained_weights(name_or_directory: str | Path) -> Weights:
    """Load the compact network's float32 weights from a bundled model, or from a run's last finished epoch."""
    bundled_paths = {path.stem: path for path in BUNDLED_WEIGHTS_DIRECTORY.glob("*.npz")}
    path = bundled_paths.get(str(name_or_directory), Path(name_or_directory) / _WEIGHTS_FILE)
    require(path.is_file(), f"{name_or_directory} is neither a bundled model nor a run that has finished an epoch")
    with np.load(path) as arrays:
        return {name: array.astype(np.float32) for name, array in arrays.items()}


def load_trained_info(name_or_directory: str) -> ModelInfo:
    if name_or_directory in list_bundled_models():
        return load_model(name_or_directory).info
    return RunDirectory(Path(name_or_directory)).read_info()


def _load_arrays(path: Path) -> list[np.ndarray]:
    with np.load(path) as arrays:
        return list(arrays.values())


def _save_named_arrays(path: Path, weights: Weights) -> None:
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **weights)
