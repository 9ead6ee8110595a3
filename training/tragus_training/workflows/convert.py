"""Conversion of a trained run to a verified int8 model file."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tragus._support.files import replace_atomically
from tragus.errors import InputError
from tragus.models.runner import Network
from tragus.models.tflite import Model, parse_model
from tragus_convert.flatbuffer import pack_model
from tragus_convert.quantize import quantize_network
from tragus_training.data.dataset import Dataset
from tragus_training.data.run_directory import RunDirectory
from tragus_training.evaluation.scoring import Score, score_outputs
from tragus_training.learning.calibration import calibrate_confidence
from tragus_training.learning.trainer import load_trained_network, predict_float_outputs

_REPRESENTATIVE_BLOCK_COUNT = 5_000


@dataclass(frozen=True)
class Conversion:
    """A model file, and the validation scores of its network before and after quantization."""

    content: bytes
    float_score: Score
    int8_score: Score

    @property
    def added_error_deg(self) -> float:
        """The increase in mean error due to quantization, or NaN if no validation block has a scored angle."""
        return self.int8_score.compute_metrics()["error_deg"] - self.float_score.compute_metrics()["error_deg"]

    def write_model(self, path: Path, margin_deg: float) -> None:
        """Write the file if quantization is verified to add at most `margin_deg` of mean error."""
        if math.isnan(self.added_error_deg):
            raise InputError(
                f"no validation scene has a single active talker, so the int8 error cannot be measured and {path} "
                "was not written; train a run with start_from set to this one, more valid.scenes, and conversation "
                "among conditions.kinds"
            )
        if self.added_error_deg > margin_deg:
            raise InputError(
                f"int8 adds {self.added_error_deg:.2f} degrees of mean error, more than --margin-deg {margin_deg:.2g}, "
                f"so {path} was not written; train for more epochs, or validate on more scenes"
            )
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(self.content)


def convert_compact_run(run: RunDirectory, *, calibrate: bool = True) -> Conversion:
    """Quantize a run, calibrate its confidence, and compare it with float, all on its validation scenes."""
    info = run.read_info()
    dataset = Dataset(run.path / "valid")
    network = load_trained_network(run)
    shapes = network.input_shapes | {name: (size,) for name, size in network.state_sizes.items()}
    representative_count = min(len(dataset), _REPRESENTATIVE_BLOCK_COUNT // dataset.block_count + 1)
    flatbuffer = quantize_network(
        network, network.run_step, shapes, map(dataset.read_fields, range(representative_count))
    )

    int8_outputs = _predict_int8_outputs(parse_model(pack_model(flatbuffer, info), info.name), dataset)
    if calibrate:
        info = calibrate_confidence(info, int8_outputs, dataset)
    return Conversion(
        content=pack_model(flatbuffer, info),
        float_score=score_outputs(info, predict_float_outputs(network, dataset), dataset),
        int8_score=score_outputs(info, int8_outputs, dataset),
    )


def _predict_int8_outputs(model: Model, dataset: Dataset) -> list[np.ndarray]:
    """Return the dequantized (blocks, outputs) array of each scene, each from a zero state."""
    network = Network(model)
    outputs = []
    for index in range(len(dataset)):
        network.reset()
        network.log_aperture[:] = dataset.read_fields(index)["size"][0]
        outputs.append(network.run_sequence(dataset.read_features(index)))
    return outputs
