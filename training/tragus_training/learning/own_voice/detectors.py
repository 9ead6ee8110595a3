"""Floating-point training of a detector, and its quantization to the integers of tragus.own_voice.detector."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers, ops

from tragus.own_voice.classifier import (
    ACTIVATION_BITS,
    AVERAGE_SHIFTS,
    CLASSIFIER_WEIGHTS,
    FEATURE_BITS,
    UNIT_COUNT,
    WEIGHT_BITS,
)
from tragus_training.learning.layers import Tensor
from tragus_training.learning.own_voice.labels import TrainingSequence

_SEGMENTS_PER_SCENE = 4  # the moving averages cost the square of a segment's length
_BATCH_SIZE = 32
_EPOCH_COUNT = 30


class _Detector(keras.Model):
    """The detector over whole segments. Each layer's name is the prefix of its fields in DETECTOR."""

    def __init__(self) -> None:
        super().__init__(name="detector")
        self.input_layer = layers.Dense(UNIT_COUNT, "relu", name="input")
        self.mixing_layer = layers.Dense(UNIT_COUNT, "relu", name="mixing")
        self.output_layer = layers.Dense(1, name="output")

    def call(self, inputs: list[Tensor]) -> Tensor:
        """Return (segments, blocks, 1) logits. Where `is_active` is 0, the moving averages decay toward 0."""
        features, is_active = inputs  # (segments, blocks, features) and (segments, blocks)
        hidden = self.input_layer(ops.cast(features, "float32") / 2**FEATURE_BITS) * is_active[..., None]
        averages = [_make_averaging_matrix(hidden.shape[1], shift) @ hidden for shift in AVERAGE_SHIFTS[1:]]
        return self.output_layer(self.mixing_layer(ops.concatenate([hidden, *averages], axis=-1)))


def train_detector(sequences: Sequence[TrainingSequence], seed: int) -> np.ndarray:
    """Train on sequences of equal length, and return a DETECTOR record."""
    batch_count = _SEGMENTS_PER_SCENE * len(sequences) // _BATCH_SIZE  # a partial batch would be compiled again
    features, is_active, labels, sample_weights = (
        _split_segments(arrays)[: batch_count * _BATCH_SIZE] for arrays in zip(*sequences, strict=True)
    )
    keras.utils.set_random_seed(seed)
    network = _Detector()
    learning_rate = keras.optimizers.schedules.CosineDecay(0.006, _EPOCH_COUNT * batch_count)
    optimizer = keras.optimizers.AdamW(learning_rate, weight_decay=0.05, clipnorm=1)
    network.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True), jit_compile=True)
    network.fit(
        [features, is_active.astype(np.float32)],
        labels[..., None].astype(np.float32),
        sample_weight=(sample_weights * is_active).astype(np.float32),
        batch_size=_BATCH_SIZE,
        epochs=_EPOCH_COUNT,
        verbose=0,
    )
    return _quantize_detector(network)


def _quantize_detector(network: _Detector) -> np.ndarray:
    record = np.zeros((), CLASSIFIER_WEIGHTS)
    for layer in network.layers:
        kernel, biases = layer.get_weights()
        record[f"{layer.name}_weights"][:, : len(kernel)] = np.rint(kernel.T * 2**WEIGHT_BITS)
        record[f"{layer.name}_biases"] = np.rint(biases * 2 ** (WEIGHT_BITS + ACTIVATION_BITS))
    return record


def _split_segments(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([segment for array in arrays for segment in np.split(array, _SEGMENTS_PER_SCENE)])


def _make_averaging_matrix(block_count: int, shift: int) -> Tensor:
    """Return an exponential moving average as a (blocks, blocks) matrix, which trains far faster than a loop."""
    lags = np.arange(block_count)[:, None] - np.arange(block_count)
    rate = 2.0**-shift
    coefficients = rate * (1 - rate) ** np.abs(lags)
    return ops.convert_to_tensor(np.where((lags >= 0) & (coefficients > 1e-6), coefficients, 0), "float32")
