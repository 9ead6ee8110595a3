"""Trains and runs the paper's networks, which classify one frame at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
from keras import ops

from tragus.estimators.wu2020 import AVERAGED_FRAME_COUNT, compute_softmax, find_audible_frames
from tragus.features.settings import Features
from tragus.models.tensors import INPUT_SCALES
from tragus_training.data.dataset import Dataset
from tragus_training.data.run_directory import RunDirectory
from tragus_training.learning.epochs import Batch, run_epochs
from tragus_training.learning.grid import AZIMUTHS_DEG
from tragus_training.learning.loss import compute_semiadaptive_entropy
from tragus_training.papers.wu2020.networks import DESIGNS, Tensor, build_network
from tragus_training.papers.wu2020.rows import TRAIN_VALID_RATIO

_BATCH_SIZE = 64
_EARLY_STOPPING_EPOCHS = 3


@dataclass(frozen=True)
class FrameExamples:
    blocks: Dataset
    is_averaged: bool  # the MLP's input is the mean of a block's frames

    def load_inputs(self, index: int) -> list[np.ndarray]:
        """Return the dequantized (frames, ...) CCF and ILD of one block."""
        frames = load_active_frames(self.blocks, index)
        inputs = [frames.ccf * np.float32(INPUT_SCALES["ccf"]), frames.ild * np.float32(INPUT_SCALES["ild"])]
        return [values.mean(0, keepdims=True) for values in inputs] if self.is_averaged else inputs

    def iterate_batches(self, batch_count: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield one random frame from each of the shuffled blocks, since a block's frames are correlated."""
        one_hot = np.eye(len(AZIMUTHS_DEG), dtype=np.float32)
        for indices in np.resize(rng.permutation(len(self.blocks)), (batch_count, _BATCH_SIZE)):
            examples = []
            for index in indices:
                ccf, ild = self.load_inputs(index)
                frame = rng.integers(len(ccf))
                label = np.abs(self.blocks.read_truth(index)["azimuth_deg"][-1, 0] - AZIMUTHS_DEG).argmin()
                examples.append((ccf[frame], ild[frame], one_hot[label]))
            ccfs, ilds, labels = map(np.array, zip(*examples, strict=True))
            yield (ccfs, ilds), labels


def load_active_frames(blocks: Dataset, index: int) -> Features:
    frames = Features(*(values[1:] for values in blocks.read_features(index)))  # the first frame is half zeros
    is_active = find_audible_frames(frames.levels)
    return Features(*(values[is_active] for values in frames))


def make_examples(run: RunDirectory, blocks: Dataset) -> FrameExamples:
    return FrameExamples(blocks, DESIGNS[run.read_info().training["design"]].kind == "mlp")


def load_frame_network(run: RunDirectory) -> keras.Model:
    info = run.read_info()
    network = build_network(DESIGNS[info.training["design"]], info.front_end)
    network.set_weights(run.load_selected_weights())
    return network


def train_frame_network(run: RunDirectory, max_epoch_count: int) -> None:
    """Minimize equation 5 with Adadelta, with early stopping on the validation loss."""
    info = run.read_info()
    keras.utils.set_random_seed(0)
    network = build_network(DESIGNS[info.training["design"]], info.front_end)
    loss = partial(_compute_loss, entropy_lambda=info.training["entropy_lambda"])
    network.compile(keras.optimizers.Adadelta(1.0, epsilon=1e-6), loss, jit_compile=keras.backend.backend() == "jax")
    train = make_examples(run, Dataset(run.path / "train"))
    valid = make_examples(run, Dataset(run.path / "valid"))
    step_count = math.ceil(info.training["epoch_frames"] / _BATCH_SIZE)
    valid_step_count = math.ceil(step_count / TRAIN_VALID_RATIO)

    def compute_validation_loss() -> float:
        batches = valid.iterate_batches(valid_step_count, np.random.default_rng(0))
        return network.evaluate(batches, steps=valid_step_count, verbose=0)

    make_batches = partial(train.iterate_batches, step_count)
    run_epochs(
        run, network, max_epoch_count, step_count, make_batches, 0, compute_validation_loss, _EARLY_STOPPING_EPOCHS
    )


def predict_probabilities(network: keras.Model, examples: FrameExamples) -> np.ndarray:
    """Return (blocks, directions): the mean of each block's frame probabilities."""
    probabilities = []
    for index in range(len(examples.blocks)):
        inputs = examples.load_inputs(index)
        padded = [np.resize(values, (AVERAGED_FRAME_COUNT, *values.shape[1:])) for values in inputs]  # avoids retracing
        logits = network.predict_on_batch(padded)[: len(inputs[0])]
        probabilities.append(compute_softmax(logits.sum(axis=1) if logits.ndim == 3 else logits).mean(axis=0))
    return np.array(probabilities)


@contextmanager
def use_dtype_policy(policy: str) -> Iterator[None]:
    """Apply a Keras dtype policy to the networks that are built inside. Their weights stay float32."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)


def _compute_loss(labels: Tensor, logits: Tensor, entropy_lambda: float) -> Tensor:
    """Sum over any band axis, so that each band's network trains independently."""
    if len(logits.shape) == 3:
        return ops.sum(compute_semiadaptive_entropy(labels[:, None], logits, entropy_lambda), axis=1)
    return compute_semiadaptive_entropy(labels, logits, entropy_lambda)
