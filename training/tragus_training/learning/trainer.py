"""Stateful training of the compact network on a run's scenes.

A network that starts every scene from a zero state never sees the states that hours of audio lead to, and may latch
in one. Most scenes therefore start from the final state of a scene in the previous batch.
"""

import logging
from collections.abc import Iterator
from functools import partial

import keras
import numpy as np
from keras import ops

from tragus.models.tensors import INPUT_SCALES
from tragus_training.data.dataset import Dataset
from tragus_training.data.recipe import Schedule
from tragus_training.data.run_directory import RunDirectory, load_trained_weights
from tragus_training.evaluation.scoring import score_outputs
from tragus_training.learning.epochs import Batch, run_epochs
from tragus_training.learning.loss import compute_doa_loss, compute_vad_loss, make_doa_targets, make_vad_targets
from tragus_training.learning.network import BRANCHES, DOA, VAD, CompactNetwork, Tensors, dequantize_inputs

log = logging.getLogger(__name__)

_INFERENCE_BATCH_SIZE = 10  # scenes
_MAX_WARMUP_STEP_COUNT = 200
_MIN_XLA_STEP_COUNT = 100  # a shorter run would not repay the compilation


class _StatefulModel(keras.Model):
    """The trainable branches of a network, with the recurrent states that each batch passes to the next."""

    def __init__(self, network: CompactNetwork, branches: tuple[str, ...], batch_size: int) -> None:
        super().__init__(name="stateful")
        self.network = network
        self.branches = branches
        for branch in BRANCHES:
            network.get_layer(branch).trainable = branch in branches
        self.carried_states = {
            name: self.add_weight((batch_size, size), "zeros", trainable=False, name=name)
            for name, size in network.state_sizes.items()
        }
        self.built = True

    def call(self, batch: Tensors, training: bool = False) -> Tensors:
        """Return each branch's (scenes, blocks, ...) output."""
        carry_mask = 1 - ops.cast(batch["is_reset"], "float32")[:, None]
        inputs = dequantize_inputs(batch) | {name: state * carry_mask for name, state in self.carried_states.items()}
        outputs = {}
        for branch in self.branches:
            output, states = self.network.run_branch(branch, inputs, training=training)
            outputs[branch] = ops.reshape(output, (*batch["levels"].shape[:2], output.shape[-1]))
            for name, state in states.items():
                self.carried_states[name].assign(state)
        return outputs


def train_network(run: RunDirectory, schedule: Schedule, seed: int, *, mirror: bool, validate: bool = True) -> None:
    """Train on the run's scenes, resuming from its checkpoint. `mirror` augments them for a symmetric device."""
    dataset = Dataset(run.path / "train")
    keras.utils.set_random_seed(seed)
    network = CompactNetwork(run.read_info().front_end)
    initial_weights = load_trained_weights(schedule.start_from) if schedule.start_from else {}
    pretrained = tuple(branch for branch in BRANCHES if any(name.startswith(branch) for name in initial_weights))
    network.set_named_weights(initial_weights, pretrained)

    is_trainable = {VAD: schedule.learn_speech, DOA: schedule.learn_direction}
    losses = {VAD: compute_vad_loss, DOA: partial(compute_doa_loss, entropy_lambda=schedule.entropy_lambda)}
    branches = tuple(branch for branch in BRANCHES if is_trainable[branch])
    batch_size = min(schedule.batch_scenes, len(dataset))
    steps_per_epoch = len(dataset) // batch_size
    model = _StatefulModel(network, branches, batch_size)
    step_count = steps_per_epoch * schedule.epochs
    optimizer = _make_optimizer(schedule.learning_rate, step_count)
    use_xla = step_count >= _MIN_XLA_STEP_COUNT and keras.backend.backend() != "torch"
    model.compile(optimizer, {branch: losses[branch] for branch in branches}, jit_compile=use_xla)

    def generate_batches(rng: np.random.Generator) -> Iterator[Batch]:
        for indices in rng.permutation(len(dataset))[: steps_per_epoch * batch_size].reshape(-1, batch_size):
            is_reset = rng.random(batch_size) < schedule.fresh_scenes
            yield _make_batch(dataset.read_batch(indices) | {"is_reset": is_reset}, branches, mirror, rng)

    def finish_epoch() -> float:
        run.save_weights(initial_weights | network.get_named_weights(branches))
        return _validate_network(network, run) if validate else np.nan

    run_epochs(run, model, schedule.epochs, steps_per_epoch, generate_batches, seed, finish_epoch)
    run.save_weights(initial_weights | network.get_named_weights(branches))


def load_trained_network(run: RunDirectory, branches: tuple[str, ...] = BRANCHES) -> CompactNetwork:
    """Load the weights of the run's last finished epoch."""
    network = CompactNetwork(run.read_info().front_end)
    network.set_named_weights(load_trained_weights(run.path), branches)
    return network


def predict_float_outputs(network: CompactNetwork, dataset: Dataset) -> Iterator[np.ndarray]:
    """Yield the (blocks, outputs) array of each scene."""
    for start in range(0, len(dataset), _INFERENCE_BATCH_SIZE):
        # The last batch wraps around, so that only one shape is compiled.
        fields = dataset.read_batch(np.arange(start, start + _INFERENCE_BATCH_SIZE) % len(dataset))
        yield from network.predict_on_batch({name: fields[name] for name in INPUT_SCALES})[: len(dataset) - start]


def _make_batch(
    fields: dict[str, np.ndarray], branches: tuple[str, ...], mirror: bool, rng: np.random.Generator
) -> Batch:
    truth = fields.pop("truth")
    targets = {}
    if VAD in branches:
        targets[VAD] = make_vad_targets(truth, fields["is_reset"])
    if DOA in branches:
        if mirror:
            _mirror_random_scenes(fields, truth, rng)
        targets[DOA] = make_doa_targets(truth)
    return fields, targets


def _mirror_random_scenes(fields: dict[str, np.ndarray], truth: np.ndarray, rng: np.random.Generator) -> None:
    """Swap left and right, in place, in each scene with probability 0.5."""
    for scene_index in np.flatnonzero(rng.random(len(truth)) < 0.5):
        fields["ccf"][scene_index] = fields["ccf"][scene_index, :, ::-1]
        fields["ild"][scene_index] *= -1
        truth["azimuth_deg"][scene_index] *= -1


def _make_optimizer(peak_learning_rate: float, step_count: int) -> keras.Optimizer:
    warmup_step_count = min(_MAX_WARMUP_STEP_COUNT, step_count // 20)
    learning_rate = keras.optimizers.schedules.CosineDecay(
        0.0 if warmup_step_count else peak_learning_rate,
        step_count - warmup_step_count,
        alpha=0.01,
        warmup_target=peak_learning_rate,
        warmup_steps=warmup_step_count,
    )
    return keras.optimizers.Muon(learning_rate, weight_decay=0.04, global_clipnorm=5.0)


def _validate_network(network: CompactNetwork, run: RunDirectory) -> float:
    """Log the validation metrics and return the mean error in degrees."""
    dataset = Dataset(run.path / "valid")
    score = score_outputs(run.read_info(), predict_float_outputs(network, dataset), dataset)
    log.info("validation: %s", score.format_metrics())
    return score.compute_metrics()["error_deg"]
