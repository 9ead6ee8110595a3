"""Floating-point training of the mask estimator, and its quantization to the front end's integers."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from tqdm import tqdm

from tragus.features.mask import ACTIVATION_SHIFT
from tragus.features.settings import MASK_FEATURE_COUNT, MaskWeights
from tragus.framing import BIN_COUNT
from tragus_training.acoustics.array_response import ArrayResponse
from tragus_training.learning.layers import Tensor
from tragus_training.learning.mask.windows import TEMPLATE_AZIMUTHS_DEG, WINDOW_DTYPE, make_templates

FEATURE_SCALE = 1 / 32  # the float value of one integer step of a feature
_LOGIT_BITS = 12
_LOGIT_OFFSET = -1  # so that the initial mask is about a quarter
_TARGET_SIGMA_DEG = 2
_HIDDEN_UNIT_COUNT = 16
_BATCH_SIZE = 24
_EPOCH_COUNT = 10


class _MaskedSrp(keras.Model):
    """The steered response power of masked covariances against the true array response. Only the mask is kept."""

    def __init__(self) -> None:
        super().__init__(name="masked_srp")
        self.hidden = layers.Dense(_HIDDEN_UNIT_COUNT, "relu")
        self.logit = layers.Dense(1)
        self.log_gains = self.add_weight((2, BIN_COUNT), "zeros")  # of the level difference and the phasor, in each bin

    def call(self, inputs: list[Tensor]) -> Tensor:
        """Map the fields of a batch of windows, and their templates, to (windows, azimuths) logits."""
        features, spatial_cues, templates = inputs
        logits = self.logit(self.hidden(ops.cast(features, "float32") * FEATURE_SCALE))
        mask = ops.sigmoid(logits + _LOGIT_OFFSET)[..., 0]
        masked_sum = ops.sum(mask[:, :, None] * ops.cast(spatial_cues, "float32"), axis=1) / 256
        gains = ops.exp(ops.take(self.log_gains, [0, 1, 1], axis=0))
        return ops.einsum("wck,wack->wa", masked_sum * gains, templates)


def train_mask_estimator(windows_path: Path, responses: Sequence[ArrayResponse], seed: int) -> MaskWeights:
    """Train on a file of WINDOW_DTYPE records, whose `response_index` refers to `responses`."""
    templates = np.array([make_templates(response) for response in responses])
    window_count = windows_path.stat().st_size // WINDOW_DTYPE.itemsize
    step_count = _EPOCH_COUNT * window_count // _BATCH_SIZE + 1
    rng = np.random.default_rng(seed)

    def sample_batch() -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        offsets = rng.integers(window_count, size=_BATCH_SIZE) * WINDOW_DTYPE.itemsize
        windows = [np.fromfile(windows_path, WINDOW_DTYPE, 1, offset=offset)[0] for offset in offsets]
        features, spatial_cues, response_indices, azimuths_deg = map(np.array, zip(*windows, strict=True))
        targets = make_azimuth_targets(TEMPLATE_AZIMUTHS_DEG, azimuths_deg)
        return (features, spatial_cues, templates[response_indices]), targets

    keras.utils.set_random_seed(seed)
    network = _MaskedSrp()
    learning_rate = keras.optimizers.schedules.CosineDecay(0.02, step_count)
    optimizer = keras.optimizers.Adam(learning_rate, beta_2=0.99, clipnorm=2)
    network.compile(optimizer, keras.losses.CategoricalCrossentropy(from_logits=True), jit_compile=True)
    batches = (sample_batch() for _ in tqdm(range(step_count), "mask estimator", unit="batch", mininterval=1))
    network.fit(batches, steps_per_epoch=step_count, shuffle=False, verbose=0)

    hidden_kernel, hidden_biases = network.hidden.get_weights()
    output_kernel, output_biases = network.logit.get_weights()
    hidden, output = quantize_mlp(
        hidden_kernel.T,
        hidden_biases,
        output_kernel.T,
        output_biases + _LOGIT_OFFSET,
        headroom=128 * MASK_FEATURE_COUNT,
    )
    return MaskWeights(tuple(map(tuple, hidden.tolist())), tuple(output[0].tolist()))


def make_azimuth_targets(grid_deg: np.ndarray, azimuths_deg: np.ndarray) -> np.ndarray:
    """Return (azimuths, grid) probabilities: a narrow Gaussian at each azimuth, or a uniform row where it is NaN."""
    distances = (grid_deg - azimuths_deg[:, None]) / _TARGET_SIGMA_DEG
    targets = np.exp(-0.5 * np.nan_to_num(distances) ** 2).astype(np.float32)
    return targets / targets.sum(axis=1, keepdims=True)


def quantize_mlp(
    hidden: np.ndarray, hidden_biases: np.ndarray, output: np.ndarray, output_biases: np.ndarray, headroom: int
) -> tuple[np.ndarray, np.ndarray]:
    """Quantize (units, features) and (outputs, units) weights to integer rows that end with their bias.

    Each hidden unit is scaled until its largest possible sum is `headroom` below the int16 limit, which leaves room
    for the rounding errors. Its output weights take the inverse scale.
    """
    rows = np.column_stack([hidden * FEATURE_SCALE, hidden_biases])
    max_inputs = np.append(np.full(hidden.shape[1], 127), 1)
    scales = (2**15 - headroom) / (np.abs(rows) @ max_inputs)
    output_rows = np.column_stack([output / scales * 2**ACTIVATION_SHIFT, output_biases]) * 2**_LOGIT_BITS
    return np.rint(rows * scales[:, None]).astype(int), np.rint(output_rows).astype(int)
